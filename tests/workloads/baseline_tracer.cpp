// The benchmark's baseline: a kernel tracer built the vendor's way, for HSA_TOOLS_LIB on ROCr 6.
// Every queue becomes an intercept queue, and every dispatch gets a signal of the tracer's.
//
// It is as lean as that way allows: signals are made once and reused, and a dispatch allocates
// nothing and looks up no name. As in rocprofiler, an asynchronous handler collects each
// dispatch. With BASELINE_POLL set, a thread polls for them instead, which costs a launch less.
// BASELINE_OUTPUT names the file for the records.
// flags: -shared -fPIC
// rocm: 6
#define AMD_INTERNAL_BUILD
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <hsa/hsa_api_trace.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

CoreApiTable core;
AmdExtTable amd;
FILE *output;
const bool polls = getenv("BASELINE_POLL");

struct Record {
    uint64_t kernel_object, index;
    hsa_amd_profiling_dispatch_time_t time;
};

struct Slot {
    hsa_agent_t agent;
    hsa_signal_t signal;
    Record record;
    std::atomic<bool> is_busy;
};

// The driver has 4096 events for signals that interrupt.
constexpr uint64_t SLOTS = 1024;

struct Queue {
    Slot slots[SLOTS];
    uint64_t used;
};

bool collect(hsa_signal_value_t, void *argument) {
    Slot &slot = *static_cast<Slot *>(argument);
    amd.hsa_amd_profiling_get_dispatch_time_fn(slot.agent, slot.signal, &slot.record.time);
    fwrite(&slot.record, sizeof slot.record, 1, output);
    core.hsa_signal_silent_store_relaxed_fn(slot.signal, 1);
    slot.is_busy.store(false, std::memory_order_release);
    return false;
}

void poll(Queue *queue) {
    for (uint64_t next = 0;; next++) {
        Slot &slot = queue->slots[next % SLOTS];
        while (core.hsa_signal_load_scacquire_fn(slot.signal) != 0) usleep(100);
        collect(0, &slot);
    }
}

void trace(Queue &queue, hsa_kernel_dispatch_packet_t packet, uint64_t index,
           hsa_amd_queue_intercept_packet_writer write) {
    Slot &slot = queue.slots[queue.used++ % SLOTS];
    while (slot.is_busy.load(std::memory_order_acquire)) usleep(100);
    slot.is_busy.store(true, std::memory_order_relaxed);
    slot.record = {packet.kernel_object, index, {}};
    if (!polls) amd.hsa_amd_signal_async_handler_fn(slot.signal, HSA_SIGNAL_CONDITION_LT, 1, collect, &slot);

    // A barrier behind the kernel takes over the application's signal.
    struct {
        hsa_kernel_dispatch_packet_t kernel;
        hsa_barrier_and_packet_t barrier;
    } packets = {packet, {}};
    packets.kernel.completion_signal = slot.signal;
    packets.barrier.header = (packet.header & ~0xff) | HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER;
    packets.barrier.completion_signal = packet.completion_signal;
    write(&packets, packet.completion_signal.handle ? 2 : 1);
}

void intercept(const void *packets, uint64_t count, uint64_t first_index, void *queue,
               hsa_amd_queue_intercept_packet_writer write) {
    for (uint64_t i = 0; i < count; i++) {
        auto *packet = static_cast<const hsa_kernel_dispatch_packet_t *>(packets) + i;
        if ((packet->header & 0xff) == HSA_PACKET_TYPE_KERNEL_DISPATCH)
            trace(*static_cast<Queue *>(queue), *packet, first_index + i, write);
        else
            write(packet, 1);
    }
}

hsa_status_t create_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                          void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data,
                          uint32_t private_bytes, uint32_t group_bytes, hsa_queue_t **created) {
    hsa_status_t status = amd.hsa_amd_queue_intercept_create_fn(agent, size, type, on_error, data,
                                                                private_bytes, group_bytes, created);
    if (status != HSA_STATUS_SUCCESS) return status;
    Queue *queue = new Queue();
    for (Slot &slot : queue->slots) {
        slot.agent = agent;
        status = amd.hsa_amd_signal_create_fn(1, 0, nullptr, polls ? HSA_AMD_SIGNAL_AMD_GPU_ONLY : 0, &slot.signal);
        if (status != HSA_STATUS_SUCCESS) return status;
    }
    if (polls) std::thread(poll, queue).detach();
    amd.hsa_amd_profiling_set_profiler_enabled_fn(*created, 1);
    return amd.hsa_amd_queue_intercept_register_fn(*created, intercept, queue);
}

} // namespace

extern "C" bool OnLoad(HsaApiTable *table, uint64_t, uint64_t, const char *const *) {
    const char *path = getenv("BASELINE_OUTPUT");
    if (!path || !(output = fopen(path, "wbe"))) return false;
    core = *table->core_;
    amd = *table->amd_ext_;
    table->core_->hsa_queue_create_fn = create_queue;
    return true;
}
