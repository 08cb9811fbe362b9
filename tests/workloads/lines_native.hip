// C++ that launches one kernel from several lines.
#include "hip_app.h"
#include "kernels/basic.hip"

static hipStream_t stream;
static volatile int turns;

static inline __attribute__((always_inline)) void inlined() {
    scale<<<1, 64, 0, stream>>>(work_for(3000)); // inlined
}

// The two calls are alike in all but their return address.
static void two_lines() {
    for (loop loop = loop_of(option("n", 1)); next(&loop); turns = turns + 1) {
        scale<<<1, 64, 0, stream>>>(work_for(1000)); // first
        scale<<<1, 64, 0, stream>>>(work_for(2000)); // second
        inlined(); // caller
    }
    CHECK(hipStreamSynchronize(stream));
    turns = 0;
}

static void doze() {
    for (loop loop = loop_of(-1); next(&loop); turns = turns + 1) {
        scale<<<1, 64, 0, stream>>>(work_for(1000));
        CHECK(hipStreamSynchronize(stream));
        usleep(200000); // asleep
    }
}

int main(int argc, char **argv) {
    static const step steps[] = {{"two_lines", two_lines}, {"doze", doze}};
    choose_gpu();
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    scale<<<1, 64, 0, stream>>>(work_for(0));
    CHECK(hipStreamSynchronize(stream));
    run_steps(argc, argv, steps, LENGTH(steps));
}
