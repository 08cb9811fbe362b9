// ROCr's API tables. Their headers do not build outside ROCr in every release, so slots are given
// by number.
#pragma once
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <stdint.h>
#include <string.h>

enum { HEADER_WORDS = 2, ROOT_SLOTS = 6, MOST_SLOTS = 160 };
enum { CORE, AMD, FINALIZER, IMAGE, TOOLS, PC_SAMPLING };

struct table {
    uint32_t major, bytes, step, reserved;
    void *slots[MOST_SLOTS];
};

static inline uint32_t slots_of(const struct table *table) { return table->bytes / 8 - HEADER_WORDS; }

// The variable that an export loads its table from: `mov VARIABLE(%rip), %rax`. A probe may have
// replaced the first byte.
static inline struct table **variable_of(const void *function) {
    const char *code = (const char *)memmem(function, 16, "\x8b\x05", 2);
    int32_t distance;
    memcpy(&distance, code + 2, sizeof distance);
    return (struct table **)(code + 6 + distance);
}

// Only tools are given this call.
static inline __typeof__(hsa_queue_create) *intercept_create_in(const struct table *amd) {
    return (__typeof__(hsa_queue_create) *)amd->slots[amd->major == 1 ? 35 : 37];
}

static inline hsa_status_t unsupported(void) { return HSA_STATUS_ERROR; }

// Replaces one of the root's tables by a copy in `longer` with this many slots.
static inline void lengthen(struct table *root, int which, struct table *longer, uint32_t slots) {
    const struct table *old = (const struct table *)root->slots[which];
    for (uint32_t slot = 0; slot < MOST_SLOTS; slot++) longer->slots[slot] = (void *)unsupported;
    // An extension that is not installed has no version.
    if (old->major) memcpy(longer, old, old->bytes);
    longer->major = old->major ?: 1;
    longer->bytes = 8 * (HEADER_WORDS + slots);
    root->slots[which] = longer;
    if (which == AMD) *variable_of((void *)hsa_amd_memory_pool_free) = longer;
}
