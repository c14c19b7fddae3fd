// Turning an item's sums into outputs. A warp has 16 lines of the panel, from
// `first_line` on, and holds their sums as a row of WarpMma results.
#ifndef BATON_KERNELS_CUDA_QUANTIZED_ITEM_RESULTS_CUH_
#define BATON_KERNELS_CUDA_QUANTIZED_ITEM_RESULTS_CUH_

#include <cstdint>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/experts/pipeline.cuh"
#include "kernels/cuda/quantized/inputs.cuh"
#include "kernels/cuda/quantized/steps.cuh"

namespace baton::kernels::cuda {

__device__ inline LineFactors LoadFactors(const QuantizedProduct& product,
                                          const Item& item, int first_line) {
  LineFactors factors;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int line = first_line + threadIdx.x % kWarpSize / 4 + 8 * half;
    const int col = item.panel * kPanelLines + line;
    factors.scales[half] =
        product.weights.RowScales(item.expert, item.panel)[line];
    if (product.bias != nullptr && col < product.out.cols) {
      factors.biases[half] = product.bias[col];
    }
  }
  return factors;
}

// Each of these stores one WarpMma result, of the 8 rows from `first_row` on
// and before `end_row`. `line` is the warp's first, counted through all panels.
struct Place {
  int first_row;
  int end_row;
  int line;
};

__device__ inline void StoreGated(const QuantizedProduct& product,
                                  const Place& place,
                                  const float (&values)[4]) {
  const int lane = threadIdx.x % kWarpSize;
  const uint32_t pair = Transposed(
      PackPair(Gate(product.gating, Rounded(values[0]), Rounded(values[2])),
               Gate(product.gating, Rounded(values[1]), Rounded(values[3]))));
  const int row = place.first_row + lane / 4;
  const int col = place.line / 2 + lane % 4 * 2;
  if (row >= place.end_row || col >= product.out.cols) return;
  if (product.gated.data != nullptr) {
    WordInSlot(product.gated, row, col / kChunk, lane % 4) = pair;
  } else {
    *reinterpret_cast<uint32_t*>(RowOf(product.out, row) + col) = pair;
  }
}

// Neighbouring lanes swap a pair, which leaves each four columns in a row.
__device__ inline void StoreChunked(const Rows& out, const Place& place,
                                    const float (&values)[4]) {
  const int lane = threadIdx.x % kWarpSize;
  const bool odd = lane % 2 != 0;
  const uint32_t low = Transposed(PackPair(values[0], values[1]));
  const uint32_t high = Transposed(PackPair(values[2], values[3]));
  const uint32_t other = __shfl_xor_sync(kWholeWarp, odd ? low : high, 1);
  const int row = place.first_row + lane / 4;
  const int col = place.line + lane % 2 * 8 + lane % 4 / 2 * 4;
  if (row < place.end_row && col < out.cols) {
    *reinterpret_cast<uint2*>(RowOf(out, row) + col) =
        odd ? uint2{other, high} : uint2{low, other};
  }
}

__device__ inline void StoreSingly(const Rows& out, const Place& place,
                                   const float (&values)[4]) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = place.first_row + lane % 4 * 2 + i % 2;
    const int col = place.line + lane / 4 + i / 2 * 8;
    if (row < place.end_row && col < out.cols) {
      StoreElement(out, row, col, values[i]);
    }
  }
}

// `chunked` is IsChunked(product.out).
template <int kSlots>
__device__ __forceinline__ void StoreItem(const QuantizedProduct& product,
                                          bool chunked, const Item& item,
                                          int first_line,
                                          const LineFactors& factors,
                                          const float* sums) {
  const auto store_with = [&](const auto& store) {
#pragma unroll
    for (int slot = 0; slot < kSlots; slot += 8) {
      if (slot >= item.slots) break;
      const float* four = &sums[slot / 2];
      const float values[] = {
          factors.Finish(four[0], 0), factors.Finish(four[1], 0),
          factors.Finish(four[2], 1), factors.Finish(four[3], 1)};
      store(Place{item.first_slot + slot, item.first_slot + item.slots,
                  item.panel * kPanelLines + first_line},
            values);
    }
  };
  using Values = const float(&)[4];
  if (product.weights.gated) {
    store_with([&](Place at, Values four) { StoreGated(product, at, four); });
  } else if (chunked) {
    store_with(
        [&](Place at, Values four) { StoreChunked(product.out, at, four); });
  } else {
    store_with(
        [&](Place at, Values four) { StoreSingly(product.out, at, four); });
  }
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_QUANTIZED_ITEM_RESULTS_CUH_
