// The ops of vision towers. They follow the rules of ops.h.
#ifndef BATON_KERNELS_VISION_OPS_H_
#define BATON_KERNELS_VISION_OPS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/batch.h"

namespace baton::kernels {

inline Rows Slice(const Rows& rows, int32_t first, int32_t count) {
  Rows slice = rows.First(count);
  slice.data = static_cast<std::byte*>(rows.data) +
               first * rows.stride * SizeOf(rows.dtype);
  return slice;
}

class VisionOps {
 public:
  virtual ~VisionOps() = default;

  // Overwrites the rows of `embeddings` that are part of an image with their
  // rows of batch.image_rows. Call it only for a batch that has images.
  virtual void PlaceImages(const Batch& batch, Rows embeddings) = 0;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_VISION_OPS_H_
