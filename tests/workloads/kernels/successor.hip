// Another small code object, which the loader puts where an unloaded one was.
#include "../work.h"

extern "C" __global__ void shift(work work) { do_work(work); }
