// Allocates from every pool, and can make the runtime's objects look like another release's.
#include "hsa_app.h"

// The result for each pool is the address that it gave, under a name made of its flags.
static hsa_status_t allocate_from(hsa_amd_memory_pool_t pool, void *owner) {
    hsa_amd_segment_t segment;
    uint32_t flags;
    void *memory;
    CHECK(hsa_amd_memory_pool_get_info, pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT, &segment);
    if (segment != HSA_AMD_SEGMENT_GLOBAL) return HSA_STATUS_SUCCESS;
    CHECK(hsa_amd_memory_pool_get_info, pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags);
    CHECK(hsa_amd_memory_pool_allocate, pool, 1 << 20, 0, &memory);
    char name[64];
    snprintf(name, sizeof name, "%s %u", (const char *)owner, flags);
    result(name, (uint64_t)memory);
    return HSA_STATUS_SUCCESS;
}

static void allocate(void) {
    CHECK(hsa_amd_agent_iterate_memory_pools, cpu, allocate_from, "host");
    CHECK(hsa_amd_agent_iterate_memory_pools, gpus[chosen_gpu()], allocate_from, "device");
}

// Puts a set flag where the pool has the one for fine grain, which no allocation reads.
static void move_flags(void) {
    ((char *)vram_pools[chosen_gpu()].handle)[16] = 1;
    result("address", (uint64_t)vram_alloc(chosen_gpu(), 1 << 20));
}

// Moves the GPU's PCI ids one place down in its agent, which has no more use for them.
static void move_ids(void) {
    uint32_t *ids = (uint32_t *)gpus[chosen_gpu()].handle;
    while ((*ids & 0xffff) != 0x1002) ids++;
    memmove(ids + 1, ids, 2 * sizeof *ids);
    *ids = 0;
    result("address", (uint64_t)vram_alloc(chosen_gpu(), 1 << 20));
}

static void queue(void) { new_queue(chosen_gpu(), 256); }

static void copy_from_nowhere(void) {
    void *vram = vram_alloc(0, 4096);
    CHECK(hsa_amd_memory_async_copy, vram, gpus[0], NULL, cpu, 4096, 0, NULL, new_signal(1));
}

int main(int argc, char **argv) {
    static const struct step steps[] = {
        {"allocate", allocate}, {"move_flags", move_flags}, {"move_ids", move_ids},
        {"queue", queue},       {"copy_from_nowhere", copy_from_nowhere},
    };
    start_runtime();
    run_steps(argc, argv, steps, LENGTH(steps));
}
