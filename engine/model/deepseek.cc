// DeepSeek-V3, with latent attention and experts; V3.2, whose indexers choose
// the tokens to attend to; and GLM, where some layers reuse that choice.
#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "engine/model/architectures.h"

namespace baton {
namespace {

// What transformers assumes when config.json is silent.
struct Defaults {
  int32_t q_rank;
  int32_t nope_dim;
  int32_t value_dim;
  int32_t groups;
  int32_t chosen_groups;
  int32_t index_heads;
  bool index_interleaved;
};
constexpr Defaults kDeepseekDefaults{1536, 128, 128, 8, 4, 64, false};
constexpr Defaults kGlmDefaults{2048, 192, 256, 1, 1, 32, true};

void ReadLatentAttention(const ConfigReader& reader, const Defaults& defaults,
                         bool interleaved, ModelConfig& config) {
  config.latent = {
      .q_rank = reader.IsNull("q_lora_rank")
                    ? 0
                    : reader.Int("q_lora_rank", 1, kMaxWidth, defaults.q_rank),
      .kv_rank = reader.Int("kv_lora_rank", 1, 4 * kMaxHeadDim, 512),
      .nope_dim =
          reader.Int("qk_nope_head_dim", 1, kMaxHeadDim, defaults.nope_dim),
      .value_dim = reader.Int("v_head_dim", 1, kMaxHeadDim, defaults.value_dim),
      .interleaved = reader.Bool("rope_interleave", interleaved)};
  config.rope = ReadRopeConfig(
      reader, config.max_positions,
      {.head_dim = ReadRotatedSize(reader, "qk_rope_head_dim", 64)});
  config.qkv_bias = config.output_bias = reader.Bool("attention_bias", false);
}

void ReadGroups(const ConfigReader& reader, const Defaults& defaults,
                ExpertConfig& experts) {
  const bool ungrouped = reader.IsNull("n_group");
  experts.groups =
      ungrouped ? 1 : reader.Int("n_group", 1, kMaxExperts, defaults.groups);
  experts.chosen_groups = ungrouped ? 1
                                    : reader.Int("topk_group", 1, kMaxExperts,
                                                 defaults.chosen_groups);
  // A group scores the sum of its best two.
  if (experts.count % experts.groups != 0 ||
      (experts.groups > 1 && experts.count < 2 * experts.groups)) {
    reader.Reject(
        "n_group",
        fmt::format("{} experts do not make {} equal groups of two or more",
                    experts.count, experts.groups));
  }
  if (experts.chosen_groups > experts.groups) {
    reader.Reject("topk_group",
                  fmt::format("a token cannot choose {} of {} groups",
                              experts.chosen_groups, experts.groups));
  }
}

void ReadExperts(const ConfigReader& reader, const Defaults& defaults,
                 ModelConfig& config) {
  reader.ExpectString("scoring_func", "sigmoid");
  reader.ExpectString("topk_method", "noaux_tc");
  reader.ExpectNumber("moe_layer_freq", 1);
  reader.ExpectBool("mlp_bias", false);

  const std::vector<bool> listed =
      reader.LayerChoices("mlp_layer_types", config.layers, "dense", "sparse");
  const int32_t first = reader.Int("first_k_dense_replace", 0, kMaxLayers, 3);
  for (int32_t i = 0; i < config.layers; ++i) {
    config.layer_kinds[i].has_experts = listed.empty() ? i >= first : listed[i];
  }

  ExpertConfig& experts = config.experts;
  experts.count = 256;
  for (const char* key :
       {"n_routed_experts", "num_local_experts", "num_experts"}) {
    experts.count = reader.Int(key, 1, kMaxExperts, experts.count);
  }
  experts.width = reader.Int("moe_intermediate_size", 1, kMaxWidth, 2048);
  if (!reader.IsNull("n_shared_experts")) {
    experts.shared_width =
        experts.width *
        reader.Int("n_shared_experts", 0, kMaxWidth / experts.width, 1);
  }
  experts.sigmoid = true;
  experts.normalize =
      reader.Bool("norm_topk_prob", !reader.IsNull("norm_topk_prob"));
  experts.scale =
      static_cast<float>(reader.Number("routed_scaling_factor", 0, 1e6, 2.5));
  ReadGroups(reader, defaults, experts);
  experts.per_token = ReadExpertsPerToken(
      reader, experts.count / experts.groups * experts.chosen_groups, 8);
}

// The layers that reuse an earlier selection, in any of three spellings.
std::vector<bool> ReadSharedLayers(const ConfigReader& reader, int32_t layers) {
  const char* key =
      reader.Has("indexer_types") ? "indexer_types" : "index_topk_pattern";
  std::vector<bool> shared;
  if (reader.Has("indexer_types") || reader.IsList(key)) {
    shared = reader.LayerChoices(key, layers, "full", "shared");
  } else if (reader.Has(key)) {
    const std::string pattern = reader.String(key, "");
    if (std::ssize(pattern) != layers ||
        pattern.find_first_not_of("FS") != std::string::npos) {
      reader.Reject(
          key, fmt::format("expected F or S for each of {} layers", layers));
    }
    for (const char mark : pattern) shared.push_back(mark == 'S');
  } else {
    key = "index_skip_topk_offset";
    const int32_t period =
        std::max(1, reader.Int("index_topk_freq", 0, kMaxLayers, 1));
    const int32_t offset = reader.Int(key, 0, kMaxLayers, 2);
    for (int32_t i = 0; i < layers; ++i) {
      shared.push_back(std::max(i - offset + 1, 0) % period != 0);
    }
  }
  shared.resize(layers);
  if (shared[0])
    reader.Reject(key, "the first layer has no earlier selection to share");
  return shared;
}

void ReadIndexers(const ConfigReader& reader, const Defaults& defaults,
                  ModelConfig& config) {
  config.index = {
      .heads = reader.Int("index_n_heads", 1, kMaxHeads, defaults.index_heads),
      .dim = reader.Int("index_head_dim", config.rope.dim, kMaxHeadDim, 128),
      .top_k = reader.Int("index_topk", 1, kMaxPositions, 2048),
      .interleaved =
          reader.Bool("indexer_rope_interleave", defaults.index_interleaved)};
  if (reader.IsNull("q_lora_rank")) {
    reader.Reject("q_lora_rank", "the indexer's queries come from that latent");
  }
  if (config.index.dim < config.rope.dim) {
    reader.Reject(
        "index_head_dim",
        fmt::format("{} values cannot hold the {} of qk_rope_head_dim",
                    config.index.dim, config.rope.dim));
  }
  const std::vector<bool> shared = ReadSharedLayers(reader, config.layers);
  for (int32_t i = 0; i < config.layers; ++i) {
    config.layer_kinds[i].selection =
        shared[i] ? Selection::kSharedTokens : Selection::kTokens;
  }
}

void ConfigureDense(const ConfigReader& reader, ModelConfig& config) {
  ExpectSiluAndLayerType(reader, "full_attention");
  // Only this model of the three takes a null for false, and has a default MTP
  // layer.
  ReadLatentAttention(reader, kDeepseekDefaults,
                      !reader.IsNull("rope_interleave"), config);
  config.mtp_layers = reader.Int("num_nextn_predict_layers", 0, kMaxLayers, 1);
  ReadExperts(reader, kDeepseekDefaults, config);
}

// Whatever its config says of experts, such a head's MLP is dense.
void ConfigureDraft(const ConfigReader& reader, ModelConfig& config) {
  ExpectSiluAndLayerType(reader, "full_attention");
  ReadLatentAttention(reader, kDeepseekDefaults,
                      !reader.IsNull("rope_interleave"), config);
  reader.ExpectBool("mlp_bias", false);
}

template <const Defaults& kDefaults>
void ConfigureSparse(const ConfigReader& reader, ModelConfig& config) {
  ExpectSiluAndLayerType(reader, "deepseek_sparse_attention");
  ReadLatentAttention(reader, kDefaults, /*interleaved=*/true, config);
  ReadExperts(reader, kDefaults, config);
  ReadIndexers(reader, kDefaults, config);
}

}  // namespace

const Architecture kDeepseekV3{.model_type = "deepseek_v3",
                               .class_name = "DeepseekV3ForCausalLM",
                               .default_max_positions = 4096,
                               .configure = ConfigureDense};

const Architecture kLatentEagle3{
    .model_type = "deepseek_v3",
    .class_name = "Eagle3DeepseekV2ForCausalLM",
    .saved_class_name = "Eagle3DeepseekV3ForCausalLM",
    .default_max_positions = 4096,
    .configure = ConfigureDraft};

const Architecture kDeepseekV32{
    .model_type = "deepseek_v32",
    .class_name = "DeepseekV32ForCausalLM",
    .default_max_positions = 163840,
    .configure = ConfigureSparse<kDeepseekDefaults>};

const Architecture kGlmMoeDsa{.model_type = "glm_moe_dsa",
                              .class_name = "GlmMoeDsaForCausalLM",
                              .default_max_positions = 202752,
                              .default_norm_eps = 1e-5,
                              .configure = ConfigureSparse<kGlmDefaults>};

}  // namespace baton
