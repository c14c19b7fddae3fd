// MiniMax-M3's text model: experts, and block-sparse attention on some layers.
// The checkpoint and transformers spell its settings differently.
#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "engine/model/architectures.h"

namespace baton {
namespace {

// One choice for each layer, as transformers' `names` or as the checkpoint's
// `flags` under `flags_key`.
std::vector<bool> EitherSpelling(const std::vector<bool>& names,
                                 const char* names_key,
                                 const ConfigReader& holder,
                                 const char* flags_key,
                                 const std::vector<bool>& fallback) {
  const std::vector<bool> flags =
      holder.LayerFlags(flags_key, static_cast<int32_t>(fallback.size()));
  if (!names.empty() && !flags.empty() && names != flags) {
    holder.Reject(flags_key, fmt::format("{} says otherwise", names_key));
  }
  if (!names.empty()) return names;
  return flags.empty() ? fallback : flags;
}

void RejectIndexValues(const ConfigReader& sparse,
                       const std::vector<bool>& is_sparse) {
  const char* const key = "sparse_disable_index_value";
  const std::vector<bool> disabled =
      sparse.LayerFlags(key, static_cast<int32_t>(is_sparse.size()));
  for (size_t i = 0; i < disabled.size(); ++i) {
    if (is_sparse[i] && !disabled[i]) {
      sparse.Reject(
          key,
          fmt::format(
              "layer {} has an index-value branch, which is not implemented",
              i));
    }
  }
}

void ReadIndexers(const ConfigReader& reader, ModelConfig& config) {
  const ConfigReader sparse = reader.Section("sparse_attention_config");
  const std::vector<bool> is_sparse =
      EitherSpelling(reader.LayerChoices("layer_types", config.layers,
                                         "full_attention", "minimax_m3_sparse"),
                     "layer_types", sparse, "sparse_attention_freq",
                     std::vector<bool>(config.layers, false));
  config.index.switched_off = !sparse.Bool("use_sparse_attention", true);
  if (config.index.switched_off ||
      std::ranges::find(is_sparse, true) == is_sparse.end()) {
    return;
  }
  for (int32_t i = 0; i < config.layers; ++i) {
    if (is_sparse[i]) config.layer_kinds[i].selection = Selection::kBlocks;
  }
  RejectIndexValues(sparse, is_sparse);
  sparse.ExpectString("sparse_score_type", "max");
  sparse.ExpectNumber("sparse_init_block", 0);

  // As in transformers, the checkpoint's spelling wins.
  const auto spelling = [&](const char* nested, const char* flat) {
    return sparse.Has(nested) ? std::pair(sparse, nested)
                              : std::pair(reader, flat);
  };
  const auto setting = [&](const char* nested, const char* flat, int32_t min,
                           int32_t max, int32_t fallback) {
    const auto& [holder, key] = spelling(nested, flat);
    const bool fits = fallback >= min && fallback <= max;
    return holder.Int(key, min, max,
                      fits ? std::optional(fallback) : std::nullopt);
  };
  IndexConfig& index = config.index;
  index.heads =
      setting("sparse_num_index_heads", "index_n_heads", 1, kMaxHeads, 4);
  if (index.heads != config.kv_heads) {
    const auto& [holder, key] =
        spelling("sparse_num_index_heads", "index_n_heads");
    holder.Reject(
        key,
        fmt::format(
            "each of the {} KV heads needs one index head, and there are {}",
            config.kv_heads, index.heads));
  }
  index.dim = setting("sparse_index_dim", "index_head_dim", config.rope.dim,
                      kMaxHeadDim, 128);
  index.block_size =
      setting("sparse_block_size", "index_block_size", 1, 1 << 16, 128);
  index.top_k =
      setting("sparse_topk_blocks", "index_topk_blocks", 1, 1 << 12, 16);
  index.local_blocks =
      setting("sparse_local_block", "index_local_blocks", 0, index.top_k, 1);
}

void ReadFeedForward(const ConfigReader& reader, ModelConfig& config) {
  // transformers writes "silu" for the same function.
  if (reader.String("hidden_act", "") != "silu")
    reader.ExpectString("hidden_act", "swigluoai");
  reader.ExpectNumber("swiglu_beta", 1);
  config.gating = {
      .alpha = static_cast<float>(reader.Number("swiglu_alpha", 0, 1e6, 1.702)),
      .limit = static_cast<float>(reader.Number("swiglu_limit", 1e-6, 1e30, 7)),
      .up_offset = 1};

  reader.ExpectString("scoring_func", "sigmoid");
  reader.ExpectBool("use_routing_bias", true);
  reader.ExpectBool("norm_topk_prob", true);
  reader.ExpectNumber("n_shared_experts", 1);
  ExpertConfig& experts = config.experts;
  experts = {
      .count = reader.Int("num_local_experts", 1, kMaxExperts,
                          reader.Int("num_experts", 1, kMaxExperts, 128)),
      .width = config.intermediate_size,
      .shared_width =
          reader.Int("shared_intermediate_size", 1, kMaxWidth, 3072),
      .sigmoid = true,
      .normalize = true,
      .scale = static_cast<float>(
          reader.Number("routed_scaling_factor", 0, 1e6, 2))};
  experts.per_token = ReadExpertsPerToken(reader, experts.count, 4);
  config.intermediate_size =
      reader.Int("dense_intermediate_size", 1, kMaxWidth, 12288);

  const std::vector<bool> has_experts = EitherSpelling(
      reader.LayerChoices("mlp_layer_types", config.layers, "dense", "sparse"),
      "mlp_layer_types", reader, "moe_layer_freq",
      std::vector<bool>(config.layers, true));
  for (int32_t i = 0; i < config.layers; ++i) {
    config.layer_kinds[i].has_experts = has_experts[i];
  }
}

void Configure(const ConfigReader& reader, ModelConfig& config) {
  reader.ExpectBool("use_gemma_norm", true);
  reader.ExpectBool("use_qk_norm", true);
  reader.ExpectString("qk_norm_type", "per_head");
  reader.ExpectBool("attention_output_gate", false);
  config.norm_offset = 1;
  config.qk_norm = true;
  config.mtp_layers = 0;  // Its MTP modules are of another design.
  ReadGroupedHeads(reader, 4,
                   {.head_dim = 128, .theta = 5e6, .may_be_partial = true},
                   config);
  // In its own spelling, transformers saves 64 there whatever it rotates.
  if (reader.Has("sparse_attention_config") &&
      reader.Int("rotary_dim", 0, kMaxHeadDim, config.rope.dim) !=
          config.rope.dim) {
    reader.Reject("rotary_dim",
                  fmt::format("partial_rotary_factor rotates {} values",
                              config.rope.dim));
  }
  ReadIndexers(reader, config);
  ReadFeedForward(reader, config);
}

}  // namespace

const Architecture kMinimaxM3{
    .model_type = "minimax_m3_vl",
    .class_name = "MiniMaxM3SparseForConditionalGeneration",
    .default_max_positions = 524288,
    .multimodal = true,
    .configure = Configure};

const Architecture kMinimaxM3Text{.model_type = "minimax_m3_vl_text",
                                  .class_name = "MiniMaxM3VLForCausalLM",
                                  .default_max_positions = 524288,
                                  .configure = Configure};

}  // namespace baton
