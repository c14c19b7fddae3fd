// How the model's authors mean it to be sampled and stopped.
#ifndef BATON_ENGINE_MODEL_GENERATION_CONFIG_H_
#define BATON_ENGINE_MODEL_GENERATION_CONFIG_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

struct GenerationConfig {
  std::vector<int32_t> eos_tokens;  // Ascending, without repeats.
  float temperature = 1;
  int32_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
};

// Reads generation_config.json, if there is one. The end-of-sequence ids are
// its own together with config.json's.
absl::StatusOr<GenerationConfig> ReadGenerationConfig(
    const std::string& model_dir);

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_GENERATION_CONFIG_H_
