// Stands in for librocprofiler-sdk-roctx, which no distribution packages. Like that, it fills three
// tables in a row at its first call, each led by its size, and keeps only a depth for each thread.
// flags: -shared -fPIC
#include <pthread.h>
#include <stdint.h>

static __thread int depth;
static uint64_t started;

static void mark(const char *name) {}
static int push(const char *name) { return depth++; }
static int pop(void) { return depth ? --depth : -1; }
static uint64_t start(const char *name) { return __atomic_add_fetch(&started, 1, __ATOMIC_RELAXED); }
static void stop(uint64_t id) {}
static int nothing(void) { return 0; }

static struct tables {
    uint64_t core_bytes;
    __typeof__(mark) *mark;
    __typeof__(push) *push;
    __typeof__(pop) *pop;
    __typeof__(start) *start;
    __typeof__(stop) *stop;
    __typeof__(nothing) *thread_id;
    uint64_t control_bytes;
    __typeof__(nothing) *control[2];
    uint64_t name_bytes;
    __typeof__(nothing) *name[4];
} all;

static void fill(void) {
    all = (struct tables){56, mark, push, pop, start, stop, nothing,
                          24, {nothing, nothing}, 40, {nothing, nothing, nothing, nothing}};
}

static volatile struct tables *tables(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill);
    return &all;
}

void roctxMarkA(const char *name) { tables()->mark(name); }
int roctxRangePushA(const char *name) { return tables()->push(name); }
int roctxRangePop(void) { return tables()->pop(); }
uint64_t roctxRangeStartA(const char *name) { return tables()->start(name); }
void roctxRangeStop(uint64_t id) { tables()->stop(id); }
int roctxGetThreadId(uint64_t *id) { return tables()->thread_id(); }
