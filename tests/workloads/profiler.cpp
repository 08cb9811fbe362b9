// A tool for HSA_TOOLS_LIB that treats queues as rocprofiler-sdk does, of which no build can be had.
// PROFILER holds any of these words:
//   intercept  makes every queue an intercept queue, as the SDK of 2025 does
//   doorbell   keeps a write index of its own, and holds each kernel's signal, as that of 2026 does
//   late       wraps the doorbell only at SIGUSR2, and so in front of tools that came since
//   exports    changes signals through the exports, and so through such tools
//   longer     gives the AMD table the length that it has in early 2026
// SIGUSR1 starts the tracing of intercept queues. Each signal is answered by a line of JSON.
// flags: -shared -fPIC -std=c++17
// rocm: 6
#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "tables.h"

enum { QUEUE_CREATE = 7, ADD_WRITE_INDEX = 24, SIGNAL_STORE = 42 };
using Packet = hsa_kernel_dispatch_packet_t;
using Writer = void (*)(const void *, uint64_t);

static table *core, *amd, saved;
static std::atomic<bool> is_tracing;

static bool has(const char *word) { return strstr(getenv("PROFILER"), word); }

static bool is_dispatch(const Packet &packet) { return (packet.header & 0xff) == HSA_PACKET_TYPE_KERNEL_DISPATCH; }

static hsa_signal_t new_signal() {
    hsa_signal_t signal;
    hsa_amd_signal_create(1, 0, nullptr, HSA_AMD_SIGNAL_AMD_GPU_ONLY, &signal);
    return signal;
}

// While it traces, a kernel gets a signal of the tool's, and its own goes to a barrier behind it.
static void rewrite(const void *packets, uint64_t count, uint64_t, void *, Writer write) {
    if (!is_tracing) return write(packets, count);
    std::vector<Packet> rewritten;
    for (const Packet *packet = (const Packet *)packets; count--; packet++) {
        rewritten.push_back(*packet);
        if (!is_dispatch(*packet)) continue;
        rewritten.back().completion_signal = new_signal();
        Packet barrier = {HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER};
        barrier.completion_signal = packet->completion_signal;
        if (barrier.completion_signal.handle) rewritten.push_back(barrier);
    }
    write(rewritten.data(), rewritten.size());
}

static hsa_status_t create_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                                 void (*callback)(hsa_status_t, hsa_queue_t *, void *), void *data,
                                 uint32_t scratch, uint32_t lds, hsa_queue_t **queue) {
    if (hsa_status_t error = intercept_create_in(amd)(agent, size, type, callback, data, scratch, lds, queue))
        return error;
    hsa_amd_profiling_set_profiler_enabled(*queue, 1);
    auto add_interceptor = (hsa_status_t(*)(hsa_queue_t *, decltype(rewrite) *, void *))amd->slots[38];
    return add_interceptor(*queue, rewrite, nullptr);
}

struct Shadow {
    uint64_t reserved, published;
};

// Never destroyed, since the runtime rings doorbells until the process ends.
static auto &lock = *new std::recursive_mutex;
static auto &shadows = *new std::map<const void *, Shadow>;
static auto &held = *new std::deque<hsa_signal_t>;

static Shadow &shadow_of(const hsa_queue_t *queue) {
    uint64_t written = ((const amd_queue_t *)queue)->write_dispatch_id;
    return shadows.try_emplace(queue, Shadow{written, written}).first->second;
}

static void add(hsa_signal_t signal, hsa_signal_value_t amount) {
    enum { SIGNAL_ADD = 61 };
    static const bool uses_exports = has("exports");
    (uses_exports ? hsa_signal_add_relaxed : (decltype(&hsa_signal_add_relaxed))saved.slots[SIGNAL_ADD])(signal, amount);
}

static uint64_t reserve(const hsa_queue_t *queue, uint64_t count) {
    std::lock_guard guard(lock);
    return (shadow_of(queue).reserved += count) - count;
}

static void store(hsa_signal_t signal, hsa_signal_value_t value) {
    auto next = (decltype(&store))saved.slots[SIGNAL_STORE];
    auto *doorbell = (amd_signal_t *)signal.handle;
    if (doorbell->kind != AMD_SIGNAL_KIND_DOORBELL) return next(signal, value);
    auto *queue = (amd_queue_t *)doorbell->queue_ptr;
    std::lock_guard guard(lock);
    // ROCr reserves without the table on its own queues.
    if (!shadows.count(queue)) return next(signal, value);
    Shadow &shadow = shadow_of(&queue->hsa_queue);
    for (; shadow.published < shadow.reserved; shadow.published++) {
        Packet &packet = ((Packet *)queue->hsa_queue.base_address)[shadow.published % queue->hsa_queue.size];
        bool is_free = shadow.published < queue->read_dispatch_id + queue->hsa_queue.size;
        if (!is_free || (packet.header & 0xff) == HSA_PACKET_TYPE_INVALID) break;
        if (!is_dispatch(packet) || !packet.completion_signal.handle) continue;
        add(packet.completion_signal, 1);
        held.push_back(packet.completion_signal);
    }
    __atomic_store_n(&queue->write_dispatch_id, shadow.published, __ATOMIC_RELEASE);
    if (shadow.published) next(signal, shadow.published - 1);
}

// Lets go of each signal once its kernel has ended.
static void release_signals() {
    for (;; usleep(100)) {
        std::lock_guard guard(lock);
        for (; !held.empty() && ((amd_signal_t *)held.front().handle)->value < 2; held.pop_front())
            add(held.front(), -1);
    }
}

static void wrap_doorbell() {
    memcpy(&saved, core, core->bytes);
    core->slots[ADD_WRITE_INDEX] = (void *)reserve;
    core->slots[SIGNAL_STORE] = (void *)store;
}

static void on_signal(int number) {
    if (number == SIGUSR1) is_tracing = true;
    if (number == SIGUSR2) wrap_doorbell();
    if (write(1, "{}\n", 3) < 0) abort();
}

extern "C" bool OnLoad(table *root, uint64_t, uint64_t, const char *const *) {
    static table longer;
    if (has("longer")) lengthen(root, AMD, &longer, 82);
    core = (table *)root->slots[CORE], amd = (table *)root->slots[AMD];
    if (has("intercept")) core->slots[QUEUE_CREATE] = (void *)create_queue;
    if (has("doorbell") && !has("late")) wrap_doorbell();
    if (has("doorbell")) std::thread(release_signals).detach();
    struct sigaction action = {};
    action.sa_handler = on_signal, action.sa_flags = SA_RESTART;
    sigaction(SIGUSR1, &action, nullptr);
    sigaction(SIGUSR2, &action, nullptr);
    return true;
}
