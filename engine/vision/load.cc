#include "engine/vision/load.h"

#include "engine/vision/tower_config.h"

namespace baton {

std::unique_ptr<ImageFeeder> LoadImageFeeder(const ModelConfig& config,
                                             int64_t cache_bytes,
                                             ModelLoader& loader) {
  if (!config.vision) return nullptr;
  const TowerFamily& family = *config.vision->tower->family;
  // A footprint is measured without any tensors.
  if (!loader.checkpoint().tensors().empty() &&
      !loader.HasAnyUnder(family.prefix)) {
    return nullptr;
  }
  return std::make_unique<ImageFeeder>(
      family.load(*config.vision, config.hidden_size, loader),
      config.vision->max_image_tokens, config.hidden_size, cache_bytes, loader);
}

}  // namespace baton
