// A variant of a basic kernel that differs from it only in its instructions.
#include "../work.h"

extern "C" __global__ void scale(work work) {
#ifdef __HIP_DEVICE_COMPILE__
    asm volatile("s_nop 0");
#endif
    do_work(work);
}
