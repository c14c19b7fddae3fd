// A model's config.json, reduced to what decides its arithmetic.
#ifndef BATON_ENGINE_MODEL_CONFIG_H_
#define BATON_ENGINE_MODEL_CONFIG_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/rope.h"
#include "engine/vision/vision_config.h"
#include "engine/weights/weight_quantization.h"
#include "kernels/ops.h"

namespace baton {

using NamedValues = std::vector<std::pair<std::string, std::string>>;

// The keys that a layer's queries attend to.
enum class Selection : uint8_t {
  kAll,
  kTokens,        // Those that its indexer scores highest.
  kSharedTokens,  // Those of the last layer that has an indexer.
  kBlocks,        // For each KV group, the blocks that its indexer picks.
};

struct LayerKind {
  Selection selection = Selection::kAll;
  bool has_experts = false;
  bool slides = false;  // It attends to ModelConfig::window keys.
  // KindOf gives the model's own where these are 0.
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  // The earlier layer whose keys and values it reads, or -1 if it has its own.
  int32_t kv_source = -1;

  bool owns_kv() const { return kv_source < 0; }
  bool has_indexer() const {
    return selection == Selection::kTokens || selection == Selection::kBlocks;
  }
};

// Multi-head latent attention. RopeConfig::dim sizes the rotated part of a
// head.
struct LatentConfig {
  int32_t q_rank = 0;  // 0 if queries come straight from the hidden state.
  int32_t kv_rank = 0;
  int32_t nope_dim = 0;
  int32_t value_dim = 0;
  bool interleaved = false;  // RoPE pairs neighbours, not halves.
};

struct IndexConfig {
  int32_t heads = 0;  // 0 if no layer has an indexer.
  int32_t dim = 0;
  int32_t top_k = 0;  // Tokens or blocks.
  bool interleaved = false;
  int32_t block_size = 0;
  int32_t local_blocks = 0;   // The nearest, which are always among the top_k.
  bool switched_off = false;  // The checkpoint has indexers that go unused.
};

struct ExpertConfig {
  int32_t count = 0;
  int32_t per_token = 0;
  int32_t width = 0;
  int32_t shared_width = 0;  // Of all the shared experts together.
  bool sigmoid = false;      // And a correction bias; otherwise softmax.
  int32_t groups = 1;
  int32_t chosen_groups = 1;
  bool normalize = false;
  float scale = 1;
};

// How Gemma departs from the common decoder. Besides: its embeddings are
// scaled, its attention scores are not, its values are normed, and so is the
// output of each block.
struct GemmaConfig {
  RopeConfig sliding_rope;       // ModelConfig::rope is the full layers'.
  bool keys_are_values = false;  // Full layers have no v_proj.
  bool double_wide_mlp = false;  // In the layers that own no KV.
  int32_t layer_input_size = 0;  // Of each layer's own embedding, if any.
  int32_t layer_input_vocab_size = 0;
  float logit_cap = 0;  // None if 0.
};

struct ModelConfig {
  std::string model_type;
  int32_t vocab_size = 0;
  int32_t hidden_size = 0;
  int32_t intermediate_size = 0;  // Of a dense layer.
  int32_t layers = 0;
  int32_t mtp_layers = 0;  // Stored after the last of `layers`.
  int32_t q_heads = 0;
  int32_t kv_heads = 0;  // This and head_dim are 0 under latent attention.
  int32_t head_dim = 0;
  int32_t max_positions = 0;
  float norm_eps = 0;
  float norm_offset = 0;  // Added to every RMS norm's weights.
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  RopeConfig rope;
  std::optional<LatentConfig> latent;
  IndexConfig index;
  ExpertConfig experts;
  kernels::Gating gating;
  std::vector<LayerKind> layer_kinds;  // Empty if all are plain.
  std::optional<GemmaConfig> gemma;
  std::optional<VisionConfig> vision;

  // The keys that a sliding layer's query sees, its own included. 0 if no layer
  // slides.
  int32_t window = 0;
  // In sliding layers, an image's rows also see the rest of that image.
  bool bidirectional_images = false;
  // What the device's token table holds at an image's positions. It is in the
  // vocabulary.
  int32_t image_fill_token = 0;

  std::string tensor_prefix;  // Before `body_name` and "lm_head.".
  std::string body_name = "model.";
  WeightQuantization weights;
  // Why the weights cannot be loaded. The cache can be planned all the same.
  absl::Status weights_support;

  // The model and the cache's layout both ask here. An `index` of `layers` or
  // more is an MTP layer's.
  LayerKind KindOf(int32_t index) const;

  // The last sliding layer, or full one, that has keys and values of its own.
  std::optional<int32_t> LastKvLayer(bool slides) const;
  const RopeConfig& RopeOf(const LayerKind& kind) const {
    return kind.slides && gemma ? gemma->sliding_rope : rope;
  }
  // Of every tensor of the text model but its head.
  std::string BodyPrefix() const { return tensor_prefix + body_name; }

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
