// The HIP jobs of `cargo xtask demo`. After `load`, each step runs until the process ends.
#include "hip_app.h"

namespace model {
template <typename T, int HeadSize> __global__ void flash_attention(work work) { do_work(work); }
template <typename T, int M, int N> __global__ void gemm(work work) { do_work(work); }
template <typename T> __global__ void rms_norm(work work) { do_work(work); }
__global__ void silu_and_mul(work work) { do_work(work); }
__global__ void adam_update(work work) { do_work(work); }
__global__ void append_kv_cache(work work) { do_work(work); }
} // namespace model

constexpr size_t MIB = 1 << 20, GIB = 1 << 30;
static hipStream_t stream;

// Runs for about `us` microseconds.
static void launch(void (*kernel)(work), uint64_t us) {
    kernel<<<304, 256, 0, stream>>>(work_for(us * (900 + rand() % 200)));
}

static void load() {
    choose_gpu();
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    vram_alloc(option("gib", 1) * GIB);
    launch(model::silu_and_mul, 100);
    CHECK(hipStreamSynchronize(stream));
}

static void forward(int layers) {
    for (int layer = 0; layer < layers; layer++) {
        launch(model::rms_norm<_Float16>, 60);
        launch(model::gemm<_Float16, 256, 128>, 900);
        launch(model::flash_attention<_Float16, 128>, 1400);
        launch(model::gemm<_Float16, 128, 64>, 500);
        launch(model::silu_and_mul, 120);
    }
}

// Healthy: it keeps its GPU busy.
static void train() {
    char *batch = host_alloc<char>(8 * MIB);
    void *input = vram_alloc(8 * MIB);
    for (loop loop = loop_of(-1); next(&loop);) {
        CHECK(hipMemcpyAsync(input, batch, 8 * MIB, hipMemcpyHostToDevice, stream));
        forward(24);
        launch(model::adam_update, 4000);
        CHECK(hipStreamSynchronize(stream));
    }
}

// Not inlined, so that it shows as the caller of the leaked memory.
__attribute__((noinline)) void grow_kv_cache() {
    vram_alloc(4 * MIB);
    launch(model::append_kv_cache, 200);
}

// Frees each request's activations, but never its cache. It stops short of filling the GPU.
static void serve() {
    for (loop loop = loop_of(-1); next(&loop);) {
        void *activations = vram_alloc((8 + 2 * (rand() % 8)) * MIB);
        forward(20);
        if (loop.turn < 36000) grow_kv_cache();
        CHECK(hipStreamSynchronize(stream));
        CHECK(hipFree(activations));
    }
}

int main(int argc, char **argv) {
    static const step steps[] = {{"load", load}, {"train", train}, {"serve", serve}};
    run_steps(argc, argv, steps, LENGTH(steps));
}
