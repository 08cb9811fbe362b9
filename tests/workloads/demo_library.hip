// What python/finetune.py and python/demo call in `cargo xtask demo`.
// flags: -shared
#include "demo_jobs.hip"

namespace collective {
template <int Ranks> __global__ void ring_all_reduce(work work) { do_work(work); }
} // namespace collective

namespace model {
__global__ void embedding_lookup(work work) { do_work(work); }
} // namespace model

extern "C" {
void load_model(const char *step) {
    step_text = step;
    load();
}

void run_layers(int layers) { forward(layers); }

void attention(int us) { launch(model::flash_attention<_Float16, 128>, us); }
void linear(int us) { launch(model::gemm<_Float16, 256, 128>, us); }
void adam_step() { launch(model::adam_update, 4000); }
void allocate(int mib) { vram_alloc(mib * MIB); }

void embedding(int row, int rows) {
    constexpr size_t ROW_BYTES = 8192;
    static char *table = (char *)vram_alloc(rows * ROW_BYTES);
    work work = work_for(100000);
    work.touch = table + row * ROW_BYTES;
    model::embedding_lookup<<<304, 256, 0, stream>>>(work);
}

// Its peer never comes.
void all_reduce() {
    work work = work_for(0);
    work.flag = host_alloc<uint64_t>();
    work.until = 1;
    collective::ring_all_reduce<8><<<32, 256, 0, stream>>>(work);
}

void synchronize() { CHECK(hipStreamSynchronize(stream)); }
}
