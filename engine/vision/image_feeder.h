// Gives a step the rows that stand in for its images' placeholders, from a
// bounded cache of encoded images or from the encoder.
#ifndef BATON_ENGINE_VISION_IMAGE_FEEDER_H_
#define BATON_ENGINE_VISION_IMAGE_FEEDER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "common/prompt_image.h"
#include "engine/vision/image_cache.h"
#include "engine/vision/image_encoder.h"

namespace baton {

// Positions [begin, end) of a sequence, all in one step and in one image.
struct ImagePart {
  const PromptImage* image = nullptr;
  int32_t seat = 0;
  int32_t begin = 0;
  int32_t end = 0;
};

struct ImageCounts {
  int64_t encoded = 0;
  int64_t reused = 0;
};

// Used as its Device is, but for the counters, which any thread may read.
class ImageFeeder {
 public:
  // Rows are `width` wide. Whatever `cache_bytes` says, the cache can hold the
  // largest image, so that one which spans several steps is encoded once.
  ImageFeeder(std::unique_ptr<ImageEncoder> encoder, int32_t max_image_tokens,
              int32_t width, int64_t cache_bytes, ModelLoader& loader);

  // Queues the work, and fills in batch.images, num_images and image_rows,
  // which last until the next call. No part is empty, and the images are not
  // read after it returns. Never part of a graph.
  void Feed(kernels::Device& device, std::span<const ImagePart> parts,
            kernels::Batch& batch);

  int64_t encoded() const { return encoded_; }
  // Found in the cache by the step that begins them.
  int64_t reused() const { return reused_; }

 private:
  const ImageCache::Blocks& BlocksOf(kernels::Device& device,
                                     const ImagePart& part);

  std::unique_ptr<ImageEncoder> encoder_;
  kernels::Rows cached_;
  ImageCache cache_;
  kernels::Rows step_rows_;
  kernels::ImageSpan* spans_;
  std::atomic<int64_t> encoded_ = 0;
  std::atomic<int64_t> reused_ = 0;
};

}  // namespace baton

#endif  // BATON_ENGINE_VISION_IMAGE_FEEDER_H_
