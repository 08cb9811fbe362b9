// Uses the runtime as releases after 7.2 do. Its extension tables are made longer, as theirs are,
// and the few new functions that are called are built on the runtime's own.
// rocm: 6
// flags: -ldl
#include <dlfcn.h>
#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>

#include "hsa_app.h"
#include "tables.h"

enum { QUEUE_CREATE = 7, COUNTED_QUEUE_ACQUIRE = 76, BATCH_COPY = 78, AMD_QUEUE_CREATE = 86, NEWEST_SLOTS = 93 };

static struct table *root, longer[ROOT_SLOTS];
static __typeof__(hsa_queue_create) *create_queue;
static hsa_queue_t *queue;
static hsa_signal_t done;
static uint64_t kernel;

static struct table *table(int which) { return root->slots[which]; }

// Unlike `hsa_queue_create`, it passes no slot of the core table.
static hsa_status_t amd_queue_create(hsa_agent_t agent, hsa_queue_t **made, uint32_t count) {
    return create_queue(agent, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, made);
}

// Hands out a copy of a queue's fields, and of the pointer to its object behind them.
static hsa_status_t counted_queue_acquire(hsa_agent_t agent, uint32_t type, uint32_t priority,
                                          void *callback, void *data, uint64_t flags,
                                          hsa_queue_t **copy) {
    hsa_queue_t *shared;
    hsa_status_t status = amd_queue_create(agent, &shared, 1);
    *copy = memcpy(aligned_alloc(64, 4096), shared, 4096);
    return status;
}

// Its arguments are not those of any release. It stamps a signal as a copy by a kernel does.
static hsa_status_t batch_copy(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f,
                               uint64_t on_stack) {
    if (a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * on_stack != 140) FAIL("an argument was changed");
    static hsa_queue_t *unseen;
    if (!unseen) {
        amd_queue_create(gpus[0], &unseen, 1);
        hsa_amd_profiling_set_profiler_enabled(unseen, 1);
    }
    uint64_t index = ((amd_queue_t *)unseen)->write_dispatch_id++;
    hsa_barrier_and_packet_t packet = barrier_packet(NO_SIGNAL, done);
    publish(unseen, index, &packet);
    *((amd_signal_t *)unseen->doorbell_signal.handle)->hardware_doorbell_ptr = index;
    return HSA_STATUS_SUCCESS;
}

// grow amd=120: the AMD table gets that many slots, and the others some more than any release has.
static void grow(void) {
    lengthen(root, AMD, &longer[AMD], option("amd", 120));
    lengthen(root, FINALIZER, &longer[FINALIZER], 16);
    lengthen(root, IMAGE, &longer[IMAGE], 32);
    lengthen(root, PC_SAMPLING, &longer[PC_SAMPLING], 16);
    // The runtime calls through this one where it is, so only its size can change.
    table(TOOLS)->bytes += 8 * 16;
    table(AMD)->slots[AMD_QUEUE_CREATE] = amd_queue_create;
    table(AMD)->slots[COUNTED_QUEUE_ACQUIRE] = counted_queue_acquire;
    table(AMD)->slots[BATCH_COPY] = batch_copy;
}

static uint64_t digest(int which, uint32_t from) {
    uint64_t digest = 0;
    for (uint32_t slot = from; slot < MOST_SLOTS; slot++) digest = digest * 31 + (uint64_t)longer[which].slots[slot];
    return digest;
}

// Digests of the longer tables: whole, and of the slots that no release has.
static void tables(void) {
    result("whole", digest(AMD, 0) + digest(FINALIZER, 0) + digest(IMAGE, 0) + digest(PC_SAMPLING, 0));
    result("unknown", digest(AMD, NEWEST_SLOTS) + digest(FINALIZER, 6) + digest(IMAGE, 14) + digest(PC_SAMPLING, 8));
}

// One call through each of the smaller tables.
static void extensions(void) {
    const int which[] = {FINALIZER, IMAGE, PC_SAMPLING};
    // `hsa_ext_program_destroy`, `hsa_ext_sampler_destroy` and `hsa_ven_amd_pcs_stop`, of nothing.
    const int slots[] = {1, 9, 5};
    for (size_t i = 0; i < LENGTH(which); i++) {
        hsa_status_t (*call)(uint64_t, uint64_t) = table(which[i])->slots[slots[i]];
        if (call(0, 0) == HSA_STATUS_SUCCESS) FAIL("a call with no handle succeeded");
    }
}

static void described_queue(void) {
    __typeof__(amd_queue_create) *create = table(AMD)->slots[AMD_QUEUE_CREATE];
    if (create(gpus[0], &queue, 1)) FAIL("no queue");
}

static void counted_queue(void) {
    __typeof__(counted_queue_acquire) *acquire = table(AMD)->slots[COUNTED_QUEUE_ACQUIRE];
    if (acquire(gpus[0], HSA_QUEUE_TYPE_MULTI, 1, NULL, NULL, 0, &queue)) FAIL("no queue");
}

static void load_hip(void) {
    if (!dlopen("libamdhip64.so.7", RTLD_LAZY)) FAIL("%s", dlerror());
}

// batches n=20 size=1 acquire=2 release=2: rings each batch once, as a graph does, and then counts
// those whose last packet has gained a signal. Fences are 1 for the agent and 2 for the system.
static void batches(void) {
    struct work *work = new_work(2000);
    hsa_kernel_dispatch_packet_t packet = dispatch_packet(kernel, work, NO_SIGNAL);
    packet.header &= ~SYSTEM_FENCES;
    packet.header |= option("acquire", 2) << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE;
    packet.header |= option("release", 2) << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
    uint64_t size = option("size", 1), changed = 0;
    for (struct loop loop = loop_of(option("n", 20)); next(&loop);) {
        uint64_t first = reserve(queue, size), last = first + size - 1;
        for (uint64_t index = first; index <= last; index++) publish(queue, index, &packet);
        ring(queue, last);
        volatile hsa_kernel_dispatch_packet_t *slots = queue->base_address;
        changed += slots[last % queue->size].completion_signal.handle != 0;
        drain(queue, done);
    }
    result("changed", changed);
}

// swapped n=20: reserves each slot by compare-and-swap, and waits for its kernel.
static void swapped(void) {
    hsa_kernel_dispatch_packet_t packet = dispatch_packet(kernel, new_work(2000), done);
    for (struct loop loop = loop_of(option("n", 20)); next(&loop);) {
        hsa_signal_store_relaxed(done, 1);
        uint64_t index = hsa_queue_load_write_index_relaxed(queue), found;
        while ((found = hsa_queue_cas_write_index_screlease(queue, index, index + 1)) != index) index = found;
        publish(queue, index, &packet);
        ring(queue, index);
        wait_for(done);
    }
    drain(queue, done);
}

// signalled n=20 hints=0: each kernel has a signal, with hints for the GPU in its low bits.
static void signalled(void) {
    struct work *work = new_work(2000);
    for (struct loop loop = loop_of(option("n", 20)); next(&loop);) {
        hsa_signal_store_relaxed(done, 1);
        dispatch(queue, kernel, work, (hsa_signal_t){done.handle | option("hints", 0)});
        wait_for(done);
    }
    result("signal", done.handle);
}

// batch_copies n=20: each kernel's signal is polled and reset through a pointer, and then given to
// a batch copy.
static void batch_copies(void) {
    volatile int64_t *value = &((amd_signal_t *)done.handle)->value;
    struct work *work = new_work(50000);
    for (struct loop loop = loop_of(option("n", 20)); next(&loop);) {
        *value = 1;
        dispatch(queue, kernel, work, done);
        while (*value > 0) usleep(20);
        *value = 1;
        ((__typeof__(batch_copy) *)table(AMD)->slots[BATCH_COPY])(1, 2, 3, 4, 5, 6, 7);
        wait_for(done);
    }
}

// Allocates, and copies to the GPU.
static void copy(void) {
    const size_t bytes = 1 << 20;
    void *from = host_alloc(bytes), *to = vram_alloc(0, bytes);
    hsa_signal_store_relaxed(done, 1);
    CHECK(hsa_amd_memory_async_copy, to, gpus[0], from, cpu, bytes, 0, NULL, done);
    wait_for(done);
}

static void hang(void) { dispatch(queue, kernel, new_work(WORK_FOREVER), NO_SIGNAL); }

int main(int argc, char **argv) {
    static const struct step steps[] = {
        {"grow", grow},
        {"tables", tables},
        {"extensions", extensions},
        {"described_queue", described_queue},
        {"counted_queue", counted_queue},
        {"load_hip", load_hip},
        {"batches", batches},
        {"swapped", swapped},
        {"signalled", signalled},
        {"copy", copy},
        {"batch_copies", batch_copies},
        {"hang", hang},
    };
    start_runtime();
    // The root table is just before the core table.
    root = (struct table *)((void **)*variable_of(hsa_system_get_info) - HEADER_WORDS - ROOT_SLOTS);
    if (slots_of(root) != ROOT_SLOTS) FAIL("the root table is not as expected");
    create_queue = table(CORE)->slots[QUEUE_CREATE];
    kernel = find_kernel(load_kernels(0, "basic"), 0, "scale");
    queue = new_queue(0, 64);
    done = new_signal(0);
    run_steps(argc, argv, steps, LENGTH(steps));
}
