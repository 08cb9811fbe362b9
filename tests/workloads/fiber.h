// Runs a function on a fiber's stack, and measures how much of that it uses.
#pragma once
#include <sys/mman.h>
#include <ucontext.h>

#include "steps.h"

static void (*fiber_function)(void);

static inline void *run_fiber(void *unused) {
    enum { BYTES = 1 << 18, PAINT = 0xa5 };
    unsigned char *stack = (unsigned char *)mmap(0, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(stack, PAINT, BYTES);
    ucontext_t fiber, caller;
    getcontext(&fiber);
    fiber.uc_stack.ss_sp = stack, fiber.uc_stack.ss_size = BYTES, fiber.uc_link = &caller;
    makecontext(&fiber, fiber_function, 0);
    swapcontext(&caller, &fiber);
    size_t untouched = 0;
    while (stack[untouched] == PAINT) untouched++;
    result("stack_bytes", BYTES - untouched);
    munmap(stack, BYTES);
    return unused;
}

// Adds `stack_bytes` to the results. With `thread=1` the fiber is on a new thread.
static inline void on_fiber(void (*function)(void)) {
    fiber_function = function;
    if (option("thread", 0)) on_threads(1, run_fiber);
    else run_fiber(NULL);
}
