// What GemmKernel does to its sums, for sums that the library computed. A
// thread takes one chunk.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/launch.cuh"

namespace baton::kernels::cuda {
namespace {

struct Place {
  int row;
  int col;
};

__device__ Place PlaceIn(const Rows& out) {
  const auto thread = static_cast<unsigned>(GlobalThread());
  const unsigned chunks = out.cols / kChunk;
  return {static_cast<int>(thread / chunks),
          static_cast<int>(thread % chunks) * kChunk};
}

Grid GridFor(const Rows& out) {
  return ThreadForEach(int64_t{out.rows} * (out.cols / kChunk));
}

__global__ void GateKernel(Rows gate_and_up, Gating gating, Rows out) {
  EnterKernel();
  const auto [row, col] = PlaceIn(out);
  if (row >= out.rows) return;
  Floats values = LoadChunk(RowOf(gate_and_up, row) + col);
  const Floats up = LoadChunk(RowOf(gate_and_up, row) + out.cols + col);
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    values.at[i] = Gate(gating, values.at[i], up.at[i]);
  }
  StoreChunk(RowOf(out, row) + col, values);
}

__global__ void AddBiasKernel(Rows sums, const float* bias, Rows out) {
  EnterKernel();
  const auto [row, col] = PlaceIn(out);
  if (row >= out.rows) return;
  Floats values = LoadChunk(RowOf<float>(sums, row) + col);
  const Floats added = LoadChunk(bias + col);
#pragma unroll
  for (int i = 0; i < kChunk; ++i) values.at[i] += added.at[i];
  StoreChunk(RowOf(out, row) + col, values);
}

}  // namespace

cudaError_t LaunchGate(const Queue& queue, Rows gate_and_up,
                       const Gating& gating, Rows out) {
  return Launch<GateKernel>(queue, GridFor(out), gate_and_up, gating, out);
}

cudaError_t LaunchAddBias(const Queue& queue, Rows sums, const float* bias,
                          Rows out) {
  return Launch<AddBiasKernel>(queue, GridFor(out), sums, bias, out);
}

}  // namespace baton::kernels::cuda
