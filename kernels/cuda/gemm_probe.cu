// Fills and checks the probes that gemm.h describes. A block takes one row.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/portable.h"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = 256;

// Weights are [a | a] and inputs [b | -b]. Magnitudes span 2^-15 to 2, so that
// nearly every step of a sum has to round.
__global__ void FillProbeKernel(Rows x, Rows weights) {
  EnterKernel();
  const bool is_input = blockIdx.x < x.rows;
  const int row = is_input ? blockIdx.x : blockIdx.x - x.rows;
  BFloat16* values = RowOf(is_input ? x : weights, row);
  const uint64_t key =
      Mix64(is_input ? row % kProbePeriod : row + kProbePeriod);
  const int half = x.cols / 2;
  for (int col = threadIdx.x; col < half; col += kThreads) {
    const BFloat16 value = (Mix64(key + col + 1) & 0x87ff) | 0x3800;
    values[col] = value;
    values[half + col] = is_input ? value ^ 0x8000 : value;
  }
}

template <typename Bits>
__global__ void CompareProbeKernel(Rows out, Rows period, int32_t* differs) {
  EnterKernel();
  const Bits* actual = RowOf<Bits>(out, blockIdx.x);
  const Bits* expected = RowOf<Bits>(period, blockIdx.x % kProbePeriod);
  bool same = true;
#pragma unroll 8
  for (int col = threadIdx.x; col < out.cols; col += kThreads) {
    same &= actual[col] == expected[col];
  }
  if (!same) *differs = 1;
}

}  // namespace

cudaError_t LaunchFillProbe(const Queue& queue, Rows x, Rows weights) {
  return Launch<FillProbeKernel>(queue, {x.rows + weights.rows, kThreads}, x,
                                 weights);
}

cudaError_t LaunchCompareProbe(const Queue& queue, Rows out, Rows period,
                               int32_t* differs) {
  const Grid grid = {out.rows, kThreads};
  return out.dtype == DType::kFloat32 ? Launch<CompareProbeKernel<uint32_t>>(
                                            queue, grid, out, period, differs)
                                      : Launch<CompareProbeKernel<uint16_t>>(
                                            queue, grid, out, period, differs);
}

}  // namespace baton::kernels::cuda
