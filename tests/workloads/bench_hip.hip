// Launch-bound HIP: kernels that do nothing, launched singly or as a graph.
#include "bench.h"
#include "hip_app.h"
#include "kernels/basic.hip"

constexpr int BURST = 1000, NODES = 300;
static hipStream_t stream;
static hipGraphExec_t executable;

static void launch(int count) {
    for (int i = 0; i < count; i++) scale<<<1, 64, 0, stream>>>(work_for(0));
}

static void settle() { CHECK(hipStreamSynchronize(stream)); }

static void launches() { measure([] { launch(BURST); }, BURST, settle); }

static void graph() { measure([] { CHECK(hipGraphLaunch(executable, stream)); }, NODES, settle); }

int main(int argc, char **argv) {
    static const step steps[] = {{"launches", launches}, {"graph", graph}};
    hipGraph_t captured;
    choose_gpu();
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    CHECK(hipStreamBeginCapture(stream));
    launch(NODES);
    CHECK(hipStreamEndCapture(stream, &captured));
    CHECK(hipGraphInstantiate(&executable, captured));
    run_steps(argc, argv, steps, LENGTH(steps));
}
