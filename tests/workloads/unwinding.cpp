// Calls that do not simply return: they throw, nest, are wrapped, are unwound or are jumped out of.
// flags: -rdynamic
#include <execinfo.h>
#include <setjmp.h>
#include <signal.h>

#include <atomic>
#include <stdexcept>

#include "api_slot.h"

static void free_throws(void) {
    void *memory = host_alloc(4096);
    auto throws = [](void *, void *) { throw std::runtime_error(""); };
    CHECK(hsa_amd_register_deallocation_callback, memory, throws, NULL);
    try {
        CALL(hsa_amd_memory_pool_free, memory);
    } catch (const std::runtime_error &) {
        result("caught", 1);
    }
}

static void free_nested(void) {
    void *outer = host_alloc(4096), *inner = host_alloc(8192);
    auto frees = [](void *, void *inner) { CHECK(hsa_amd_memory_pool_free, inner); };
    CHECK(hsa_amd_register_deallocation_callback, outer, frees, inner);
    CHECK(hsa_amd_memory_pool_free, outer);
}

// What another tool puts in a slot. It has work left after the call, so that is no tail call.
static bool wrappers_throw;

template <auto Export, class Result, class... Arguments> struct Wrapper {
    static inline Result (*next)(Arguments...);
    static inline std::atomic<int> returns;

    static Result call(Arguments... arguments) {
        if (wrappers_throw) throw 42;
        Result result = next(arguments...);
        returns++;
        return result;
    }
};

template <auto Export, class Result, class... Arguments>
static void wrap(const char *name, Result (*)(Arguments...)) {
    using Its = Wrapper<Export, Result, Arguments...>;
    Its::next = (decltype(Its::next))*slot_of(name);
    *slot_of(name) = (void *)Its::call;
}
#define WRAP(function) wrap<function>(#function, function)

static void wrap_step(void) {
    WRAP(hsa_agent_get_info);
    WRAP(hsa_amd_memory_pool_allocate);
    WRAP(hsa_amd_memory_pool_free);
    WRAP(hsa_signal_wait_scacquire);
}

static void query(void) {
    hsa_device_type_t type;
    wrappers_throw = option("throw", 0);
    try {
        result("status", CALL(hsa_agent_get_info, cpu, HSA_AGENT_INFO_DEVICE, option("fail", 0) ? NULL : &type));
    } catch (int) {
        result("caught", 1);
    }
    wrappers_throw = false;
}

static void images(void) {
    hsa_ext_sampler_t none = {0};
    result("status", CALL(hsa_ext_sampler_destroy, hsa_agent_t{0}, none));
}

extern "C" __attribute__((noinline)) void allocate_here(void) {
    CHECK(hsa_amd_memory_pool_free, host_alloc(4096));
    result("address", (uint64_t)vram_alloc(0, 1 << 20));
}

// One thread waits: with `deep=1`, so far down its stack that little it does later reaches there.
static hsa_signal_t awaited;
static pthread_t waiter;
static sigjmp_buf outside;
static std::atomic<int> answer;
enum { SLEEPS, SPINS, ENDS, GOES_DEEPER };
static int afterwards;

extern "C" __attribute__((noinline)) void wait_deep_down(void) {
    char room[32 << 10];
    asm volatile("" ::"r"(room) : "memory");
    wait_for(awaited);
}

__attribute__((noinline)) static void sleep_deeper(void) {
    char room[64 << 10] = {};
    asm volatile("" ::"r"(room) : "memory");
    for (answer = 1;;) pause();
}

extern "C" void *waiting_thread(void *is_deep) {
    if (!sigsetjmp(outside, 1)) return is_deep ? wait_deep_down() : wait_for(awaited), nullptr;
    if (afterwards == GOES_DEEPER) sleep_deeper();
    for (answer = 1; afterwards != ENDS;)
        if (afterwards == SLEEPS) pause();
    return nullptr;
}

static void await(void) {
    awaited = new_signal(1);
    pthread_create(&waiter, NULL, waiting_thread, (void *)option("deep", 0));
}

static void release(void) {
    CALL(hsa_signal_store_screlease, awaited, 0);
    pthread_join(waiter, NULL);
}

static int interrupt_waiter(void (*handler)(int)) {
    answer = 0;
    signal(SIGUSR1, handler);
    pthread_kill(waiter, SIGUSR1);
    while (!answer) usleep(1000);
    return answer;
}

static void trace_back(void) {
    void *first;
    // The first use loads a library, which a handler must not.
    backtrace(&first, 1);
    int found = interrupt_waiter([](int) {
        void *frames[64];
        int found = -1;
        Dl_info symbol;
        for (int frame = backtrace(frames, LENGTH(frames)); frame--;)
            if (dladdr(frames[frame], &symbol) && symbol.dli_saddr == waiting_thread) found = 1;
        answer = found;
    });
    result("whole", found == 1);
}

static void jump_out(void) {
    afterwards = option("then", SLEEPS);
    interrupt_waiter([](int) { siglongjmp(outside, 1); });
}

int main(int argc, char **argv) {
    static const struct step steps[] = {
        {"free_throws", free_throws}, {"free_nested", free_nested}, {"wrap", wrap_step},
        {"query", query},             {"allocate", allocate_here},  {"await", await},
        {"release", release},         {"backtrace", trace_back},    {"jump", jump_out},
        {"images", images},
    };
    start_runtime();
    run_steps(argc, argv, steps, LENGTH(steps));
}
