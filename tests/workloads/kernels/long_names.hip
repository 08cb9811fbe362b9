// Two names of 20 KB that differ only at the end, and one that could upset a CSV or a terminal.
#include "../work.h"

#define TEN(text) text text text text text text text text text text
#define LONG TEN(TEN(TEN(TEN("ab"))))

extern "C" __global__ void first(work work) __asm__(LONG "_first");
extern "C" __global__ void other(work work) __asm__(LONG "_other");
extern "C" __global__ void odd(work work) __asm__("odd,\"name\"\033[2J");

extern "C" __global__ void first(work work) { do_work(work); }
extern "C" __global__ void other(work work) { do_work(work); }
extern "C" __global__ void odd(work work) { do_work(work); }
