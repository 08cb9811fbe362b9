// The argument that steers a kernel. On a GPU, do_work() carries it out; the simulated driver,
// which runs no GPU code, does the same for any kernel whose first argument this is.
#pragma once
#include <stdint.h>

#define WORK_MAGIC 0x6b726f7720757067ull // "gpu work"
#define WORK_FOREVER UINT64_MAX

// Pointers may be null, and otherwise must be visible to the GPU.
struct work {
    uint64_t magic;
    uint64_t ns;      // Runs at least this long.
    uint64_t *sum;    // At the end: *sum = *sum * 31 + value.
    uint64_t value;
    uint64_t *arrive; // At the start: adds one.
    uint64_t *flag;   // Keeps running while *flag < until.
    uint64_t until;
    const void *touch; // At the start: reads a byte, and so faults if it is not mapped.
};

static inline struct work work_for(uint64_t ns) {
    struct work work = {WORK_MAGIC, ns, 0, 0, 0, 0, 0, 0};
    return work;
}

static inline uint64_t next_sum(uint64_t sum, uint64_t value) { return sum * 31 + value; }

#ifdef __HIP__
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))

__device__ inline uint64_t gpu_clock_ns() {
#if defined(__GFX11__) || defined(__GFX12__)
    return 10 * __builtin_amdgcn_s_sendmsg_rtnl(0x83);
#elif defined(__HIP_DEVICE_COMPILE__)
    return 10 * __builtin_amdgcn_s_memrealtime();
#else
    return 0;
#endif
}

__device__ inline void do_work(const work &work) {
    if (__builtin_amdgcn_workitem_id_x() != 0 || __builtin_amdgcn_workgroup_id_x() != 0) return;
    uint64_t start = gpu_clock_ns();
    if (work.touch) (void)*(const volatile char *)work.touch;
    if (work.arrive) __atomic_fetch_add(work.arrive, 1, __ATOMIC_SEQ_CST);
    while (work.flag && __atomic_load_n(work.flag, __ATOMIC_ACQUIRE) < work.until) {}
    while (gpu_clock_ns() - start < work.ns) {}
    if (work.sum) *work.sum = *work.sum * 31 + work.value;
}
#endif
