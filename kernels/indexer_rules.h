// What the back ends of indexer_ops.h must work out alike.
#ifndef BATON_KERNELS_INDEXER_RULES_H_
#define BATON_KERNELS_INDEXER_RULES_H_

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/fp8.h"
#include "kernels/indexer_ops.h"
#include "kernels/portable.h"

namespace baton::kernels {

// Where a token lies in an IndexCache. Later tokens of the page follow it.
struct IndexSlot {
  std::byte* key;
  float* scale;  // Meaningful for FP8 only.
};

BATON_PORTABLE IndexSlot IndexSlotIn(const IndexCache& cache, int32_t key_bytes,
                                     int32_t page, int32_t slot) {
  std::byte* keys =
      static_cast<std::byte*>(cache.data) + page * cache.page_stride_bytes;
  return {
      keys + int64_t{slot} * key_bytes,
      reinterpret_cast<float*>(keys + int64_t{cache.page_size} * key_bytes) +
          slot};
}

BATON_PORTABLE IndexSlot IndexSlotOf(const IndexCache& cache,
                                     const IndexerShape& shape,
                                     const SequenceTable& table, int32_t seat,
                                     int32_t position) {
  return IndexSlotIn(
      cache, static_cast<int32_t>(IndexVectorBytes(shape)),
      table.pages[seat * table.pages_stride + position / cache.page_size],
      position % cache.page_size);
}

// How many positions `row` chooses among, from batch.first_key on.
BATON_PORTABLE int32_t PositionsSeen(const Batch& batch, int32_t row) {
  if (batch.row_seats[row] < 0) return 0;
  const int32_t seen = batch.row_positions[row] + 1 - batch.first_key;
  return seen > 0 ? seen : 0;
}

// The length of the runs that the Hadamard matrix mixes.
constexpr int32_t HadamardRun(int32_t dim) { return dim & -dim; }

// What a vector is divided by before rounding. Never zero.
BATON_PORTABLE float IndexScale(float largest_magnitude) {
  return fmaxf(largest_magnitude, 0x1p-60f) / kFp8Max;
}

// The factor that goes into every head's weight.
BATON_PORTABLE float IndexWeightFactor(const IndexerShape& shape) {
  return 1 / sqrtf(static_cast<float>(shape.heads * shape.dim));
}

}  // namespace baton::kernels

#endif  // BATON_KERNELS_INDEXER_RULES_H_
