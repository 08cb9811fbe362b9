// Launch-bound HIP: kernels that do nothing, or very little, launched singly or as a graph.
#include <dlfcn.h>

#include "bench.h"
#include "hip_app.h"
#include "kernels/basic.hip"

constexpr int BURST = 1000, NODES = 300;
static hipStream_t stream;
static hipGraphExec_t executable, step_executable;

static void launch(int count) {
    for (int i = 0; i < count; i++) scale<<<1, 64, 0, stream>>>(work_for(0));
}

// 300 kernels: a gemm of 20 us, 68 reduce of 1 us and 231 scale of 100 ns.
static void launch_step() {
    blas::gemm<float, 128><<<1, 64, 0, stream>>>(work_for(20000));
    for (int i = 1; i < NODES; i++) {
        if (i % 13 < 3 && i > 1) reduce<<<1, 64, 0, stream>>>(work_for(1000));
        else scale<<<1, 64, 0, stream>>>(work_for(100));
    }
}

static void settle() { CHECK(hipStreamSynchronize(stream)); }

static void launches() { measure([] { launch(BURST); }, BURST, settle); }

static void graph() { measure([] { CHECK(hipGraphLaunch(executable, stream)); }, NODES, settle); }

static void steps() { measure(launch_step, NODES, settle); }

static void graph_steps() { measure([] { CHECK(hipGraphLaunch(step_executable, stream)); }, NODES, settle); }

// The benchmark's second baseline. As roctracer does, it has HIP profile each command, and copies
// the record that HIP then gives it into a buffer. It asks for no API calls and writes no file.
static uint64_t activities;

static int on_activity(uint32_t domain, uint32_t, void *record) {
    constexpr uint32_t HIP_OPERATIONS = 2;
    static char buffer[1 << 15][64];
    if (domain != HIP_OPERATIONS) return -1;
    if ((uintptr_t)record > 1)
        memcpy(buffer[__atomic_fetch_add(&activities, 1, __ATOMIC_RELAXED) % LENGTH(buffer)], record, sizeof *buffer);
    return 0;
}

// Gives how many records there have been.
static void collect_activity() {
    ((void (*)(decltype(on_activity) *))dlsym(RTLD_DEFAULT, "hipRegisterTracerCallback"))(on_activity);
    result("activities", activities);
}

static hipGraphExec_t capture(void (*work)()) {
    hipGraph_t captured;
    hipGraphExec_t made;
    CHECK(hipStreamBeginCapture(stream));
    work();
    CHECK(hipStreamEndCapture(stream, &captured));
    CHECK(hipGraphInstantiate(&made, captured));
    return made;
}

int main(int argc, char **argv) {
    static const step all[] = {
        {"launches", launches}, {"graph", graph}, {"steps", steps}, {"graph_steps", graph_steps},
        {"collect_activity", collect_activity},
    };
    choose_gpu();
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    executable = capture([] { launch(NODES); });
    step_executable = capture(launch_step);
    run_steps(argc, argv, all, LENGTH(all));
}
