// Situations that hsatop has to explain from outside: hangs, leaks, idleness and their healthy
// look-alikes.
// kernels: collective variant unrolled
// flags: -Wl,-z,dynamic-undefined-weak
#include <dlfcn.h>
#include <sys/mman.h>

#include "hsa_app.h"

#define MIB (1 << 20)

static hsa_queue_t *queues[8];
static hsa_executable_t executable;
static hsa_signal_t done;
static uint64_t scale, gemm;
static struct work *short_work;

static hsa_queue_t *queue(int number) {
    if (!queues[number]) queues[number] = new_queue(0, option("slots", 256));
    return queues[number];
}

static void load(const char *name) {
    executable = load_kernels(0, name);
    scale = find_kernel(executable, 0, strcmp(name, "basic") ? "all_reduce" : "scale");
}

static void open_step(void) {
    for (int number = 0; number < option("queues", 1); number++) queue(number);
    result("first_queue", queues[0]->id);
}

static void destroy(void) {
    CHECK(hsa_queue_destroy, queues[0]);
    queues[0] = NULL;
}

static void run_one(void) {
    CALL(hsa_signal_store_relaxed, done, 1);
    dispatch(queue(0), scale, short_work, done);
    wait_for(done);
}

static void run(void) {
    *short_work = work_for(option("ns", 2000));
    for (struct loop loop = loop_of(option("n", 1)); next(&loop);) run_one();
}

// Writes the index and the doorbell itself, with no call to the runtime.
static void direct(void) {
    volatile uint64_t *words = (uint64_t *)queue(0), *write_index = words + 7, *read_index = words + 16;
    volatile uint64_t *doorbell = ((uint64_t **)queue(0)->doorbell_signal.handle)[1];
    *short_work = work_for(option("ns", 2000));
    for (struct loop loop = loop_of(option("n", 100)); next(&loop);) {
        uint64_t index = (*write_index)++;
        hsa_kernel_dispatch_packet_t packet = dispatch_packet(scale, short_work, NO_SIGNAL);
        publish(queue(0), index, &packet);
        *doorbell = index;
        while (*read_index <= index) usleep(100);
    }
}

static void start_endless_kernel(void) {
    struct work *work = new_work(WORK_FOREVER);
    work->arrive = host_alloc(8);
    dispatch(queue(0), gemm, work, NO_SIGNAL);
    while (!__atomic_load_n(work->arrive, __ATOMIC_ACQUIRE)) usleep(100);
}

// Leaves a kernel running, and then makes the ring unreadable to process_vm_readv.
static void hide_ring(void) {
    start_endless_kernel();
    if (mprotect(queue(0)->base_address, 64 * queue(0)->size, PROT_NONE)) FAIL("mprotect failed");
}

// Leaves a kernel running, and wipes the header of its code object's loaded image.
static void hide_image(void) {
    uint32_t *page = (uint32_t *)(gemm & ~4095ull);
    while (memcmp(page, "\177ELF", 4)) page -= 1024;
    start_endless_kernel();
    *page = 0;
}

// Puts another code object in the place of the first, and leaves its kernel running.
static void collective(void) {
    if (executable.handle) CHECK(hsa_executable_destroy, executable);
    load("collective");
    dispatch(queue(0), scale, new_work(WORK_FOREVER), NO_SIGNAL);
}

// Queue 0 waits for a signal. With `behind=N`, queue 1 signals it after N kernels of `ns`, or
// with `ns=-1`, never. With `cycle=1`, queue 1 waits for queue 0 in turn.
static void barrier(void) {
    hsa_signal_t awaited = new_signal(1), passed = new_signal(1);
    hsa_barrier_and_packet_t packet = barrier_packet(awaited, passed);
    submit(queue(0), &packet);
    struct work *work = new_work(option("ns", 0));
    for (int left = option("behind", 0); left > 0; left--)
        dispatch(queue(1), gemm, work, left == 1 ? awaited : NO_SIGNAL);
    packet = barrier_packet(passed, awaited);
    if (option("cycle", 0)) submit(queue(1), &packet);
    result("signal", awaited.handle);
}

static void *wait_forever(void *hint) {
    hsa_signal_t never = new_signal(1);
    for (;;) hsa_signal_wait_scacquire(never, HSA_SIGNAL_CONDITION_LT, 1, UINT64_MAX, (intptr_t)hint);
}

static void *compute_forever(void *unused) {
    for (volatile uint64_t turns = 0;; turns++) {}
}

static void start_thread(const char *name, void *(*work)(void *), intptr_t argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, (void *)argument);
    pthread_setname_np(thread, name);
}

static void block(void) { start_thread("blocked", wait_forever, HSA_WAIT_STATE_BLOCKED); }
static void spin(void) { start_thread("spinner", wait_forever, HSA_WAIT_STATE_ACTIVE); }
static void compute(void) { start_thread("compute", compute_forever, 0); }

__attribute__((noinline)) void *keep_activation(void) {
    void *volatile memory = vram_alloc(0, MIB);
    return memory;
}

// Each turn runs a kernel and churns buffers of several sizes. The first `keep=` turns (-1: all)
// also keep 1 MiB; with `cache=N`, only the last N of those are kept.
static void train(void) {
    static void *churned[4], *cached[1024];
    int64_t keep = option("keep", 0), cache = option("cache", 0);
    for (struct loop loop = loop_of(option("n", -1)); next(&loop);) {
        void **slot = &churned[loop.turn % LENGTH(churned)];
        if (*slot) CHECK(hsa_amd_memory_pool_free, *slot);
        *slot = vram_alloc(0, (2 + loop.turn % 7) * MIB);
        slot = &cached[cache ? loop.turn % cache : 0];
        if (cache && *slot) CHECK(hsa_amd_memory_pool_free, *slot);
        if (keep < 0 || loop.turn < keep) *slot = keep_activation();
        run_one();
    }
}

static void allocate(void) { vram_alloc(0, option("mib", 1) * MIB); }

static void exhaust(void) {
    void *memory;
    for (int i = 0; i < 3; i++) result("status", hsa_amd_memory_pool_allocate(vram_pools[0], 1ull << 45, 0, &memory));
}

// Steps of 59 ms of kernels and a copy of 1 ms that depends on them, submitted some steps ahead.
static void pipeline(void) {
    size_t bytes = 10 * 1000 * 1000;
    void *from = vram_alloc(0, bytes), *to = host_alloc(bytes);
    struct work *work = new_work(1000 * 1000);
    hsa_signal_t computed[4], copied[4];
    for (size_t i = 0; i < LENGTH(copied); i++) computed[i] = new_signal(0), copied[i] = new_signal(0);
    for (struct loop loop = loop_of(option("n", -1)); next(&loop);) {
        size_t i = loop.turn % LENGTH(copied);
        wait_for(copied[i]);
        CALL(hsa_signal_store_relaxed, computed[i], 1);
        CALL(hsa_signal_store_relaxed, copied[i], 1);
        for (int left = 59; left > 0; left--) dispatch(queue(0), gemm, work, left == 1 ? computed[i] : NO_SIGNAL);
        CHECK(hsa_amd_memory_async_copy, to, cpu, from, gpus[0], bytes, 1, &computed[i], copied[i]);
    }
    for (size_t i = 0; i < LENGTH(copied); i++) wait_for(copied[i]);
}

// Uploads 8 MiB after a signal that never fires, and waits for that.
static void upload_forever(void) {
    hsa_signal_t never = new_signal(1), copied = new_signal(1);
    CHECK(hsa_amd_memory_async_copy, vram_alloc(0, 8 * MIB), gpus[0], host_alloc(8 * MIB), cpu, 8 * MIB, 1, &never, copied);
    hsa_signal_wait_scacquire(copied, HSA_SIGNAL_CONDITION_LT, 1, UINT64_MAX, HSA_WAIT_STATE_BLOCKED);
}

// Each turn copies. With `keep=1` it leaves two signals and 100 KB of the heap behind.
static void litter(void) {
    void *from = host_alloc(4096), *to = vram_alloc(0, 4096);
    for (struct loop loop = loop_of(option("n", -1)); next(&loop);) {
        hsa_signal_t ready = new_signal(0), copied = new_signal(1);
        void *volatile staging = memset(malloc(100 * 1000), 1, 100 * 1000);
        CHECK(hsa_amd_memory_async_copy, to, gpus[0], from, cpu, 4096, 1, &ready, copied);
        wait_for(copied);
        if (option("keep", 0)) continue;
        free(staging);
        CHECK(hsa_signal_destroy, ready);
        CHECK(hsa_signal_destroy, copied);
    }
}

// Runs three kernels that are all called `scale`: for 50 µs, 2 ms and 1 ms.
static void variants(void) {
    uint64_t kernels[] = {scale, find_kernel(load_kernels(0, "variant"), 0, "scale"),
                          find_kernel(load_kernels(0, "unrolled"), 0, "scale")};
    struct work *works[] = {new_work(50 * 1000), new_work(2000 * 1000), new_work(1000 * 1000)};
    for (struct loop loop = loop_of(option("n", -1)); next(&loop);) {
        CALL(hsa_signal_store_relaxed, done, 1);
        dispatch(queue(0), kernels[loop.turn % 3], works[loop.turn % 3], done);
        wait_for(done);
    }
}

// Maps `gib=` GiB and `pages=` small mappings between guard pages, and touches none of it.
static void sprawl(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    size_t pages = option("pages", 0);
    char *small = mmap(NULL, 8192 * pages + 4096, PROT_NONE, flags, -1, 0);
    for (size_t i = 0; i < pages; i++) mprotect(small + 8192 * i + 4096, 4096, PROT_READ | PROT_WRITE);
    if (mmap(NULL, option("gib", 1) << 30, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) FAIL("mmap failed");
}

static void second_runtime(void) {
    if (!dlopen(getenv("SECOND_RUNTIME"), RTLD_NOW | RTLD_LOCAL)) FAIL("%s", dlerror());
}

// ROCr 5 has none of these.
#pragma weak hsa_amd_vmem_address_reserve
#pragma weak hsa_amd_vmem_handle_create
#pragma weak hsa_amd_vmem_handle_release
#pragma weak hsa_amd_vmem_map
#pragma weak hsa_amd_vmem_unmap

static void *reserved;
static hsa_amd_vmem_alloc_handle_t handle;

static void vmem_map(void) {
    CHECK(hsa_amd_vmem_address_reserve, &reserved, 256 * MIB, 0, 0);
    CHECK(hsa_amd_vmem_handle_create, vram_pools[0], 64 * MIB, MEMORY_TYPE_NONE, 0, &handle);
    CHECK(hsa_amd_vmem_map, reserved, 64 * MIB, 0, handle, 0);
}

static void vmem_release(void) {
    CHECK(hsa_amd_vmem_unmap, reserved, 64 * MIB);
    CHECK(hsa_amd_vmem_handle_release, handle);
}

int main(int argc, char **argv) {
    static const struct step steps[] = {
        {"open", open_step},      {"destroy", destroy},       {"run", run},
        {"direct", direct},       {"hide_ring", hide_ring},   {"hide_image", hide_image},
        {"barrier", barrier},     {"collective", collective}, {"block", block},
        {"spin", spin},           {"compute", compute},       {"train", train},
        {"allocate", allocate},   {"exhaust", exhaust},       {"pipeline", pipeline},
        {"sprawl", sprawl},       {"vmem_map", vmem_map},     {"vmem_release", vmem_release},
        {"sleep", sleep_step},    {"second_runtime", second_runtime},
        {"litter", litter},       {"variants", variants},     {"upload_forever", upload_forever},
    };
    start_runtime();
    load("basic");
    gemm = find_kernel(executable, 0, "_ZN4blas4gemmIfLi128EEEv4work");
    done = new_signal(0);
    short_work = new_work(2000);
    run_steps(argc, argv, steps, LENGTH(steps));
}
