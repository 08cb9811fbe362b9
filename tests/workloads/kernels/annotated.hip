// A kernel with line numbers, some of them of inlined code. It has no atomics, one of whose
// instructions tinygrad cannot read.
// device-flags: -g
#include "../work.h"

extern "C" __global__ void iterate(work work, float *values) {
    uint64_t start = gpu_clock_ns();
    float value = values[__builtin_amdgcn_workitem_id_x()];
    while (gpu_clock_ns() - start < work.ns) value = value * value + 1.0f;
    values[__builtin_amdgcn_workitem_id_x()] = value;
    bool is_first = __builtin_amdgcn_workitem_id_x() == 0 && __builtin_amdgcn_workgroup_id_x() == 0;
    if (is_first) *work.sum = *work.sum * 31 + work.value;
}
