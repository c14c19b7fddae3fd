// The ops of vision towers, which work on one image at a time. They follow the
// rules of ops.h. An op that takes `first` works on the patches from that one
// on, so that a large image can go through in slices.
#ifndef BATON_KERNELS_VISION_OPS_H_
#define BATON_KERNELS_VISION_OPS_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>

#include "kernels/batch.h"

namespace baton::kernels {

inline Rows Slice(const Rows& rows, int32_t first, int32_t count) {
  Rows slice = rows.First(count);
  slice.data = static_cast<std::byte*>(rows.data) +
               first * rows.stride * SizeOf(rows.dtype);
  return slice;
}

// An image in patches. They are numbered token by token, row by row, and so
// within each token, which is a square of `merge` patches a side.
struct PatchGrid {
  int32_t width = 0;
  int32_t height = 0;
  int32_t merge = 1;

  constexpr int32_t patches() const { return width * height; }
};

struct Pixels {
  const uint8_t* bytes = nullptr;  // Red, green and blue, row by row.
  // What the grid covers beyond these counts as zero bytes.
  int32_t width = 0;
  int32_t height = 0;
};

// A patch as a row of values: [channel][frame][y][x], or [y][x][channel].
struct PatchFormat {
  int32_t side = 0;
  int32_t frames = 1;  // Copies of the image. 1 if `channels_last`.
  bool channels_last = false;
  // A value is byte * scale + offset.
  float scale[3] = {};
  float offset[3] = {};

  constexpr int32_t values() const { return 3 * frames * side * side; }
};

// Learnt embeddings of positions, as rows of the tower's width.
struct PositionTable {
  const float* rows = nullptr;
  int32_t side = 0;
  // A square, row by row, which is resized bicubically to the grid. Otherwise
  // `side` rows for x, then as many for y, and a patch takes one of each.
  bool is_square = false;
};

// NaN passes.
struct Clip {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool operator==(const Clip&) const = default;
};

// A matrix product that is still to be finished: its value is clip(sums +
// bias). The op that reads it does so, which saves a pass.
struct Sums {
  Rows rows;
  const float* bias = nullptr;
  Clip clip;
};

struct Norm {
  enum class Kind : uint8_t { kNone, kRms, kLayer };
  Kind kind = Kind::kNone;
  const float* weight = nullptr;  // Either may be null.
  const float* bias = nullptr;
  float eps = 0;
};

enum class Gelu : uint8_t { kExact, kTanh };

// Rotary embedding in two dimensions. Element i of a head becomes
// v[i] * cos(a) + v[partner] * sin(a), where a = x * per_x + y * per_y.
struct Turn {
  int32_t partner = 0;
  float per_x = 0;
  float per_y = 0;
};

// The queries, keys and values of a whole image, in a layout of the device's.
struct PatchHeads {
  // A slice's first patch is a multiple of this.
  static constexpr int32_t kSliceStep = 8;

  void* data = nullptr;
  int32_t q_heads = 0;
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  PatchGrid grid;

  // Both leave room for whole tiles on any device.
  constexpr int32_t padded_patches() const {
    return (grid.patches() + 383) / 384 * 384;
  }
  constexpr int32_t padded_dim() const {
    if (head_dim <= 80) return head_dim <= 64 ? 64 : 80;
    return (head_dim + 127) / 128 * 128;
  }
  constexpr int32_t heads() const { return q_heads + 2 * kv_heads; }
  constexpr int64_t head_elements() const {
    return int64_t{padded_patches()} * padded_dim();
  }
};

struct StoreHeadsArgs {
  Rows qkv;                     // Sums: [queries | keys | values].
  const float* bias = nullptr;  // For all three.
  // For queries, keys and values in turn. Norms are of one head, and not
  // kLayer.
  Clip clips[3];
  Norm norms[3];
  const Turn* turns = nullptr;  // [head_dim], for queries and keys.
};

// value = (mean * scale - shift) * gain. The vectors are both null or neither.
struct Pooling {
  float scale = 1;
  const float* shift = nullptr;
  const float* gain = nullptr;
};

class VisionOps {
 public:
  virtual ~VisionOps() = default;

  // Why it cannot run a tower of this width and head size; or empty.
  virtual std::string Unsupported(int32_t width, int32_t head_dim) const = 0;

  // Columns of `out` past the format's values are zeros.
  virtual void CutPatches(const Pixels& pixels, const PatchFormat& format,
                          const PatchGrid& grid, int32_t first, Rows out) = 0;

  virtual void AddPositions(const PositionTable& table, const PatchGrid& grid,
                            int32_t first, Rows rows) = 0;

  // residual += delta_norm(delta), unless delta has no data. Then, from the
  // residual as stored, out = clip(norm(residual)). `out` may be either input.
  virtual void AddNorm(const Sums& delta, const Norm& delta_norm, Rows residual,
                       const Norm& norm, const Clip& clip, Rows out) = 0;

  // out = clip(gelu(x) * up), or without `up` if it has no data. `out` may be
  // `x`.
  virtual void Activate(const Sums& x, Gelu gelu, const Sums& up,
                        const Clip& clip, Rows out) = 0;

  // Finishes, norms and rotates a slice's heads, and stores them.
  virtual void StoreHeads(const StoreHeadsArgs& args, int32_t first,
                          const PatchHeads& heads) = 0;

  // Grouped-query attention of every patch over all of them, once all have been
  // stored. `out` is [patches, q_heads * head_dim], and is clipped.
  virtual void Attend(const PatchHeads& heads, float scale, const Clip& clip,
                      Rows out) = 0;

  // Each row of `out` is made of the next rows.rows / out.rows rows.
  virtual void Pool(Rows rows, const Pooling& pooling, Rows out) = 0;

  // Overwrites the rows of `embeddings` that are part of an image with their
  // rows of batch.image_rows. Call it only for a batch that has images.
  virtual void PlaceImages(const Batch& batch, Rows embeddings) = 0;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_VISION_OPS_H_
