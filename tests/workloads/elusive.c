// Does what makes probes that are in place stop firing.
#include <sys/mman.h>

#include "api_slot.h"

static char **arguments;
static void take_steps(void);

// The runtime's code, as it is mapped.
static char *code;
static size_t code_bytes;

static void find_code(void) {
    char line[1024];
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char *end; fgets(line, sizeof line, maps);)
        if (strstr(line, "r-xp") && strstr(line, "libhsa-runtime64") && sscanf(line, "%p-%p", &code, &end))
            code_bytes = end - code;
    fclose(maps);
}

// A breakpoint is in a private copy of its page, which this throws away.
static void drop_pages(void) {
    if (madvise(code, code_bytes, MADV_DONTNEED)) FAIL("cannot drop the code's pages");
}

// As a library does that patches code. The kernel puts no breakpoint in a writable mapping.
static void protect(void) {
    int access = PROT_READ | PROT_EXEC | (option("writable", 0) ? PROT_WRITE : 0);
    if (mprotect(code, code_bytes, access)) FAIL("cannot protect the code");
}

static void query(void) {
    hsa_device_type_t type;
    for (struct loop loop = loop_of(option("n", 1)); next(&loop);)
        CHECK(hsa_agent_get_info, cpu, HSA_AGENT_INFO_DEVICE, &type);
}

// With `private=1` it calls what the table holds, and no export.
static void launch(void) {
    static hsa_queue_t *queue;
    static hsa_kernel_dispatch_packet_t packet;
    if (!queue) {
        queue = new_queue(0, 1024);
        packet = dispatch_packet(find_kernel(load_kernels(0, "basic"), 0, "scale"), new_work(100), NO_SIGNAL);
    }
#define CHOOSE(function) (option("private", 0) ? (typeof(&function))*slot_of(#function) : function)
    typeof(&hsa_queue_add_write_index_screlease) reserve = CHOOSE(hsa_queue_add_write_index_screlease);
    typeof(&hsa_queue_load_read_index_scacquire) done = CHOOSE(hsa_queue_load_read_index_scacquire);
    typeof(&hsa_signal_store_screlease) store = CHOOSE(hsa_signal_store_screlease);
    for (struct loop loop = loop_of(option("n", 1)); next(&loop);) {
        uint64_t index = reserve(queue, 1);
        while (index - done(queue) >= queue->size) usleep(100);
        publish(queue, index, &packet);
        store(queue->doorbell_signal, index);
    }
}

static void *carry_on(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    take_steps();
    exit(0);
}

// Another thread says that it is ready, and takes the further steps.
static void end_main_thread(void) {
    pthread_t heir;
    pthread_create(&heir, NULL, carry_on, (void *)pthread_self());
    pthread_exit(NULL);
}

static void *exec_again(void *unused) {
    execv("/proc/self/exe", arguments);
    return unused;
}

static void exec_from_thread(void) { on_threads(1, exec_again); }

static void take_steps(void) {
    static const struct step steps[] = {
        {"drop_pages", drop_pages}, {"protect", protect},          {"query", query},
        {"launch", launch},         {"end_main", end_main_thread}, {"exec", exec_from_thread},
    };
    run_steps(1, arguments, steps, LENGTH(steps));
}

int main(int argc, char **argv) {
    (void)argc;
    arguments = argv;
    start_runtime();
    find_code();
    take_steps();
}
