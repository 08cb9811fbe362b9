// The slots of the runtime's API table, found from its exports as hsatop finds them.
#pragma once
#include <dlfcn.h>

#include "hsa_app.h"

// An export is `mov rax, [rip + table]` and `jmp [rax + slot]`, perhaps after `endbr64`.
// Its first byte may be a breakpoint.
static inline void **slot_of(const char *name) {
    const uint8_t *code = (const uint8_t *)dlsym(RTLD_DEFAULT, name);
    if (!memcmp(code + 1, "\x0f\x1e\xfa", 3)) code += 4;
    if (memcmp(code + 1, "\x8b\x05", 2) || code[7] != 0xff) FAIL("%s is not as expected", name);
    int32_t table, slot = (int8_t)code[9];
    memcpy(&table, code + 3, 4);
    if (code[8] == 0xa0) memcpy(&slot, code + 9, 4);
    return (void **)(*(char *const *)(code + 7 + table) + slot);
}
