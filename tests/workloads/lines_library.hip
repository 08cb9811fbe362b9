// What python/lines_job.py calls through ctypes, which any release of Python has.
// flags: -shared
#include <sys/resource.h>

#include <atomic>

#include "hip_app.h"
#include "kernels/basic.hip"

static hipStream_t stream;
static std::atomic<bool> is_launching, is_exiting;

extern "C" {
// As PyTorch does when a thread of its own meets an error.
void synchronize() {
    if (hipStreamSynchronize(stream)) abort();
}

void launch(uint64_t ns) { scale<<<1, 64, 0, stream>>>(work_for(ns)); }

void start() {
    CHECK(hipSetDeviceFlags(hipDeviceScheduleBlockingSync));
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    launch(0);
    synchronize();
}

void hang() { reduce<<<1, 64, 0, stream>>>(work_for(WORK_FOREVER)); }

void fault() {
    rlimit no_core = {0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    work work = work_for(0);
    work.touch = (void *)0x7100000000;
    reduce<<<1, 64, 0, stream>>>(work);
}

void allocate(size_t bytes) { vram_alloc(bytes); }

// It stays in this call while Python ends, and stops only before HIP's own destructors run.
void launch_until_exit() {
    is_launching = true;
    atexit([] {
        for (is_exiting = true; is_launching;) usleep(100);
    });
    for (int count = 1; !is_exiting; count++) {
        launch(0);
        if (count % 100 == 0) synchronize();
    }
    synchronize();
    for (is_launching = false;;) pause();
}
}
