// Calls much of HIP and roctx, counts its own calls, and plays the other tools that hook them.
// flags: -ldl
#include <dlfcn.h>

#include "hip_app.h"
#include "kernels/basic.hip"

extern "C" {
hipError_t hipEventQuery(hipEvent_t);
hipError_t hipPeekAtLastError();
hipError_t hipGetDevice(int *);
hipError_t hipPointerGetAttributes(void *, const void *);
hipError_t hipMemcpyWithStream(void *, const void *, size_t, hipMemcpyKind, hipStream_t);
hipError_t hipExtLaunchKernel(const void *, dim3, dim3, void **, size_t, hipStream_t, hipEvent_t, hipEvent_t, int);
hipError_t hipModuleLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                 unsigned, hipStream_t, void **, void **);
}
enum { hipErrorOutOfMemory = 2, hipErrorNotReady = 600 };

static struct {
    const char *name;
    uint64_t count;
} made[64];
static pthread_mutex_t made_lock = PTHREAD_MUTEX_INITIALIZER;

static void count(const char *name) {
    pthread_mutex_lock(&made_lock);
    auto *entry = made;
    while (entry->name && strcmp(entry->name, name)) entry++;
    entry->name = name;
    entry->count++;
    pthread_mutex_unlock(&made_lock);
}

#define TRY(function, ...) (count(#function), function(__VA_ARGS__))
#define CALL(function, ...) CHECK(TRY(function, __VA_ARGS__))
// For a function that an older HIP lacks, or that it has only under a C++ name.
#define LOOK_UP(function, ...) auto function = (hipError_t(*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, #function)

// calls: those made since the last time.
static void calls() {
    for (auto &entry : made) {
        if (entry.count) result(entry.name, entry.count);
        entry.count = 0;
    }
}

static void launch(void (*kernel)(work), hipStream_t stream, work work = work_for(option("ns", 2000))) {
    void *arguments[] = {&work};
    CALL(hipLaunchKernel, (void *)kernel, dim3(2, 3, 4), dim3(8, 4, 2), arguments, 0, stream);
}

// Every way to launch, each with its own number of words on the stack. Gives how many there were.
static int launch_each_way(hipStream_t stream, work work) {
    void *arguments[] = {&work}, *function;
    launch(scale, stream, work);
    CALL(hipExtLaunchKernel, (void *)scale, 1, 64, arguments, 0, stream, nullptr, nullptr, 0);
    LOOK_UP(hipGetFuncBySymbol, void **, void *);
    if (!hipGetFuncBySymbol) return 2;
    CALL(hipGetFuncBySymbol, &function, (void *)scale);
    CALL(hipModuleLaunchKernel, function, 1, 1, 1, 64, 1, 1, 0, stream, arguments, nullptr);
    LOOK_UP(hipExtModuleLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
            size_t, hipStream_t, void **, void **, hipEvent_t, hipEvent_t, unsigned);
    CALL(hipExtModuleLaunchKernel, function, 64, 1, 1, 64, 1, 1, 0, stream, arguments, nullptr, nullptr, nullptr, 0);
    struct config {
        dim3 grid, block;
        size_t shared;
        hipStream_t stream;
        void *attributes;
        unsigned attribute_count;
    } config = {1, 64, 0, stream};
    LOOK_UP(hipLaunchKernelExC, void *, void *, void **);
    if (!hipLaunchKernelExC) return 4;
    CALL(hipLaunchKernelExC, &config, (void *)scale, arguments);
    return 5;
}

// mix n= threads=: each thread launches, copies and waits on a stream of its own.
static void mix() {
    on_threads(option("threads", 1), [](void *) -> void * {
        hipStream_t stream;
        hipEvent_t event;
        uint64_t *sum, expected = 0, copied;
        void *vram;
        int device;
        CALL(hipStreamCreateWithFlags, &stream, hipStreamNonBlocking);
        CALL(hipEventCreate, &event);
        CALL(hipHostMalloc, (void **)&sum, 8);
        CALL(hipMalloc, &vram, 12345);
        work work = work_for(2000);
        *(work.sum = sum) = 0;
        for (loop loop = loop_of(option("n", 10)); next(&loop);) {
            work.value = loop.turn + 1;
            for (int ways = launch_each_way(stream, work); ways--;) expected = next_sum(expected, work.value);
            CALL(hipGetDevice, &device);
            CALL(hipEventRecord, event, stream);
            if (hipError_t answer = TRY(hipEventQuery, event)) CHECK(answer == hipErrorNotReady ? 0 : answer);
            if (loop.turn % 10 == 0) CALL(hipEventSynchronize, event);
        }
        CALL(hipStreamSynchronize, stream);
        CALL(hipMemcpyWithStream, vram, sum, 8, hipMemcpyHostToDevice, stream);
        CALL(hipMemcpyWithStream, &copied, vram, 8, hipMemcpyDeviceToHost, stream);
        if (copied != expected) FAIL("the kernels computed a wrong sum");
        CALL(hipFree, vram);
        CALL(hipHostFree, sum);
        CALL(hipEventDestroy, event);
        CALL(hipStreamDestroy, stream);
        return nullptr;
    });
}

// single n= sync= pause=: on the default stream, with a wait after every `sync`, and then a pause.
static void single() {
    for (loop loop = loop_of(option("n", 10)); next(&loop);) {
        launch(scale, nullptr);
        if (loop.turn % option("sync", 1 << 30) == option("sync", 1 << 30) - 1) {
            CALL(hipStreamSynchronize, nullptr);
            sleep_until(now_ns() + option("pause", 0));
        }
    }
    CALL(hipDeviceSynchronize);
}

// graphs n= size=: two graphs, one after the other, each replayed n times.
static void graphs() {
    hipStream_t stream;
    CALL(hipStreamCreate, &stream);
    for (int turn = 0; turn < 2; turn++) {
        hipGraph_t graph;
        hipGraphExec_t executable;
        CALL(hipStreamBeginCapture, stream);
        for (int node = 0; node < option("size", 10); node++) launch(node % 3 ? scale : reduce, stream);
        CALL(hipStreamEndCapture, stream, &graph);
        CALL(hipGraphInstantiate, &executable, graph);
        for (int replay = 0; replay < option("n", 3); replay++) {
            CALL(hipGraphLaunch, executable, stream);
            CALL(hipStreamSynchronize, stream);
        }
        CALL(hipGraphExecDestroy, executable);
        CALL(hipGraphDestroy, graph);
    }
    CALL(hipStreamDestroy, stream);
}

static void note_last_error(hipError_t returned) {
    result("returned", returned);
    result("peeked", TRY(hipPeekAtLastError));
    result("last", TRY(hipGetLastError));
    result("cleared", TRY(hipGetLastError));
}

static void exhaust() {
    void *memory;
    note_last_error(TRY(hipMalloc, &memory, 1ull << 40)); // Too much memory.
}

// allocate n= launch=: with launch=1, as a loop does that has no cache of buffers.
static void allocate() {
    void *memory;
    for (loop loop = loop_of(option("n", 1)); next(&loop);) {
        CALL(hipMalloc, &memory, 1 << 20);
        if (option("launch", 0)) launch(scale, nullptr);
        CALL(hipFree, memory); // The wait in a loop.
    }
}

static void misshapen() {
    work work = work_for(1000);
    void *arguments[] = {&work};
    note_last_error(TRY(hipLaunchKernel, (void *)scale, 1, 5000, arguments, 0, nullptr)); // Too large a block.
}

// A question that fails, as a framework's often do.
static void ask() { note_last_error(TRY(hipPointerGetAttributes, nullptr, nullptr)); }

static void hang() {
    launch(reduce, nullptr, work_for(WORK_FOREVER));
    CALL(hipDeviceSynchronize);
}

static decltype(hipLaunchKernel) *behind_tool;
static uint64_t seen_by_tool;

static hipError_t tool_launch(const void *f, dim3 grid, dim3 block, void **arguments, size_t shared, hipStream_t stream) {
    __atomic_fetch_add(&seen_by_tool, 1, __ATOMIC_RELAXED);
    return behind_tool(f, grid, block, arguments, shared, stream);
}

// tool on=: as rocprofiler-sdk does, saves a slot of HIP's table and writes over it; or puts it back.
static void tool() {
    auto *code = (const char *)memchr(dlsym(RTLD_DEFAULT, "hipGetLastError"), 0xe8, 16);
    int32_t distance;
    memcpy(&distance, code + 1, 4);
    auto *slot = ((decltype(behind_tool) * (*)())(code + 5 + distance))() + 1 + 214;
    if (option("on", -1) == 1) behind_tool = __atomic_exchange_n(slot, tool_launch, __ATOMIC_SEQ_CST);
    if (option("on", -1) == 0) *slot = behind_tool;
    result("seen", seen_by_tool);
    result("slot", (uint64_t)*slot);
}

static void *roctx;
#define ROCTX(function, type) ((type)dlsym(roctx, #function))

static const char *step_name() { return strchr(step_text, ' ') + 1; }

// roctx PATH
static void load_roctx() {
    if (!(roctx = dlopen(step_name(), RTLD_NOW))) FAIL("%s", dlerror());
}

static int push(const char *name) { return ROCTX(roctxRangePushA, int (*)(const char *))(name); }
static int pop() { return ROCTX(roctxRangePop, int (*)())(); }
static void mark(const char *name) { ROCTX(roctxMarkA, void (*)(const char *))(name); }

// train n=: in each step, 2 kernels in `forward`, 1 in `step` itself, and 3 by another thread, which
// has no range of its own. One more kernel follows the step.
static void train() {
    for (loop loop = loop_of(option("n", 10)); next(&loop);) {
        push("step");
        push("forward");
        for (int i = 0; i < 2; i++) launch(scale, nullptr);
        pop();
        mark("loss");
        launch(scale, nullptr);
        on_threads(1, [](void *) -> void * {
            for (int i = 0; i < 3; i++) launch(reduce, nullptr);
            return nullptr;
        });
        pop();
        launch(blas::gemm<float, 128>, nullptr);
    }
    CALL(hipDeviceSynchronize);
}

static uint64_t started_range, seen_by_tracer;

// tracer on=: as roctracer does, overwrites the callback of libroctx64, or clears it.
static void tracer() {
    int (*callback)() = [] { return (int)seen_by_tracer++; };
    if (option("on", -1) >= 0) ROCTX(roctxRegisterTracerCallback, void (*)(int (*)()))(option("on", 0) ? callback : nullptr);
    result("seen", seen_by_tracer);
}

int main(int argc, char **argv) {
    static const step steps[] = {
        {"calls", calls}, {"mix", mix}, {"single", single}, {"graphs", graphs}, {"hang", hang},
        {"exhaust", exhaust}, {"allocate", allocate}, {"misshapen", misshapen}, {"ask", ask},
        {"tool", tool}, {"roctx", load_roctx}, {"train", train}, {"tracer", tracer},
        {"push", [] { result("depth", push(step_name())); }},
        {"pop", [] { result("depth", pop() + 1); }},
        {"mark", [] { mark(step_name()); }},
        {"start", [] { started_range = ROCTX(roctxRangeStartA, uint64_t (*)(const char *))(step_name()); }},
        {"stop", [] {
             on_threads(1, [](void *) -> void * {
                 ROCTX(roctxRangeStop, void (*)(uint64_t))(started_range);
                 return nullptr;
             });
         }},
    };
    choose_gpu();
    single();
    run_steps(argc, argv, steps, LENGTH(steps));
}
