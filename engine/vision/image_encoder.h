// What a model has beside its language model, if it takes images.
#ifndef BATON_ENGINE_VISION_IMAGE_ENCODER_H_
#define BATON_ENGINE_VISION_IMAGE_ENCODER_H_

#include <memory>

#include "common/prompt_image.h"
#include "engine/model/model_loader.h"
#include "engine/vision/vision_config.h"
#include "kernels/device.h"

namespace baton {

// A tower and its projector. Used as its Device is.
class ImageEncoder {
 public:
  virtual ~ImageEncoder() = default;

  // Queues the work, and returns a row for each of the image's tokens, which
  // last until the next call. They depend on its size and pixels alone. `image`
  // is one that the model's format allows.
  virtual kernels::Rows Encode(kernels::Device& device,
                               const PromptImage& image) = 0;
};

}  // namespace baton

#endif  // BATON_ENGINE_VISION_IMAGE_ENCODER_H_
