// Jobs that different things set the pace of. Each step runs until the next line of input.
#include "hip_app.h"

__global__ void embed(work work) { do_work(work); }
__global__ void attend(work work) { do_work(work); }
__global__ void project(work work) { do_work(work); }
__global__ void sample(work work) { do_work(work); }

constexpr size_t MIB = 1 << 20, GIB = 1 << 30;
static hipStream_t streams[2];

static hipStream_t use_gpu(int gpu) {
    CHECK(hipSetDevice(gpu));
    if (!streams[gpu]) {
        CHECK(hipSetDeviceFlags(hipDeviceScheduleBlockingSync));
        CHECK(hipStreamCreateWithFlags(&streams[gpu], hipStreamNonBlocking));
    }
    return streams[gpu];
}

// Two kernels for each layer, and one on either side of them. Each takes `us` microseconds.
static void forward(hipStream_t stream, int layers, uint64_t us) {
    work work = work_for(1000 * us);
    embed<<<1, 64, 0, stream>>>(work);
    for (int layer = 0; layer < layers; layer++) {
        attend<<<1, 64, 0, stream>>>(work);
        project<<<1, 64, 0, stream>>>(work);
    }
    sample<<<1, 64, 0, stream>>>(work);
}

// Each turn sleeps for `host_us`, as in a tokenizer, and then runs the model and waits for it.
static void infer() {
    hipStream_t stream = use_gpu(0);
    for (loop loop = loop_of(option("n", -1)); next(&loop);) {
        sleep_until(now_ns() + 1000 * option("host_us", 0));
        forward(stream, option("layers", 1), option("us", 20));
        CHECK(hipStreamSynchronize(stream));
    }
}

// 8 MiB go up and down around every four kernels.
static void shuttle() {
    hipStream_t stream = use_gpu(0);
    char *host = host_alloc<char>(8 * MIB);
    void *device = vram_alloc(8 * MIB);
    for (loop loop = loop_of(option("n", -1)); next(&loop);) {
        CHECK(hipMemcpyAsync(device, host, 8 * MIB, hipMemcpyHostToDevice, stream));
        forward(stream, 1, 20);
        CHECK(hipMemcpyAsync(host, device, 8 * MIB, hipMemcpyDeviceToHost, stream));
        CHECK(hipStreamSynchronize(stream));
    }
}

// A model that is split over two GPUs: 53 ms on one, 34 ms on the other, and 13 ms on the host.
static void split() {
    for (loop loop = loop_of(option("n", -1)); next(&loop);) {
        for (int gpu = 0; gpu < 2; gpu++) {
            forward(use_gpu(gpu), 4, gpu ? 3400 : 5300);
            CHECK(hipStreamSynchronize(streams[gpu]));
        }
        sleep_until(now_ns() + 13 * 1000 * 1000);
    }
}

// Takes `gib=` GiB, and aborts if there is no room, as a C++ program that checks nothing does.
static void take() {
    use_gpu(0);
    void *memory;
    if (hipMalloc(&memory, option("gib", 1) * GIB)) abort();
}

int main(int argc, char **argv) {
    static const step steps[] = {
        {"open", [] { use_gpu(0); }}, {"infer", infer},
        {"shuttle", shuttle}, {"split", split}, {"take", take}};
    run_steps(argc, argv, steps, LENGTH(steps));
}
