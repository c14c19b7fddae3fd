// A model's config.json, reduced to what decides its arithmetic.
#ifndef BATON_ENGINE_MODEL_CONFIG_H_
#define BATON_ENGINE_MODEL_CONFIG_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/rope.h"

namespace baton {

using NamedValues = std::vector<std::pair<std::string, std::string>>;

struct ModelConfig {
  std::string model_type;
  int32_t vocab_size = 0;
  int32_t hidden_size = 0;
  int32_t intermediate_size = 0;
  int32_t layers = 0;
  int32_t mtp_layers = 0;  // Stored after the last of `layers`.
  int32_t q_heads = 0;
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  int32_t max_positions = 0;
  float norm_eps = 0;
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  RopeConfig rope;

  // What two workers must agree on, under config.json's names.
  NamedValues Arithmetic() const;
};

// A setting that changes the arithmetic and is not implemented is an error
// that names the key and its value.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::string& model_dir);

// The same keys as an EAGLE-3 drafter has them, whose class is no
// architecture's. Errors go to `reader`.
ModelConfig ReadDraftLayerConfig(const ConfigReader& reader);

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_CONFIG_H_
