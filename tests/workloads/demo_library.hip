// What python/finetune.py calls in `cargo xtask demo`.
// flags: -shared
#include "demo_jobs.hip"

namespace collective {
template <int Ranks> __global__ void ring_all_reduce(work work) { do_work(work); }
} // namespace collective

extern "C" {
void load_model(const char *step) {
    step_text = step;
    load();
}

void run_layers(int layers) { forward(layers); }

// Its peer never comes.
void all_reduce() {
    work work = work_for(0);
    work.flag = host_alloc<uint64_t>();
    work.until = 1;
    collective::ring_all_reduce<8><<<32, 256, 0, stream>>>(work);
}

void synchronize() { CHECK(hipStreamSynchronize(stream)); }
}
