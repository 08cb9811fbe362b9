// The kernel in which the ranks of a job wait for each other.
#include "../work.h"

extern "C" __global__ void all_reduce(work work) { do_work(work); }
