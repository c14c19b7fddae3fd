// Qwen2 (and 2.5), with biased queries, keys and values; Qwen3, which norms
// each query and key head instead, and its mixture of experts.
#include <algorithm>
#include <limits>
#include <vector>

#include "engine/model/architectures.h"

namespace baton {
namespace {

// Published configs carry a sliding_window that this switch turns off.
// layer_types, where present, overrides it and is checked for every family.
void RejectSlidingWindow(const ConfigReader& reader,
                         const ModelConfig& config) {
  if (!reader.Bool("use_sliding_window", false) || reader.Has("layer_types")) {
    return;
  }
  const int32_t first_sliding_layer = reader.Int(
      "max_window_layers", 0, std::numeric_limits<int32_t>::max(), 28);
  if (first_sliding_layer < config.layers) {
    reader.Reject("use_sliding_window",
                  "sliding-window attention is not implemented");
  }
}

void ConfigureQwen2(const ConfigReader& reader, ModelConfig& config) {
  ReadGroupedHeads(reader, config.q_heads, {}, config);
  ExpectSiluAndLayerType(reader, "full_attention");
  config.qkv_bias = true;
  RejectSlidingWindow(reader, config);
}

void ReadQwen3Attention(const ConfigReader& reader, int32_t default_kv_heads,
                        int32_t default_head_dim, ModelConfig& config) {
  ReadGroupedHeads(reader, default_kv_heads, {.head_dim = default_head_dim},
                   config);
  ExpectSiluAndLayerType(reader, "full_attention");
  config.qkv_bias = config.output_bias = reader.Bool("attention_bias", false);
  config.qk_norm = true;
}

void ConfigureQwen3(const ConfigReader& reader, ModelConfig& config) {
  ReadQwen3Attention(reader, config.q_heads, 128, config);
  RejectSlidingWindow(reader, config);
}

void ConfigureQwen3Moe(const ConfigReader& reader, ModelConfig& config) {
  ReadQwen3Attention(reader, 4, 0, config);
  // Here the switch applies to every layer.
  if (!reader.IsNull("sliding_window"))
    reader.ExpectBool("use_sliding_window", false);

  ExpertConfig& experts = config.experts;
  experts.count =
      reader.Int("num_experts", 0, kMaxExperts,
                 reader.Int("num_local_experts", 0, kMaxExperts, 128));
  if (experts.count == 0) return;
  experts.width = reader.Int("moe_intermediate_size", 1, kMaxWidth, 768);
  experts.normalize = reader.Bool("norm_topk_prob", false);
  experts.per_token = ReadExpertsPerToken(reader, experts.count, 8);

  const int32_t step = reader.Int("decoder_sparse_step", 1, kMaxLayers, 1);
  const std::vector<int32_t> dense =
      reader.Ints("mlp_only_layers", 0, kMaxLayers);
  for (int32_t i = 0; i < config.layers; ++i) {
    config.layer_kinds[i].has_experts =
        (i + 1) % step == 0 && std::ranges::find(dense, i) == dense.end();
  }
}

}  // namespace

const Architecture kQwen2{.model_type = "qwen2",
                          .class_name = "Qwen2ForCausalLM",
                          .default_max_positions = 32768,
                          .configure = ConfigureQwen2};

const Architecture kQwen3{.model_type = "qwen3",
                          .class_name = "Qwen3ForCausalLM",
                          .default_max_positions = 32768,
                          .configure = ConfigureQwen3};

const Architecture kQwen3Moe{.model_type = "qwen3_moe",
                             .class_name = "Qwen3MoeForCausalLM",
                             .default_max_positions = 32768,
                             .configure = ConfigureQwen3Moe};

}  // namespace baton
