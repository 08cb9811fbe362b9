// Another kernel with the symbol of a basic one, as a compiler's variants have. It needs more
// registers.
#include "../work.h"

extern "C" __global__ void scale(work work) {
#ifdef __HIP_DEVICE_COMPILE__
    asm volatile("" ::: "v59");
#endif
    do_work(work);
}
