// Two kernels on different queues, each of which runs until the other has started, as those of a
// collective do.
#include "hip_app.h"

extern "C" __global__ void left(work work) { do_work(work); }
extern "C" __global__ void right(work work) { do_work(work); }

static hipStream_t streams[2];
static uint64_t *arrivals, meetings;

static void meet() {
    for (loop loop = loop_of(option("n", 1)); next(&loop);) {
        work work = work_for(2000);
        work.arrive = work.flag = arrivals;
        work.until = 2 * ++meetings;
        left<<<1, 64, 0, streams[0]>>>(work);
        right<<<1, 64, 0, streams[1]>>>(work);
        for (hipStream_t stream : streams) CHECK(hipStreamSynchronize(stream));
    }
    result("arrivals", *arrivals);
}

int main(int argc, char **argv) {
    static const step steps[] = {{"meet", meet}};
    CHECK(hipSetDeviceFlags(hipDeviceScheduleBlockingSync));
    for (hipStream_t &stream : streams) CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    arrivals = host_alloc<uint64_t>();
    run_steps(argc, argv, steps, LENGTH(steps));
}
