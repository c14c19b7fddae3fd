// Gemma-4's text model: sliding and full layers with heads of their own, some
// of which read an earlier layer's keys and values.
#include <fmt/core.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "engine/model/architectures.h"

namespace baton {
namespace {

constexpr char kSliding[] = "sliding_attention";
constexpr char kFull[] = "full_attention";
constexpr char kKvHeadsKey[] = "num_key_value_heads";
constexpr char kOverridesKey[] = "per_layer_config";

void ReadLayerTypes(const ConfigReader& reader, ModelConfig& config) {
  constexpr int32_t kUsualPeriod = 6;
  const std::vector<bool> slides =
      reader.LayerChoices("layer_types", config.layers, kFull, kSliding);
  const int32_t window = reader.Int("sliding_window", 1, kMaxPositions, 512);
  // As in transformers, the last layer is full whatever the list says.
  for (int32_t i = 0; i + 1 < config.layers; ++i) {
    LayerKind& kind = config.layer_kinds[i];
    kind.slides = slides.empty() ? (i + 1) % kUsualPeriod != 0 : slides[i];
    if (kind.slides) config.window = window;
  }
  const char* const key = "use_bidirectional_attention";
  reader.ExpectString(key, "vision");
  config.bidirectional_images = reader.Has(key) && config.window > 0;
}

int32_t ReadKvHeads(const ConfigReader& reader, const char* key,
                    int32_t q_heads, int32_t fallback) {
  const int32_t heads = reader.Int(key, 1, kMaxHeads, fallback);
  if (q_heads % heads != 0) {
    reader.Reject(
        key, fmt::format("it must divide num_attention_heads, {}", q_heads));
  }
  return heads;
}

// As transformers saves them: by the layer's number, with leading zeros.
void ReadOverrides(const ConfigReader& reader, ModelConfig& config) {
  const ConfigReader all = reader.Section(kOverridesKey);
  for (const std::string& number : all.Keys()) {
    int32_t index = 0;
    if (!absl::SimpleAtoi(number, &index) || index < 0 ||
        index >= config.layers) {
      all.Reject(number, fmt::format("the model has {} layers", config.layers));
      continue;
    }
    const ConfigReader layer = all.Section(number);
    for (const std::string& key : layer.Keys()) {
      if (key == "head_dim" || key == kKvHeadsKey) continue;
      layer.Reject(key, "only the heads may differ from layer to layer");
    }
    LayerKind& kind = config.layer_kinds[index];
    kind.head_dim = ReadRotatedSize(layer, "head_dim", kind.head_dim);
    kind.kv_heads =
        ReadKvHeads(layer, kKvHeadsKey, config.q_heads, kind.kv_heads);
  }
}

void ReadHeads(const ConfigReader& reader, const GemmaConfig& gemma,
               ModelConfig& config) {
  config.head_dim = ReadRotatedSize(reader, "head_dim", 256);
  config.kv_heads = ReadKvHeads(reader, kKvHeadsKey, config.q_heads, 4);
  // The published spelling counts only where the other is absent.
  const bool published = !reader.Has(kOverridesKey);
  for (LayerKind& kind : config.layer_kinds) {
    kind.head_dim = config.head_dim;
    kind.kv_heads = config.kv_heads;
    if (kind.slides || !published) continue;
    kind.head_dim = ReadRotatedSize(reader, "global_head_dim", 512);
    if (!gemma.keys_are_values) continue;
    kind.kv_heads = ReadKvHeads(reader, "num_global_key_value_heads",
                                config.q_heads, config.kv_heads);
  }
  ReadOverrides(reader, config);
  for (const LayerKind& kind : config.layer_kinds) {
    const LayerKind last = config.KindOf(*config.LastKvLayer(kind.slides));
    if (kind.head_dim == last.head_dim && kind.kv_heads == last.kv_heads)
      continue;
    reader.Reject(kOverridesKey,
                  fmt::format("all {} layers must have the same heads",
                              kind.slides ? kSliding : kFull));
  }
}

void ReadRopes(const ConfigReader& reader, GemmaConfig& gemma,
               ModelConfig& config) {
  if (!reader.Section("rope_scaling").empty()) {
    reader.Reject("rope_scaling", "this model reads only rope_parameters");
  }
  const bool given = reader.Has("rope_parameters");
  const ConfigReader section = reader.Section("rope_parameters");
  const int32_t full_dim = config.layer_kinds.back().head_dim;
  config.rope = given ? ReadLayerTypeRope(section.Section(kFull), full_dim)
                      : ProportionalRope(1e6, full_dim, 0.25);
  if (const std::optional<int32_t> layer = config.LastKvLayer(true)) {
    const int32_t dim = config.KindOf(*layer).head_dim;
    gemma.sliding_rope = given
                             ? ReadLayerTypeRope(section.Section(kSliding), dim)
                             : RopeConfig{.theta = 1e4, .dim = dim};
  }
}

void ReadSharing(const ConfigReader& reader, ModelConfig& config) {
  const char* const key = "num_kv_shared_layers";
  const int32_t first = config.layers - reader.Int(key, 0, config.layers, 0);
  int32_t last_owners[2] = {-1, -1};
  for (int32_t i = 0; i < config.layers; ++i) {
    LayerKind& kind = config.layer_kinds[i];
    int32_t& owner = last_owners[kind.slides ? 1 : 0];
    if (i < first) {
      owner = i;
    } else if (owner >= 0) {
      kind.kv_source = owner;
    } else {
      reader.Reject(key, fmt::format("layer {} has no {} layer to share with",
                                     i, kind.slides ? kSliding : kFull));
    }
  }
}

void ReadFeedForward(const ConfigReader& reader, ModelConfig& config) {
  reader.ExpectString("hidden_activation", "gelu_pytorch_tanh");
  config.gating.gelu = true;
  if (!reader.Bool("enable_moe_block", false)) return;
  const int32_t count = reader.Int("num_experts", 1, kMaxExperts);
  config.experts = {.count = count,
                    .per_token = reader.Int("top_k_experts", 1, count),
                    .width = reader.Int("moe_intermediate_size", 1, kMaxWidth),
                    .shared_width = config.intermediate_size,
                    .normalize = true};
  for (LayerKind& kind : config.layer_kinds) kind.has_experts = true;
}

void ReadLayerInputs(const ConfigReader& reader, const ModelConfig& config,
                     GemmaConfig& gemma) {
  gemma.layer_input_size = reader.Int("hidden_size_per_layer_input", 0,
                                      kMaxWidth / config.layers, 256);
  if (gemma.layer_input_size == 0) return;
  const char* const key = "vocab_size_per_layer_input";
  gemma.layer_input_vocab_size = reader.Int(key, 1, kMaxWidth, 1 << 18);
  if (gemma.layer_input_vocab_size < config.vocab_size) {
    reader.Reject(key, fmt::format("it must cover the vocabulary of {}",
                                   config.vocab_size));
  }
}

void Configure(const ConfigReader& reader, ModelConfig& config) {
  GemmaConfig& gemma = config.gemma.emplace(
      GemmaConfig{.keys_are_values = reader.Bool("attention_k_eq_v", false),
                  .double_wide_mlp = reader.Bool("use_double_wide_mlp", false),
                  .logit_cap = static_cast<float>(reader.Number(
                      "final_logit_softcapping", 1e-6, 1e30, 0))});
  config.qk_norm = true;
  config.qkv_bias = config.output_bias = reader.Bool("attention_bias", false);
  config.mtp_layers = 0;
  config.image_fill_token =
      reader.Int("pad_token_id", 0, config.vocab_size - 1, 0);
  ReadLayerTypes(reader, config);
  ReadHeads(reader, gemma, config);
  ReadRopes(reader, gemma, config);
  ReadSharing(reader, config);
  ReadFeedForward(reader, config);
  ReadLayerInputs(reader, config, gemma);
}

}  // namespace

const Architecture kGemma4{.model_type = "gemma4",
                           .class_name = "Gemma4ForConditionalGeneration",
                           .default_max_positions = 131072,
                           .default_tied = true,
                           .multimodal = true,
                           .configure = Configure};

const Architecture kGemma4Text{.model_type = "gemma4_text",
                               .class_name = "Gemma4ForCausalLM",
                               .default_max_positions = 131072,
                               .default_tied = true,
                               .configure = Configure};

}  // namespace baton
