#ifndef BATON_ENGINE_VISION_LOAD_H_
#define BATON_ENGINE_VISION_LOAD_H_

#include <cstdint>
#include <memory>

#include "engine/model/config.h"
#include "engine/vision/image_feeder.h"

namespace baton {

// Null if the model takes no images, or its checkpoint leaves the tower out.
// Errors go to `loader`.
std::unique_ptr<ImageFeeder> LoadImageFeeder(const ModelConfig& config,
                                             int64_t cache_bytes,
                                             ModelLoader& loader);

}  // namespace baton

#endif  // BATON_ENGINE_VISION_LOAD_H_
