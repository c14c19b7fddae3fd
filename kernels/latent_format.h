// What both back ends must agree on to write and read a latent cache.
#ifndef BATON_KERNELS_LATENT_FORMAT_H_
#define BATON_KERNELS_LATENT_FORMAT_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>

#include "kernels/latent_ops.h"
#include "kernels/portable.h"

namespace baton::kernels {

// The refusals that every device shares, as LatentOps::Unsupported.
std::string InvalidLatentShape(const LatentShape& shape,
                               Quantization quantization);

BATON_PORTABLE std::byte* LatentTokenAt(const LatentCache& cache,
                                        const SequenceTable& table,
                                        int32_t seat, int32_t position) {
  const int32_t page =
      table.pages[seat * table.pages_stride + position / cache.page_size];
  return static_cast<std::byte*>(cache.data) + page * cache.page_stride_bytes +
         int64_t{position % cache.page_size} *
             LatentBytesPerToken(cache.rank, cache.rope_dim, cache.dtype,
                                 cache.quantization);
}

// Orders magnitudes as integers, with NaN above all.
BATON_PORTABLE uint32_t MagnitudeBits(float value) {
  return std::bit_cast<uint32_t>(value) & 0x7fffffff;
}

// The least power of two that brings a group's largest magnitude down to 448,
// or NaN if that is not finite. It stays within 2^-100 and 2^7, where a GPU can
// widen and scale in one multiplication, so values saturate at 57,344.
BATON_PORTABLE float LatentScale(uint32_t largest_bits) {
  if (largest_bits >= 0x7f800000) return std::bit_cast<float>(0x7fc00000U);
  const int exponent = static_cast<int>((largest_bits + 0x1fffff) >> 23) - 135;
  const int clamped = exponent < -100 ? -100 : exponent > 7 ? 7 : exponent;
  return std::bit_cast<float>((clamped + 127) << 23);
}

// The elements that turn together.
struct RopePair {
  int32_t first;
  int32_t second;
};

BATON_PORTABLE RopePair PairOf(const LatentRope& rope, int32_t rope_dim,
                               int32_t pair) {
  return rope.interleaved ? RopePair{2 * pair, 2 * pair + 1}
                          : RopePair{pair, pair + rope_dim / 2};
}

// The most keys that a row has among the first `length` positions.
BATON_PORTABLE int32_t MostLatentKeys(const LatentAttendArgs& args,
                                      const LatentCache& cache,
                                      int32_t length) {
  const int32_t own = cache.dealt.OwnSlots(length);
  return args.selection != nullptr && args.top_k < own ? args.top_k : own;
}

// A row's keys are numbered from 0 to this count.
BATON_PORTABLE int32_t CountLatentKeys(const Batch& batch,
                                       const LatentAttendArgs& args,
                                       const LatentCache& cache, int32_t row) {
  return args.own_counts != nullptr
             ? args.own_counts[row]
             : MostLatentKeys(args, cache, batch.row_positions[row] + 1);
}

// `batch` with its first_key as one of the cache's own slots.
inline Batch InOwnSlots(Batch batch, const LatentCache& cache) {
  batch.first_key = cache.dealt.OwnSlots(batch.first_key);
  return batch;
}

// The own slot of one of a row's keys. The row skips it if that is below the
// above's first_key, as padding is.
BATON_PORTABLE int32_t LatentKeyPosition(const LatentAttendArgs& args,
                                         int32_t row, int32_t key) {
  return args.selection == nullptr
             ? key
             : args.selection[row * args.selection_stride + key];
}

}  // namespace baton::kernels

#endif  // BATON_KERNELS_LATENT_FORMAT_H_
