// Uses of HIP that bear on having it attach signals: streams with CU masks, and a second tracer.
// flags: -ldl
#include <dlfcn.h>

#include "fiber.h"
#include "hip_app.h"
#include "kernels/basic.hip"

extern "C" hipError_t hipExtStreamCreateWithCUMask(hipStream_t *, uint32_t words, const uint32_t *mask);

static void launch(hipStream_t stream, uint64_t ns) { scale<<<1, 64, 0, stream>>>(work_for(ns)); }

static void single() {
    for (loop loop = loop_of(option("n", 100)); next(&loop);) launch(0, 2000);
    CHECK(hipDeviceSynchronize());
}

// Such a stream has a queue to itself, which goes with it. Some are destroyed while they run.
static void masked() {
    const uint32_t mask = 0xff;
    for (loop loop = loop_of(option("n", 100)); next(&loop);) {
        hipStream_t stream;
        hipEvent_t event;
        CHECK(hipExtStreamCreateWithCUMask(&stream, 1, &mask));
        launch(stream, 1000 + loop.turn % 4 * 200000);
        CHECK(hipEventCreate(&event));
        CHECK(hipEventRecord(event, stream));
        CHECK(hipEventDestroy(event));
        CHECK(hipStreamDestroy(stream));
    }
    CHECK(hipDeviceSynchronize());
}

static uint64_t questions;

static int decline(uint32_t, uint32_t, void *) {
    __atomic_fetch_add(&questions, 1, __ATOMIC_RELAXED);
    return -1;
}

// tracer on=1: as roctracer does, overwrites HIP's callback, or clears it. Gives how often HIP
// has called this one.
static void tracer() {
    auto set = (void (*)(decltype(decline) *))dlsym(RTLD_DEFAULT, "hipRegisterTracerCallback");
    if (option("on", -1) >= 0) set(option("on", 0) ? decline : nullptr);
    result("questions", questions);
}

static void fiber() {
    on_fiber([] {
        for (int i = 0; i < 600; i++) launch(0, 2000);
    });
    CHECK(hipDeviceSynchronize());
}

int main(int argc, char **argv) {
    static const step steps[] = {{"single", single}, {"masked", masked}, {"tracer", tracer}, {"fiber", fiber}};
    choose_gpu();
    run_steps(argc, argv, steps, LENGTH(steps));
}
