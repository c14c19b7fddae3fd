// The model families that Baton serves. Each has a file of its own that says
// how it departs from the common decoder.
#ifndef BATON_ENGINE_MODEL_ARCHITECTURES_H_
#define BATON_ENGINE_MODEL_ARCHITECTURES_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "engine/model/config.h"
#include "engine/model/config_reader.h"

namespace baton {

struct Architecture {
  std::string_view model_type;
  std::string_view class_name;
  // What transformers assumes when config.json is silent.
  int32_t default_max_positions;
  std::optional<int32_t> default_head_dim;  // Unset: hidden size / heads.
  // Reads the family's own keys, after the common ones.
  void (*configure)(const ConfigReader& reader, ModelConfig& config);
};

extern const Architecture kLlama;
extern const Architecture kQwen2;
extern const Architecture kQwen3;

inline constexpr const Architecture* kArchitectures[] = {&kLlama, &kQwen2,
                                                         &kQwen3};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_ARCHITECTURES_H_
