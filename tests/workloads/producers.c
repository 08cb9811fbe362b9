// Every unusual but legal way to use queues, signals and code objects.
// kernels: basic successor long_names
#include <hsa/amd_hsa_signal.h>
#include <sys/mman.h>

#include "fiber.h"
#include "hsa_app.h"
#include "tables.h"

static hsa_executable_t executable;
static hsa_queue_t *queue;
static hsa_signal_t done;
static uint64_t kernel, *sum, expected_sum;
static struct work *work;
static bool is_signalled;

static void set_up(void) {
    start_runtime();
    executable = load_kernels(0, "basic");
    kernel = find_kernel(executable, 0, "scale");
    queue = new_queue(0, 64);
    done = new_signal(0);
    work = new_work(2000);
    work->sum = sum = host_alloc(8);
    work->value = 1;
    expected_sum = 0;
}

static hsa_kernel_dispatch_packet_t next_packet(hsa_signal_t signal) {
    expected_sum = next_sum(expected_sum, 1);
    return dispatch_packet(kernel, work, signal);
}

static void launch(hsa_signal_t signal) {
    hsa_kernel_dispatch_packet_t packet = next_packet(signal);
    submit(queue, &packet);
}

static void check(void) {
    drain(queue, done);
    if (*sum != expected_sum) FAIL("a kernel ran twice or not at all");
}

#define REPEAT for (struct loop loop = loop_of(option("n", 100)); next(&loop);)

static void plain(void) {
    REPEAT launch(NO_SIGNAL);
    check();
}

// Signals.

static volatile int64_t *value_of(hsa_signal_t signal) { return &((amd_signal_t *)signal.handle)->value; }

static void poll_until_done(hsa_signal_t signal) {
    while (*value_of(signal) > 0) usleep(20);
}

static void counting_signal(void) {
    hsa_signal_store_relaxed(done, option("n", 100));
    REPEAT launch(done);
    wait_for(done);
}

// No call tells of the reset, or of the end.
static void pointer_reset(void) {
    REPEAT {
        *value_of(done) = 1;
        launch(done);
        poll_until_done(done);
    }
}

static void fleeting_signals(void) {
    REPEAT {
        hsa_signal_t signal;
        CHECK(hsa_amd_signal_create, 1, 0, NULL, option("ipc", 0) ? HSA_AMD_SIGNAL_IPC : 0, &signal);
        launch(signal);
        poll_until_done(signal);
        CHECK(hsa_signal_destroy, signal);
    }
}

// Hand-made, in memory that the CPU may not touch.
static void unreadable_signal(void) {
    amd_signal_t *made = host_alloc(sizeof *made);
    void *on_gpu = vram_alloc(0, 4096);
    made->kind = AMD_SIGNAL_KIND_USER;
    made->value = 1;
    CHECK(hsa_memory_copy, on_gpu, made, sizeof *made);
    if (mprotect(on_gpu, 4096, PROT_NONE)) FAIL("cannot protect the signal");
    launch((hsa_signal_t){(uint64_t)on_gpu});
    check();
}

// The application's own profiler, which starts and stops.
static void own_profiler(void) {
    REPEAT {
        hsa_amd_profiling_dispatch_time_t time;
        CHECK(hsa_amd_profiling_set_profiler_enabled, queue, 1);
        hsa_signal_store_relaxed(done, 1);
        launch(done);
        wait_for(done);
        CHECK(hsa_amd_profiling_get_dispatch_time, gpus[0], done, &time);
        if (time.end - time.start < work->ns - 100) FAIL("the application's own times are wrong");
        CHECK(hsa_amd_profiling_set_profiler_enabled, queue, 0);
        CHECK(hsa_amd_queue_set_priority, queue, HSA_AMD_QUEUE_PRIORITY_NORMAL);
        launch(NO_SIGNAL);
    }
    check();
}

// Producers.

// Writes all of each packet but its signal, having cleared the ring's once.
static void stale_field(void) {
    queue = new_queue(0, 64);
    hsa_kernel_dispatch_packet_t *slots = queue->base_address;
    for (uint32_t slot = 0; slot < queue->size; slot++) slots[slot].completion_signal = NO_SIGNAL;
    REPEAT {
        uint64_t index = reserve(queue, 1);
        hsa_kernel_dispatch_packet_t packet = next_packet(slots[index % queue->size].completion_signal);
        publish(queue, index, &packet);
        ring(queue, index);
    }
    check();
}

static void private_index(void) {
    uint64_t index = hsa_queue_load_write_index_relaxed(queue);
    REPEAT {
        while (index + 2 > hsa_queue_load_read_index_scacquire(queue) + queue->size) usleep(20);
        for (int i = 0; i < 2; i++) {
            hsa_kernel_dispatch_packet_t packet = next_packet(NO_SIGNAL);
            publish(queue, index++, &packet);
        }
        hsa_queue_store_write_index_screlease(queue, index);
        ring(queue, index - 1);
    }
    check();
}

static void direct_doorbell(void) {
    REPEAT {
        hsa_kernel_dispatch_packet_t packet = next_packet(NO_SIGNAL);
        uint64_t index = reserve(queue, 1);
        publish(queue, index, &packet);
        *((amd_signal_t *)queue->doorbell_signal.handle)->hardware_doorbell_ptr = index;
    }
    check();
}

// `reserve` and `ring` are the halves of one launch.
static uint64_t held;

static void reserve_step(void) { held = reserve(queue, 1); }

static void ring_step(void) {
    hsa_kernel_dispatch_packet_t packet = next_packet(NO_SIGNAL);
    publish(queue, held, &packet);
    ring(queue, held);
    check();
}

static void *run_laps(void *unused) {
    REPEAT launch(NO_SIGNAL);
    return unused;
}

// Rings for a packet only once another thread has been round the ring.
static void late_doorbell(void) {
    hsa_kernel_dispatch_packet_t packet = next_packet(NO_SIGNAL);
    uint64_t index = reserve(queue, 1);
    publish(queue, index, &packet);
    on_threads(1, run_laps);
    ring(queue, index);
    check();
}

// Packets.

static void vendor_packets(void) {
    // An indirect buffer of two words, which are a no-op.
    uint32_t *buffer = host_alloc(8);
    buffer[0] = 0xC0001000;
    uint64_t commands[8] = {HSA_PACKET_TYPE_VENDOR_SPECIFIC | 1 << 16 | 0xC0023F00ull << 32, (uint64_t)buffer, 2 | 10ull << 32};
    REPEAT {
        launch(NO_SIGNAL);
        submit(queue, commands);
    }
    check();
}

// A second queue waits for a kernel of the first.
static void dependency(void) {
    hsa_queue_t *second = new_queue(0, 64);
    hsa_signal_t edge = new_signal(1);
    hsa_barrier_and_packet_t barrier = barrier_packet(edge, done);
    hsa_signal_store_relaxed(done, 1);
    submit(second, &barrier);
    launch(edge);
    wait_for(done);
    result("signal", edge.handle);
    result("waiter", second->id);
    result("signaller", queue->id);
}

// The second kernel runs wholly inside the first, and the third outlasts it.
static void nested(void) {
    uint64_t *started = host_alloc(8), lengths[] = {3000000, 500000, 6000000};
    uint64_t index = reserve(queue, LENGTH(lengths));
    for (size_t i = 0; i < LENGTH(lengths); i++) {
        struct work *work = new_work(lengths[i]);
        work->arrive = work->flag = started;
        work->until = LENGTH(lengths);
        hsa_kernel_dispatch_packet_t packet = dispatch_packet(kernel, work, NO_SIGNAL);
        packet.header &= ~BARRIER_BIT;
        publish(queue, index + i, &packet);
    }
    ring(queue, index + LENGTH(lengths) - 1);
    check();
}

// Queues.

static hsa_queue_t *gpu_queues[MAX_GPUS];
static uint64_t gpu_kernels[MAX_GPUS];

static void open_all(void) {
    for (int gpu = 0; gpu < gpu_count; gpu++) {
        gpu_queues[gpu] = new_queue(gpu, 64);
        gpu_kernels[gpu] = find_kernel(load_kernels(gpu, "basic"), gpu, "scale");
    }
}

// A kernel on each GPU, which ends only when all have started.
static void collective(void) {
    struct work *work = new_work(100000);
    work->arrive = work->flag = host_alloc(8);
    work->until = gpu_count;
    for (int gpu = 0; gpu < gpu_count; gpu++) dispatch(gpu_queues[gpu], gpu_kernels[gpu], work, NO_SIGNAL);
    for (int gpu = 0; gpu < gpu_count; gpu++) drain(gpu_queues[gpu], done);
}

static void abandon_queue(void) {
    dispatch(queue, kernel, new_work(WORK_FOREVER), NO_SIGNAL);
    dispatch(queue, kernel, work, NO_SIGNAL);
    dispatch(queue, kernel, work, new_signal(1));
    CHECK(hsa_queue_destroy, queue);
    queue = new_queue(0, 64);
}

static void cu_mask(void) {
    uint32_t mask = option("set", 0);
    CHECK(hsa_amd_queue_cu_set_mask, queue, 32, &mask);
}

static void priority(void) { CHECK(hsa_amd_queue_set_priority, queue, option("set", 1)); }

static void intercept_queue(void) {
    const struct table *amd = *variable_of(hsa_amd_memory_pool_free);
    if (intercept_create_in(amd)(gpus[0], 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue))
        FAIL("no intercept queue");
}

// Each kernel has a signal, if `signals=1`.
static void launch_from_fiber(void) {
    static hsa_kernel_dispatch_packet_t packet;
    for (int turn = 0; turn < 600; turn++) {
        if (is_signalled) hsa_signal_store_relaxed(done, 1);
        packet = next_packet(is_signalled ? done : NO_SIGNAL);
        submit(queue, &packet);
        while (is_signalled && hsa_signal_load_scacquire(done) > 0) usleep(20);
    }
}

static void fiber(void) {
    is_signalled = option("signals", 0);
    on_fiber(launch_from_fiber);
    check();
}

// Launches kernels that release only to their own GPU, as HIP's do, and never waits for them.
static void unfenced(void) {
    REPEAT {
        hsa_kernel_dispatch_packet_t packet = next_packet(NO_SIGNAL);
        packet.header &= ~SYSTEM_FENCES;
        packet.header |= HSA_FENCE_SCOPE_AGENT << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
        submit(queue, &packet);
    }
}

// Code objects and the runtime.

// Loads two code objects in turn, until one has the address that the other had.
static void reload(void) {
    uint64_t before = 0;
    for (int turn = 0; turn < 50 && kernel != before; turn++) {
        launch(NO_SIGNAL);
        check();
        before = kernel;
        CHECK(hsa_executable_destroy, executable);
        executable = load_kernels(0, turn % 2 ? "basic" : "successor");
        kernel = find_kernel(executable, 0, turn % 2 ? "scale" : "shift");
    }
    launch(NO_SIGNAL);
    dispatch(queue, find_kernel(executable, 0, "_Z6reduce4work"), new_work(1000), NO_SIGNAL);
    check();
    result("same_address", kernel == before);
}

static hsa_status_t launch_symbol(hsa_executable_t executable, hsa_executable_symbol_t symbol, void *unused) {
    hsa_symbol_kind_t kind;
    CHECK(hsa_executable_symbol_get_info, symbol, HSA_EXECUTABLE_SYMBOL_INFO_TYPE, &kind);
    if (kind != HSA_SYMBOL_KIND_KERNEL) return HSA_STATUS_SUCCESS;
    CHECK(hsa_executable_symbol_get_info, symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &kernel);
    launch(NO_SIGNAL);
    return HSA_STATUS_SUCCESS;
}

static void long_names(void) {
    CHECK(hsa_executable_iterate_symbols, load_kernels(0, "long_names"), launch_symbol, NULL);
    check();
}

static void restart(void) {
    CHECK(hsa_shut_down);
    set_up();
}

// Overwrites the start of what the process shares with a tracer.
static void scribble(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], access[8];
    uint64_t *from;
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "hsatop-shared") && sscanf(line, "%p-%*p %s", &from, access) == 2 && access[1] == 'w')
            for (uint64_t *word = from + 64; word < from + (1 << 17); word++) *word = (uintptr_t)word * 0x9e3779b97f4a7c15;
    fclose(maps);
}

int main(int argc, char **argv) {
    static const struct step steps[] = {
        {"plain", plain},
        {"counting_signal", counting_signal},
        {"pointer_reset", pointer_reset},
        {"fleeting_signals", fleeting_signals},
        {"unreadable_signal", unreadable_signal},
        {"own_profiler", own_profiler},
        {"stale_field", stale_field},
        {"private_index", private_index},
        {"direct_doorbell", direct_doorbell},
        {"reserve", reserve_step},
        {"ring", ring_step},
        {"late_doorbell", late_doorbell},
        {"vendor_packets", vendor_packets},
        {"dependency", dependency},
        {"nested", nested},
        {"open_all", open_all},
        {"collective", collective},
        {"abandon_queue", abandon_queue},
        {"cu_mask", cu_mask},
        {"priority", priority},
        {"fiber", fiber},
        {"unfenced", unfenced},
        {"intercept_queue", intercept_queue},
        {"reload", reload},
        {"long_names", long_names},
        {"restart", restart},
        {"scribble", scribble},
    };
    set_up();
    run_steps(argc, argv, steps, LENGTH(steps));
}
