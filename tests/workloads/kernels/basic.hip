// A kernel with a C name, one with a C++ name and a template.
#include "../work.h"

extern "C" __global__ void scale(work work) { do_work(work); }

__global__ void reduce(work work) { do_work(work); }

namespace blas {
template <typename T, int Tile> __global__ void gemm(work work) { do_work(work); }
template __global__ void gemm<float, 128>(work);
} // namespace blas
