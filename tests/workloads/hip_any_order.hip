// Kernels without the barrier bit, in one queue. The newest HIP clears the bit by itself, on a
// stream's first kernel and where streams share a queue; here it is asked to.
#include "hip_app.h"

extern "C" hipError_t hipExtLaunchKernel(const void *, dim3 grid, dim3 block, void **, size_t,
                                         hipStream_t, hipEvent_t start, hipEvent_t stop, int flags);
enum { IN_ORDER, ANY_ORDER };

extern "C" __global__ void left(work work) { do_work(work); }
extern "C" __global__ void right(work work) { do_work(work); }

static hipStream_t stream;
static uint64_t *arrivals, expected;

static void launch(void (*kernel)(work), work work, int order) {
    void *arguments[] = {&work};
    CHECK(hipExtLaunchKernel((const void *)kernel, 1, 64, arguments, 0, stream, 0, 0, order));
}

// single n=1 any=0: `left` n times, of which the first `any` have no barrier bit.
static void single() {
    for (loop loop = loop_of(option("n", 1)); next(&loop);)
        launch(left, work_for(2000), (int64_t)loop.turn < option("any", 0));
    CHECK(hipStreamSynchronize(stream));
}

static work meeting() {
    work work = work_for(2000);
    work.arrive = work.flag = arrivals;
    work.until = expected;
    return work;
}

// left any=0: launches a kernel that runs until `right` has started, with the barrier bit or not.
static void left_step() {
    expected += 2;
    launch(left, meeting(), option("any", 0));
}

static void right_step() {
    launch(right, meeting(), ANY_ORDER);
    CHECK(hipStreamSynchronize(stream));
}

// meet n=1 any=0: both.
static void meet() {
    for (loop loop = loop_of(option("n", 1)); next(&loop);) {
        left_step();
        right_step();
    }
}

int main(int argc, char **argv) {
    static const step steps[] = {{"single", single}, {"left", left_step}, {"right", right_step}, {"meet", meet}};
    CHECK(hipSetDeviceFlags(hipDeviceScheduleBlockingSync));
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    arrivals = host_alloc<uint64_t>();
    run_steps(argc, argv, steps, LENGTH(steps));
}
