// What every raw HSA workload needs. Calls made through CALL and CHECK are counted.
#pragma once
#include <fcntl.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <libgen.h>
#include <limits.h>
#include <sched.h>

#include "steps.h"
#include "work.h"

struct call_site {
    const char *function;
    uint64_t count;
    struct call_site *next;
};
static struct call_site *call_sites;

static inline void count_call(struct call_site *site) {
    if (__atomic_fetch_add(&site->count, 1, __ATOMIC_RELAXED) == 0)
        site->next = __atomic_exchange_n(&call_sites, site, __ATOMIC_ACQ_REL);
}

#define CALL(function, ...)                                                                        \
    ({                                                                                             \
        static struct call_site site = {#function, 0, NULL};                                       \
        count_call(&site);                                                                         \
        function(__VA_ARGS__);                                                                     \
    })

#define CHECK(function, ...)                                                                       \
    do {                                                                                           \
        hsa_status_t status = CALL(function, __VA_ARGS__);                                         \
        if (status != HSA_STATUS_SUCCESS) FAIL("%s failed with %#x", #function, status);           \
    } while (0)

// Adds `"calls": {function: count}` to the results. No other thread may be making a first call.
static inline void result_calls(void) {
    char *end = step_results + strlen(step_results);
    end += sprintf(end, ",\"calls\":{");
    for (struct call_site *site = call_sites; site; site = site->next) {
        uint64_t count = 0;
        struct call_site *last = site;
        for (struct call_site *other = call_sites; other; other = other->next)
            if (!strcmp(other->function, site->function)) count += other->count, last = other;
        if (last == site)
            end += sprintf(end, "%s\"%s\":%lu", end[-1] == '{' ? "" : ",", site->function, count);
    }
    strcpy(end, "}");
}

#define MAX_GPUS 16
static hsa_agent_t cpu, gpus[MAX_GPUS];
static int gpu_count;
static hsa_amd_memory_pool_t host_pool, vram_pools[MAX_GPUS];
static const hsa_signal_t NO_SIGNAL = {0};

// Takes the CPU's pool for kernel arguments, or a GPU's coarse-grained one.
static inline hsa_status_t take_pool(hsa_amd_memory_pool_t pool, void *out) {
    hsa_amd_segment_t segment;
    uint32_t flags;
    CHECK(hsa_amd_memory_pool_get_info, pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT, &segment);
    if (segment != HSA_AMD_SEGMENT_GLOBAL) return HSA_STATUS_SUCCESS;
    CHECK(hsa_amd_memory_pool_get_info, pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags);
    uint32_t wanted = out == &host_pool ? HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT
                                        : HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
    if (flags & wanted) *(hsa_amd_memory_pool_t *)out = pool;
    return HSA_STATUS_SUCCESS;
}

static inline hsa_status_t take_agent(hsa_agent_t agent, void *unused) {
    (void)unused;
    hsa_device_type_t type;
    CHECK(hsa_agent_get_info, agent, HSA_AGENT_INFO_DEVICE, &type);
    if (type == HSA_DEVICE_TYPE_CPU) {
        cpu = agent;
        CHECK(hsa_amd_agent_iterate_memory_pools, agent, take_pool, &host_pool);
    } else if (type == HSA_DEVICE_TYPE_GPU && gpu_count < MAX_GPUS) {
        CHECK(hsa_amd_agent_iterate_memory_pools, agent, take_pool, &vram_pools[gpu_count]);
        gpus[gpu_count++] = agent;
    }
    return HSA_STATUS_SUCCESS;
}

static inline void start_runtime(void) {
    CHECK(hsa_init);
    gpu_count = 0;
    CHECK(hsa_iterate_agents, take_agent, NULL);
    if (gpu_count == 0) FAIL("the runtime found no GPU");
}

// `gpu=` of the current step.
static inline int chosen_gpu(void) {
    int gpu = option("gpu", 0);
    if (gpu < 0 || gpu >= gpu_count) FAIL("there is no GPU %d", gpu);
    return gpu;
}

// Zeroed host memory that every GPU can reach.
static inline void *host_alloc(size_t bytes) {
    void *memory = NULL;
    CHECK(hsa_amd_memory_pool_allocate, host_pool, bytes, 0, &memory);
    CHECK(hsa_amd_agents_allow_access, gpu_count, gpus, NULL, memory);
    memset(memory, 0, bytes);
    return memory;
}

static inline void *vram_alloc(int gpu, size_t bytes) {
    void *memory = NULL;
    CHECK(hsa_amd_memory_pool_allocate, vram_pools[gpu], bytes, 0, &memory);
    return memory;
}

// Arguments for a kernel that runs for `ns`.
static inline struct work *new_work(uint64_t ns) {
    struct work *work = (struct work *)host_alloc(sizeof *work);
    *work = work_for(ns);
    return work;
}

// Loads what kernels/NAME.hip was built into: NAME.GFX.hsaco, beside the executable.
static inline hsa_executable_t load_kernels(int gpu, const char *name) {
    char self[PATH_MAX] = "", gfx[64], path[2 * PATH_MAX];
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0) FAIL("cannot find the executable");
    CHECK(hsa_agent_get_info, gpus[gpu], HSA_AGENT_INFO_NAME, gfx);
    snprintf(path, sizeof path, "%s/%s.%s.hsaco", dirname(self), name, gfx);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) FAIL("cannot open %s", path);
    hsa_code_object_reader_t reader;
    hsa_executable_t executable;
    CHECK(hsa_code_object_reader_create_from_file, file, &reader);
    CHECK(hsa_executable_create_alt, HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT,
          NULL, &executable);
    CHECK(hsa_executable_load_agent_code_object, executable, gpus[gpu], reader, NULL, NULL);
    CHECK(hsa_executable_freeze, executable, NULL);
    // The reader has to outlive the executable, and so is kept.
    return executable;
}

// The kernel object of `symbol`, which is given without `.kd`.
static inline uint64_t find_kernel(hsa_executable_t executable, int gpu, const char *symbol) {
    char *descriptor;
    hsa_executable_symbol_t found;
    uint64_t object;
    if (asprintf(&descriptor, "%s.kd", symbol) < 0) FAIL("out of memory");
    CHECK(hsa_executable_get_symbol_by_name, executable, descriptor, &gpus[gpu], &found);
    CHECK(hsa_executable_symbol_get_info, found, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &object);
    free(descriptor);
    return object;
}

static inline hsa_queue_t *new_queue(int gpu, uint32_t slots) {
    hsa_queue_t *queue;
    CHECK(hsa_queue_create, gpus[gpu], slots, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue);
    return queue;
}

static inline hsa_signal_t new_signal(hsa_signal_value_t value) {
    hsa_signal_t signal;
    CHECK(hsa_signal_create, value, 0, NULL, &signal);
    return signal;
}

// Waits until the signal is below one.
static inline void wait_for(hsa_signal_t signal) {
    while (CALL(hsa_signal_wait_scacquire, signal, HSA_SIGNAL_CONDITION_LT, 1, UINT64_MAX,
                HSA_WAIT_STATE_BLOCKED) >= 1) {}
}

#define BARRIER_BIT (1 << HSA_PACKET_HEADER_BARRIER)
#define SYSTEM_FENCES                                                                              \
    (HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |                           \
     HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE)

// One workgroup of 64, with the barrier bit.
static inline hsa_kernel_dispatch_packet_t dispatch_packet(uint64_t kernel, struct work *work,
                                                           hsa_signal_t signal) {
    hsa_kernel_dispatch_packet_t packet;
    memset(&packet, 0, sizeof packet);
    packet.header = HSA_PACKET_TYPE_KERNEL_DISPATCH | BARRIER_BIT | SYSTEM_FENCES;
    packet.setup = 1;
    packet.workgroup_size_x = packet.grid_size_x = 64;
    packet.workgroup_size_y = packet.workgroup_size_z = packet.grid_size_y = packet.grid_size_z = 1;
    packet.kernel_object = kernel;
    packet.kernarg_address = work;
    packet.completion_signal = signal;
    return packet;
}

static inline hsa_barrier_and_packet_t barrier_packet(hsa_signal_t after, hsa_signal_t signal) {
    hsa_barrier_and_packet_t packet;
    memset(&packet, 0, sizeof packet);
    packet.header = HSA_PACKET_TYPE_BARRIER_AND | BARRIER_BIT | SYSTEM_FENCES;
    packet.dep_signal[0] = after;
    packet.completion_signal = signal;
    return packet;
}

// Reserves `count` slots, waits until they are free, and returns the first index.
static inline uint64_t reserve(hsa_queue_t *queue, uint64_t count) {
    uint64_t first = CALL(hsa_queue_add_write_index_screlease, queue, count);
    while (first + count > CALL(hsa_queue_load_read_index_scacquire, queue) + queue->size)
        usleep(20);
    return first;
}

// Writes any packet's body, and then its header.
static inline void publish(hsa_queue_t *queue, uint64_t index, const void *packet) {
    uint32_t *slot = (uint32_t *)queue->base_address + 16 * (index % queue->size), header;
    memcpy(&header, packet, 4);
    memcpy(slot + 1, (const char *)packet + 4, 60);
    __atomic_store_n(slot, header, __ATOMIC_RELEASE);
}

static inline void ring(hsa_queue_t *queue, uint64_t index) {
    CALL(hsa_signal_store_screlease, queue->doorbell_signal, index);
}

// Reserves, publishes and rings one packet, and returns its index.
static inline uint64_t submit(hsa_queue_t *queue, const void *packet) {
    uint64_t index = reserve(queue, 1);
    publish(queue, index, packet);
    ring(queue, index);
    return index;
}

static inline uint64_t dispatch(hsa_queue_t *queue, uint64_t kernel, struct work *work,
                                hsa_signal_t signal) {
    hsa_kernel_dispatch_packet_t packet = dispatch_packet(kernel, work, signal);
    return submit(queue, &packet);
}

// Waits for everything in the queue, by a barrier with `signal`.
static inline void drain(hsa_queue_t *queue, hsa_signal_t signal) {
    hsa_barrier_and_packet_t packet = barrier_packet(NO_SIGNAL, signal);
    CALL(hsa_signal_store_relaxed, signal, 1);
    submit(queue, &packet);
    wait_for(signal);
}
