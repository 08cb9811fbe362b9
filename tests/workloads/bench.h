// Measures bursts of operations for `ms=` milliseconds. Only the calling thread's CPU time within
// a burst counts, so neither the simulator's thread nor waiting for it is in the figure.
#pragma once
#include <sched.h>

#include "steps.h"

static inline uint64_t thread_cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

// Cores differ in speed from moment to moment, so every workload is measured on the same one.
static inline void move_to_first(const cpu_set_t *allowed) {
    cpu_set_t first;
    CPU_ZERO(&first);
    for (int cpu = 0; CPU_COUNT(&first) == 0; cpu++)
        if (CPU_ISSET(cpu, allowed)) CPU_SET(cpu, &first);
    sched_setaffinity(0, sizeof first, &first);
}

// `burst` does `size` operations; `settle`, which may be null, then waits for them.
static inline void measure(void (*burst)(void), uint64_t size, void (*settle)(void)) {
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    move_to_first(&allowed);
    uint64_t end_ns = now_ns() + option("ms", 200) * 1000000, cpu_ns = 0, operations = 0;
    for (struct loop loop = loop_of(INT64_MAX); next(&loop) && (!operations || now_ns() < end_ns);) {
        uint64_t before_ns = thread_cpu_ns();
        burst();
        cpu_ns += thread_cpu_ns() - before_ns;
        operations += size;
        if (settle) settle();
    }
    sched_setaffinity(0, sizeof allowed, &allowed);
    result("operations", operations);
    result("cpu_ns", cpu_ns);
}
