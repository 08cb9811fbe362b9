// Measures bursts of operations for `ms=` milliseconds, or `n=` bursts if those end first. Only the
// calling thread's CPU time within a burst counts, so neither the simulator's thread nor waiting
// for it is in the figure.
#pragma once
#include "steps.h"

static inline uint64_t thread_cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

// `burst` does `size` operations; `settle`, which may be null, then waits for them.
static inline void measure(void (*burst)(void), uint64_t size, void (*settle)(void)) {
    uint64_t end_ns = now_ns() + option("ms", 200) * 1000000, cpu_ns = 0, operations = 0;
    for (struct loop loop = loop_of(option("n", INT64_MAX)); next(&loop) && (!operations || now_ns() < end_ns);) {
        uint64_t before_ns = thread_cpu_ns();
        burst();
        cpu_ns += thread_cpu_ns() - before_ns;
        operations += size;
        if (settle) settle();
    }
    result("operations", operations);
    result("cpu_ns", cpu_ns);
}
