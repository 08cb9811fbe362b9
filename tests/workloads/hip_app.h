// The part of HIP's interface that workloads use, which is the same in HIP 5 and 6. It is
// declared here because the packages of the runtimes have no HIP headers.
#pragma once
#include <stddef.h>

#include "steps.h"
#include "work.h"

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

typedef int hipError_t;
typedef struct ihipStream_t *hipStream_t;
typedef struct ihipEvent_t *hipEvent_t;
typedef struct ihipGraph *hipGraph_t;
typedef struct hipGraphExec *hipGraphExec_t;
enum hipMemcpyKind { hipMemcpyHostToDevice = 1, hipMemcpyDeviceToHost, hipMemcpyDeviceToDevice };
enum { hipStreamNonBlocking = 1, hipDeviceScheduleBlockingSync = 4 };

extern "C" {
hipError_t __hipPushCallConfiguration(dim3 grid, dim3 block, size_t shared = 0, hipStream_t = 0);
hipError_t hipLaunchKernel(const void *, dim3 grid, dim3 block, void **, size_t, hipStream_t);
const char *hipGetErrorName(hipError_t);
hipError_t hipGetLastError();
hipError_t hipGetDeviceCount(int *);
hipError_t hipSetDevice(int);
hipError_t hipSetDeviceFlags(unsigned);
hipError_t hipDeviceSynchronize();
hipError_t hipMalloc(void **, size_t);
hipError_t hipFree(void *);
hipError_t hipHostMalloc(void **, size_t, unsigned flags = 0);
hipError_t hipHostFree(void *);
hipError_t hipHostRegister(void *, size_t, unsigned flags = 0);
hipError_t hipHostGetDevicePointer(void **, void *, unsigned flags = 0);
hipError_t hipMemcpy(void *, const void *, size_t, hipMemcpyKind);
hipError_t hipMemcpyAsync(void *, const void *, size_t, hipMemcpyKind, hipStream_t);
hipError_t hipMemset(void *, int, size_t);
hipError_t hipStreamCreate(hipStream_t *);
hipError_t hipStreamCreateWithFlags(hipStream_t *, unsigned);
hipError_t hipStreamDestroy(hipStream_t);
hipError_t hipStreamSynchronize(hipStream_t);
hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned flags = 0);
hipError_t hipEventCreate(hipEvent_t *);
hipError_t hipEventDestroy(hipEvent_t);
hipError_t hipEventRecord(hipEvent_t, hipStream_t);
hipError_t hipEventSynchronize(hipEvent_t);
hipError_t hipEventElapsedTime(float *ms, hipEvent_t, hipEvent_t);
hipError_t hipStreamBeginCapture(hipStream_t, int mode = 0);
hipError_t hipStreamEndCapture(hipStream_t, hipGraph_t *);
hipError_t hipGraphInstantiate(hipGraphExec_t *, hipGraph_t, void * = 0, char * = 0, size_t = 0);
hipError_t hipGraphLaunch(hipGraphExec_t, hipStream_t);
hipError_t hipGraphExecDestroy(hipGraphExec_t);
hipError_t hipGraphDestroy(hipGraph_t);
}

#define CHECK(call)                                                                                \
    do {                                                                                           \
        if (hipError_t error = (call)) FAIL("%s: %s", #call, hipGetErrorName(error));              \
    } while (0)

// Zeroed host memory that the GPUs can reach.
template <typename T> T *host_alloc(size_t count = 1) {
    void *memory;
    CHECK(hipHostMalloc(&memory, count * sizeof(T)));
    return (T *)memset(memory, 0, count * sizeof(T));
}

inline void *vram_alloc(size_t bytes) {
    void *memory;
    CHECK(hipMalloc(&memory, bytes));
    return memory;
}

// Makes `gpu=` of the current step this thread's device. Its waits sleep, where HIP's default is
// to spin, so that many workloads can share a few cores.
inline int choose_gpu() {
    int gpu = option("gpu", 0);
    CHECK(hipSetDevice(gpu));
    CHECK(hipSetDeviceFlags(hipDeviceScheduleBlockingSync));
    return gpu;
}
