// Gets errors from HIP, as a program does that goes wrong.
#include <sys/resource.h>

#include "hip_app.h"
#include "kernels/basic.hip"

static void launch(const void *touched) {
    choose_gpu();
    work work = work_for(1000);
    work.touch = touched;
    scale<<<1, 64>>>(work);
    CHECK(hipDeviceSynchronize());
}

static void open_step() { launch(nullptr); }

// With no core file to write, HIP 7 takes the fault for itself and returns an error.
static void fault() {
    rlimit none = {0, 0};
    setrlimit(RLIMIT_CORE, &none);
    launch((const void *)option("address", 0));
}

// On gfx90a ROCr refuses the engine that HIP 7 picks for a copy to the host.
static void copy() {
    choose_gpu();
    size_t bytes = 1 << 20;
    char *host = host_alloc<char>(bytes);
    void *vram = vram_alloc(bytes);
    for (int i = 0; i < 3; i++) {
        CHECK(hipMemcpyAsync(vram, host, bytes, hipMemcpyHostToDevice, nullptr));
        CHECK(hipMemcpyAsync(host, vram, bytes, hipMemcpyDeviceToHost, nullptr));
        CHECK(hipDeviceSynchronize());
    }
}

static void exhaust() {
    choose_gpu();
    void *memory;
    for (int i = 0; i < 3; i++) result("error", hipMalloc(&memory, 40ull << 30));
}

int main(int argc, char **argv) {
    static const step steps[] = {
        {"open", open_step}, {"fault", fault}, {"copy", copy}, {"exhaust", exhaust},
    };
    int gpu_count;
    CHECK(hipGetDeviceCount(&gpu_count));
    run_steps(argc, argv, steps, LENGTH(steps));
}
