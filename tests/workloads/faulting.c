// Makes the GPU touch memory that is not mapped, in the ways that programs do.
#include "hsa_app.h"

static hsa_queue_t *queue;
static uint64_t scale, reduce, gemm;

// Starts a harmless kernel that never ends, on a queue of its own.
static void bystander(void) {
    struct work *work = new_work(WORK_FOREVER);
    work->arrive = host_alloc(8);
    dispatch(new_queue(0, 64), reduce, work, NO_SIGNAL);
    while (!__atomic_load_n(work->arrive, __ATOMIC_ACQUIRE)) usleep(100);
}

// Queues five kernels, of which the third touches `address`. The runtime then aborts.
static void fault_at(const void *address) {
    struct work *first = new_work(1000), *harmless = new_work(1000), *bad = new_work(1000);
    hsa_signal_t done = new_signal(0);
    first->flag = host_alloc(8);
    first->until = 1;
    bad->touch = address;
    dispatch(queue, scale, first, NO_SIGNAL);
    dispatch(queue, scale, harmless, NO_SIGNAL);
    dispatch(queue, gemm, bad, NO_SIGNAL);
    dispatch(queue, scale, harmless, NO_SIGNAL);
    dispatch(queue, scale, harmless, NO_SIGNAL);
    __atomic_store_n(first->flag, 1, __ATOMIC_RELEASE);
    drain(queue, done);
}

static void wild(void) { fault_at((void *)option("address", 0)); }

// Too large for the runtime to carve out of a block, or to keep once it is freed.
#define BUFFER_BYTES (6 << 20)
static char *buffer;

static void allocate(void) {
    buffer = vram_alloc(0, BUFFER_BYTES);
    result("address", (uint64_t)buffer);
    result("bytes", BUFFER_BYTES);
}

static void overrun(void) { fault_at(buffer + BUFFER_BYTES); }

static void use_after_free(void) {
    struct work *work = new_work(1000);
    hsa_signal_t done = new_signal(1);
    work->touch = buffer + 8192;
    CHECK(hsa_amd_memory_pool_free, buffer);
    dispatch(queue, gemm, work, done);
    wait_for(done);
}

int main(int argc, char **argv) {
    static const struct step steps[] = {
        {"bystander", bystander}, {"wild", wild}, {"allocate", allocate},
        {"overrun", overrun},     {"use_after_free", use_after_free},
    };
    start_runtime();
    hsa_executable_t executable = load_kernels(0, "basic");
    scale = find_kernel(executable, 0, "scale");
    reduce = find_kernel(executable, 0, "_Z6reduce4work");
    gemm = find_kernel(executable, 0, "_ZN4blas4gemmIfLi128EEEv4work");
    queue = new_queue(0, 64);
    run_steps(argc, argv, steps, LENGTH(steps));
}
