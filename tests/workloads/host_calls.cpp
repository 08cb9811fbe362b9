// Calls that involve no GPU work: failing, throwing, waiting, allocating, and ending the process.
#include <signal.h>
#include <sys/wait.h>

#include <stdexcept>

#include "hsa_app.h"

static void query(void) {
    hsa_device_type_t type;
    for (struct loop loop = loop_of(option("n", 1)); next(&loop);)
        CHECK(hsa_agent_get_info, cpu, HSA_AGENT_INFO_DEVICE, &type);
}

static void fail(void) {
    for (struct loop loop = loop_of(option("n", 1)); next(&loop);)
        result("status", CALL(hsa_agent_get_info, cpu, HSA_AGENT_INFO_DEVICE, NULL));
}

// The runtime implements one of these through the other.
static void signals(void) {
    for (struct loop loop = loop_of(option("n", 1)); next(&loop);) {
        hsa_signal_t plain, extended;
        CHECK(hsa_signal_create, 0, 0, NULL, &plain);
        CHECK(hsa_amd_signal_create, 0, 0, NULL, HSA_AMD_SIGNAL_AMD_GPU_ONLY, &extended);
        CHECK(hsa_signal_destroy, plain);
        CHECK(hsa_signal_destroy, extended);
    }
}

// ROCr gives these two functions the same code.
static void stores(void) {
    hsa_signal_t signal;
    CHECK(hsa_amd_signal_create, 0, 0, NULL, HSA_AMD_SIGNAL_AMD_GPU_ONLY, &signal);
    for (struct loop loop = loop_of(option("n", 1)); next(&loop);) {
        CALL(hsa_signal_store_screlease, signal, loop.turn);
        if (loop.turn % 3 == 0) CALL(hsa_signal_silent_store_screlease, signal, loop.turn);
    }
    CHECK(hsa_signal_destroy, signal);
}

// The exception passes through the runtime.
static void throw_from_callback(void) {
    try {
        CALL(hsa_iterate_agents, [](hsa_agent_t, void *) -> hsa_status_t { throw std::runtime_error(""); }, NULL);
    } catch (const std::runtime_error &) {
        result("caught", 1);
    }
}

// One thread waits for a signal until the step `release`.
static hsa_signal_t awaited;
static pthread_t waiter;

static void await(void) {
    awaited = new_signal(1);
    pthread_create(&waiter, NULL, [](void *) -> void * { return wait_for(awaited), nullptr; }, NULL);
    result("signal", awaited.handle);
}

static void release(void) {
    CALL(hsa_signal_store_screlease, awaited, 0);
    pthread_join(waiter, NULL);
}

namespace cache {
__attribute__((noinline)) void grow(int gpu, size_t bytes) {
    result("address", (uint64_t)vram_alloc(gpu, bytes));
}
}

static void allocate(void) {
    CHECK(hsa_amd_memory_pool_free, host_alloc(4096));
    cache::grow(chosen_gpu(), option("bytes", 1 << 20));
    result("host", (uint64_t)host_alloc(8192));
}

// Children that have the runtime mapped until they run another program.
static void helpers(void) {
    for (struct loop loop = loop_of(option("n", 1)); next(&loop);) {
        if (fork() == 0) _exit(execlp("true", "true", NULL));
        int status;
        if (wait(&status) < 0 || status != 0) FAIL("a helper failed");
    }
}

// From a thread other than the first.
static void end(void) {
    on_threads(1, [](void *) -> void * {
        if (option("signal", 0)) raise(option("signal", 0));
        _exit(option("code", 0));
    });
}

int main(int argc, char **argv) {
    static const struct step steps[] = {
        {"query", query},       {"fail", fail},       {"signals", signals}, {"throw", throw_from_callback},
        {"await", await},       {"release", release}, {"end", end},         {"helpers", helpers},
        {"allocate", allocate}, {"stores", stores},   {"calls", result_calls},
    };
    start_runtime();
    run_steps(argc, argv, steps, LENGTH(steps));
    result_calls();
    print_results("exit");
}
