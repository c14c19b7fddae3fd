// A vision tower's part of config.json, reduced to what decides its arithmetic.
#ifndef BATON_ENGINE_VISION_VISION_CONFIG_H_
#define BATON_ENGINE_VISION_VISION_CONFIG_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

class ConfigReader;
struct ImageFormat;
struct TowerConfig;

struct VisionConfig {
  int32_t max_image_tokens = 0;
  // Never null. Only the encoders and the worker's checks look inside.
  std::shared_ptr<const ImageFormat> format;
  std::shared_ptr<const TowerConfig> tower;
  // Its part of ModelConfig::Arithmetic.
  std::vector<std::pair<std::string, std::string>> arithmetic;
};

// `file` is the whole of config.json. Empty for a model that takes no images.
absl::StatusOr<std::optional<VisionConfig>> ReadVisionConfig(
    const std::string& model_dir, const ConfigReader& file);

}  // namespace baton

#endif  // BATON_ENGINE_VISION_VISION_CONFIG_H_
