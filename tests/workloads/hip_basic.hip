// Launches and copies through HIP, and checks every result. docs/internals/simulator.md lists the
// steps, which hsa_basic shares.
#include "hip_app.h"
#include "kernels/basic.hip"

constexpr int KERNELS = 3, MAX_GPUS = 16, MAX_LANES = 16;

// What one thread needs to launch on one GPU.
struct Lane {
    hipStream_t stream;
    uint64_t *sum, expected_sum, dispatches;

    void expect(int kernel) {
        dispatches++;
        expected_sum = next_sum(expected_sum, kernel + 1);
    }
};

// The current step's options.
struct Launcher {
    uint64_t ns = option("ns", 2000);
    unsigned blocks = option("blocks", 1), block = option("block", 64);
    int only = option("kernel", -1);

    int kernel_for(uint64_t turn) const { return (only < 0 ? turn : only) % KERNELS; }

    void launch(const Lane &lane, int kernel) const {
        void (*const kernels[KERNELS])(work) = {scale, reduce, blas::gemm<float, 128>};
        work work = work_for(ns);
        work.sum = lane.sum;
        work.value = kernel + 1;
        kernels[kernel]<<<blocks, block, 0, lane.stream>>>(work);
    }

    void launch_next(Lane &lane) const {
        int kernel = kernel_for(lane.dispatches);
        launch(lane, kernel);
        lane.expect(kernel);
    }
};

static Lane lanes[MAX_GPUS][MAX_LANES];

static Lane &open_lane(int number) {
    if (number >= MAX_LANES) FAIL("at most %d streams", MAX_LANES);
    Lane &lane = lanes[choose_gpu()][number];
    if (!lane.stream) {
        CHECK(hipStreamCreateWithFlags(&lane.stream, hipStreamNonBlocking));
        lane.sum = host_alloc<uint64_t>();
    }
    return lane;
}

static void report() {
    CHECK(hipGetLastError());
    uint64_t dispatches = 0, checksum = 0;
    for (auto &of_gpu : lanes) {
        for (Lane &lane : of_gpu) {
            if (!lane.stream) continue;
            if (*lane.sum != lane.expected_sum) FAIL("the kernels computed a wrong sum");
            dispatches += lane.dispatches;
            checksum = next_sum(checksum, *lane.sum);
        }
    }
    result("dispatches", dispatches);
    result("checksum", checksum);
}

// HIP makes a stream's queue, and loads the code, only for a first launch.
static void open_step() {
    for (int number = 0; number < option("queues", 1); number++) {
        Lane &lane = open_lane(number);
        Launcher().launch_next(lane);
        CHECK(hipStreamSynchronize(lane.stream));
    }
    report();
}

static void launch_singly(Lane &lane) {
    Launcher launcher;
    int64_t sync = option("sync", 0);
    for (loop loop = loop_of(option("n", 100)); next(&loop);) {
        launcher.launch_next(lane);
        if (sync > 0 && (loop.turn + 1) % sync == 0) CHECK(hipStreamSynchronize(lane.stream));
    }
}

static void single() {
    Lane &lane = open_lane(0);
    launch_singly(lane);
    result("launched_ns", now_ns());
    CHECK(hipStreamSynchronize(lane.stream));
    report();
}

static void batch() {
    Lane &lane = open_lane(0);
    Launcher launcher;
    int64_t size = option("size", 32);
    for (loop loop = loop_of(option("n", 10)); next(&loop);) {
        for (int64_t i = 0; i < size; i++) launcher.launch_next(lane);
        CHECK(hipStreamSynchronize(lane.stream));
    }
    report();
}

static void threads() {
    on_threads(option("threads", 4), [](void *number) -> void * {
        Lane &lane = open_lane((intptr_t)number);
        launch_singly(lane);
        CHECK(hipStreamSynchronize(lane.stream));
        return nullptr;
    });
    report();
}

// Captures `size` kernels once, and replays them.
static void graph() {
    Lane &lane = open_lane(0);
    Launcher launcher;
    int64_t size = option("size", 300);
    hipGraph_t graph;
    hipGraphExec_t executable;
    CHECK(hipStreamBeginCapture(lane.stream));
    for (int64_t node = 0; node < size; node++) launcher.launch(lane, launcher.kernel_for(node));
    CHECK(hipStreamEndCapture(lane.stream, &graph));
    CHECK(hipGraphInstantiate(&executable, graph));
    uint64_t launching_ns = 0;
    result("captured_ns", now_ns());
    for (loop loop = loop_of(option("n", 10)); next(&loop);) {
        uint64_t start_ns = now_ns();
        CHECK(hipGraphLaunch(executable, lane.stream));
        launching_ns += now_ns() - start_ns;
        for (int64_t node = 0; node < size; node++) lane.expect(launcher.kernel_for(node));
        CHECK(hipStreamSynchronize(lane.stream));
    }
    result("replayed_ns", now_ns());
    result("launching_ns", launching_ns);
    CHECK(hipGraphExecDestroy(executable));
    CHECK(hipGraphDestroy(graph));
    report();
}

// Each turn copies to the GPU, within it, and back.
static void copies() {
    Lane &lane = open_lane(0);
    size_t bytes = option("bytes", 1 << 20);
    char *sent = host_alloc<char>(bytes), *received = host_alloc<char>(bytes);
    void *first = vram_alloc(bytes), *second = vram_alloc(bytes);
    for (loop loop = loop_of(option("n", 1)); next(&loop);) {
        memset(sent, loop.turn % 255 + 1, bytes);
        CHECK(hipMemcpyAsync(first, sent, bytes, hipMemcpyHostToDevice, lane.stream));
        CHECK(hipMemcpyAsync(second, first, bytes, hipMemcpyDeviceToDevice, lane.stream));
        CHECK(hipMemcpyAsync(received, second, bytes, hipMemcpyDeviceToHost, lane.stream));
        CHECK(hipStreamSynchronize(lane.stream));
        if (memcmp(sent, received, bytes)) FAIL("a copy changed the data");
    }
    CHECK(hipFree(first));
    CHECK(hipFree(second));
    CHECK(hipHostFree(sent));
    CHECK(hipHostFree(received));
    report();
}

static void fill() {
    choose_gpu();
    size_t bytes = option("bytes", 1 << 20);
    char *vram = (char *)vram_alloc(bytes + 1), *received = host_alloc<char>(bytes + 1);
    CHECK(hipMemset(vram, 0, bytes + 1));
    CHECK(hipMemset(vram, 'x', bytes));
    CHECK(hipMemcpy(received, vram, bytes + 1, hipMemcpyDeviceToHost));
    if (strspn(received, "x") != bytes) FAIL("a fill wrote the wrong bytes");
    CHECK(hipFree(vram));
    CHECK(hipHostFree(received));
}

// Launches a kernel that never ends and `behind` more, and waits for them unless `wait=0`.
static void hang() {
    Lane &lane = open_lane(0);
    blas::gemm<float, 128><<<1, 64, 0, lane.stream>>>(work_for(WORK_FOREVER));
    for (int i = 0; i < option("behind", 32); i++) Launcher().launch(lane, 0);
    if (option("wait", 1)) CHECK(hipStreamSynchronize(lane.stream));
}

// Launches more kernels from an exit handler, as a library's destructor may.
static void at_exit() {
    atexit([] {
        step_text = " n=200 ns=100000";
        single();
    });
}

int main(int argc, char **argv) {
    static const step steps[] = {
        {"open", open_step}, {"single", single}, {"batch", batch}, {"threads", threads},
        {"graph", graph},    {"copies", copies}, {"fill", fill},   {"hang", hang},
        {"sleep", sleep_step}, {"at_exit", at_exit},
    };
    int gpu_count;
    CHECK(hipGetDeviceCount(&gpu_count));
    run_steps(argc, argv, steps, LENGTH(steps));
    report();
    print_results("exit");
}
