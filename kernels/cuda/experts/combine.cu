// Adds up each row's results, in the order of its routes. A thread takes one
// chunk.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace baton::kernels::cuda {
namespace {

// Routes whose loads are in flight together.
constexpr int kTogether = 8;

__global__ void CombineKernel(MixArgs args, int top_k,
                              const int32_t* slot_of_pair, Rows results) {
  EnterKernel();
  const auto thread = static_cast<unsigned>(GlobalThread());
  const unsigned chunks = results.cols / kChunk;
  const int row = thread / chunks;
  const int col = thread % chunks * kChunk;
  if (row >= args.x.rows) return;

  Floats sums = {};
  const auto add = [&](const Floats& terms, float weight) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      sums.at[i] = fmaf(weight, terms.at[i], sums.at[i]);
    }
  };
  const int end = (row + 1) * top_k;
  for (int first = row * top_k; first < end; first += kTogether) {
    int slots[kTogether];
    float weights[kTogether];
    uint4 bits[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int pair = min(first + i, end - 1);
      slots[i] = slot_of_pair[pair];
      weights[i] = args.routes.weights[pair];
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      bits[i] = *reinterpret_cast<const uint4*>(
          RowOf(results, max(slots[i], 0)) + col);
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (first + i >= end || slots[i] < 0) continue;
      add(LoadChunk(reinterpret_cast<const BFloat16*>(&bits[i])), weights[i]);
    }
  }
  if (args.shared.data != nullptr) {
    add(LoadChunk(RowOf(args.shared, row) + col), 1);
  }
  if (args.out.dtype == DType::kFloat32) {
    auto* to = reinterpret_cast<float4*>(RowOf<float>(args.out, row) + col);
    to[0] = {sums.at[0], sums.at[1], sums.at[2], sums.at[3]};
    to[1] = {sums.at[4], sums.at[5], sums.at[6], sums.at[7]};
  } else {
    StoreChunk(RowOf(args.out, row) + col, sums);
  }
}

}  // namespace

cudaError_t LaunchCombine(const Queue& queue, const MixArgs& args,
                          int32_t top_k, const int32_t* slot_of_pair,
                          Rows results) {
  return Launch<CombineKernel>(
      queue, ThreadForEach(int64_t{args.x.rows} * (results.cols / kChunk)),
      args, top_k, slot_of_pair, results);
}

}  // namespace baton::kernels::cuda
