// A job of the demo's shell, whose one kernel has line numbers.
// device-flags: -g
#include "hip_app.h"
#include "kernels/annotated.hip"

int main() {
    choose_gpu();
    work work = work_for(20000000);
    work.sum = host_alloc<uint64_t>();
    float *values = (float *)vram_alloc(64 * sizeof(float));
    for (bool is_first = true;; is_first = false) {
        iterate<<<304, 64>>>(work, values);
        CHECK(hipDeviceSynchronize());
        if (is_first) puts("running"), fflush(stdout);
    }
}
