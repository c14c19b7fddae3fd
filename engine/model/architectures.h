// The model families that Baton serves. Each has a file of its own that says
// how it departs from the common decoder.
#ifndef BATON_ENGINE_MODEL_ARCHITECTURES_H_
#define BATON_ENGINE_MODEL_ARCHITECTURES_H_

#include <cstdint>
#include <string_view>

#include "engine/model/config.h"
#include "engine/model/config_reader.h"

namespace baton {

struct Architecture {
  std::string_view model_type;
  std::string_view class_name;
  std::string_view saved_class_name;  // Another spelling, if it has one.
  // What transformers assumes when config.json is silent.
  int32_t default_max_positions;
  double default_norm_eps = 1e-6;
  bool default_tied = false;
  // The text model is one part of the checkpoint.
  bool multimodal = false;
  // Reads the family's own keys, after the common ones.
  void (*configure)(const ConfigReader& reader, ModelConfig& config);
};

extern const Architecture kLlama;
extern const Architecture kQwen2;
extern const Architecture kQwen3;
extern const Architecture kQwen3Moe;
extern const Architecture kDeepseekV3;
extern const Architecture kDeepseekV32;
extern const Architecture kGlmMoeDsa;
extern const Architecture kLatentEagle3;  // Only a drafter.
extern const Architecture kKimiK2;
extern const Architecture kKimiK25;
extern const Architecture kMinimaxM3;
extern const Architecture kMinimaxM3Text;
extern const Architecture kGemma4;
extern const Architecture kGemma4Text;

inline constexpr const Architecture* kArchitectures[] = {
    &kLlama,         &kQwen2,     &kQwen3,     &kQwen3Moe, &kDeepseekV3,
    &kDeepseekV32,   &kGlmMoeDsa, &kKimiK2,    &kKimiK25,  &kMinimaxM3,
    &kMinimaxM3Text, &kGemma4,    &kGemma4Text};

// `file` is the whole of config.json, and `reader` its part for the text model.
// Errors go to `reader`.
ModelConfig ReadTextConfig(const ConfigReader& file, const ConfigReader& reader,
                           const Architecture& architecture);

// What the families' files share. Errors go to `reader`.

// Generous, and small enough that products of two sizes fit their types.
inline constexpr int32_t kMaxWidth = 1 << 22;
inline constexpr int32_t kMaxHeads = 1 << 10;
inline constexpr int32_t kMaxHeadDim = 1 << 11;
inline constexpr int32_t kMaxLayers = 1 << 10;
inline constexpr int32_t kMaxExperts = 1 << 12;

// The heads and RoPE of grouped-query attention. A default head size of 0 means
// the hidden size divided among the heads.
void ReadGroupedHeads(const ConfigReader& reader, int32_t default_kv_heads,
                      RopeDefaults defaults, ModelConfig& config);
int32_t ReadRotatedSize(const ConfigReader& reader, std::string_view key,
                        int32_t fallback);
int32_t ReadExpertsPerToken(const ConfigReader& reader, int32_t candidates,
                            int32_t fallback);
// Rejects any other hidden_act, and any other entry of layer_types.
void ExpectSiluAndLayerType(const ConfigReader& reader,
                            std::string_view implemented);

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_ARCHITECTURES_H_
