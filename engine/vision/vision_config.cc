#include "engine/vision/vision_config.h"

namespace baton {

absl::StatusOr<std::optional<VisionConfig>> ReadVisionConfig(
    const std::string&, const ConfigReader&) {
  return std::optional<VisionConfig>();
}

}  // namespace baton
