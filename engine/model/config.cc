#include "engine/model/config.h"

#include <algorithm>

#include "common/image_format.h"
#include "common/status.h"
#include "engine/model/architectures.h"
#include "engine/model/config_reader.h"

namespace baton {
namespace {

bool Lists(const ConfigReader& reader, const Architecture& architecture) {
  return std::ranges::any_of(
      reader.Strings("architectures"), [&](const std::string& name) {
        return name == architecture.class_name ||
               (!name.empty() && name == architecture.saved_class_name);
      });
}

const Architecture* FindArchitecture(const ConfigReader& reader) {
  const std::string type = reader.String("model_type", "");
  const std::vector<std::string> classes = reader.Strings("architectures");
  std::string known;
  for (const Architecture* candidate : kArchitectures) {
    if (type.empty() ? Lists(reader, *candidate)
                     : type == candidate->model_type) {
      if (classes.empty() || Lists(reader, *candidate)) return candidate;
      reader.Reject("architectures",
                    fmt::format("of model_type {}, only {} is supported", type,
                                candidate->class_name));
      return nullptr;
    }
    known +=
        fmt::format("{}{}", known.empty() ? "" : ", ", candidate->model_type);
  }
  reader.Reject("model_type",
                fmt::format("unknown architecture{}{} (supported: {})",
                            classes.empty() ? "" : " ",
                            classes.empty() ? "" : classes.front(), known));
  return nullptr;
}

void ReadSizes(const ConfigReader& reader, const Architecture& architecture,
               ModelConfig& config) {
  config.vocab_size = reader.Int("vocab_size", 1, kMaxWidth);
  config.hidden_size = reader.Int("hidden_size", 1, kMaxWidth);
  config.intermediate_size = reader.Int("intermediate_size", 1, kMaxWidth);
  config.layers = reader.Int("num_hidden_layers", 1, kMaxLayers);
  config.mtp_layers = reader.Int("num_nextn_predict_layers", 0, kMaxLayers, 0);
  config.q_heads = reader.Int("num_attention_heads", 1, kMaxHeads);
  config.max_positions = reader.Int("max_position_embeddings", 2, kMaxPositions,
                                    architecture.default_max_positions);
}

void RejectQuantizedWeights(const ConfigReader& reader) {
  if (!reader.Has("quantization_config")) return;
  reader.Reject("quantization_config",
                "a drafter's quantised weights are not implemented");
}

// One character for each layer.
template <typename Mark>
std::string Marks(const std::vector<LayerKind>& kinds, const Mark& mark) {
  std::string text;
  for (const LayerKind& kind : kinds) text += mark(kind);
  return text;
}

void AddGemma(const ModelConfig& config, const GemmaConfig& gemma,
              NamedValues& values) {
  const auto add = [&](const char* name, const auto& value) {
    values.emplace_back(name, fmt::format("{}", value));
  };
  const std::vector<LayerKind>& kinds = config.layer_kinds;
  add("layer_types", Marks(kinds, [](const LayerKind& kind) {
        return kind.slides ? 'S' : 'F';
      }));
  add("sliding_window", config.window);
  add("rope_parameters.sliding_attention", gemma.sliding_rope.Describe());
  add("global_head_dim", kinds.back().head_dim);
  add("num_global_key_value_heads", kinds.back().kv_heads);
  add("attention_k_eq_v", gemma.keys_are_values);
  add("num_kv_shared_layers",
      config.layers - std::ranges::count_if(kinds, &LayerKind::owns_kv));
  add("use_double_wide_mlp", gemma.double_wide_mlp);
  add("hidden_size_per_layer_input", gemma.layer_input_size);
  add("final_logit_softcapping", gemma.logit_cap);
  add("use_bidirectional_attention",
      config.bidirectional_images ? "vision" : "none");
  add("pad_token_id", config.image_fill_token);
}

}  // namespace

ModelConfig ReadTextConfig(const ConfigReader& file, const ConfigReader& reader,
                           const Architecture& architecture) {
  ModelConfig config{.model_type = std::string(architecture.model_type)};
  ReadSizes(reader, architecture, config);
  config.norm_eps = static_cast<float>(
      reader.Number("rms_norm_eps", 0, 1, architecture.default_norm_eps));
  config.tied_embeddings =
      file.Bool("tie_word_embeddings", architecture.default_tied) ||
      reader.Bool("tie_word_embeddings", false);
  config.layer_kinds.resize(config.layers);
  architecture.configure(reader, config);
  config.max_positions =
      std::max(config.max_positions, config.rope.ExtendedPositions());
  reader.ExpectBool("is_causal", true);
  return config;
}

void ReadGroupedHeads(const ConfigReader& reader, int32_t default_kv_heads,
                      RopeDefaults defaults, ModelConfig& config) {
  const char* const key = "num_key_value_heads";
  config.kv_heads =
      reader.Int(key, 1, kMaxHeads,
                 reader.IsNull(key) ? config.q_heads : default_kv_heads);
  if (config.q_heads % config.kv_heads != 0) {
    reader.Reject(key, fmt::format("it must divide num_attention_heads, {}",
                                   config.q_heads));
  }
  if (defaults.head_dim == 0)
    defaults.head_dim = config.hidden_size / config.q_heads;
  defaults.head_dim = config.head_dim =
      ReadRotatedSize(reader, "head_dim", defaults.head_dim);
  config.rope = ReadRopeConfig(reader, config.max_positions, defaults);
}

int32_t ReadRotatedSize(const ConfigReader& reader, std::string_view key,
                        int32_t fallback) {
  const int32_t size = reader.Int(key, 2, kMaxHeadDim, fallback);
  if (size % 2 == 0 && size >= 2 && size <= kMaxHeadDim) return size;
  reader.Reject(key,
                fmt::format("heads of size {} cannot be rotated: it must be "
                            "even, from 2 to {}",
                            size, kMaxHeadDim));
  return 2;
}

int32_t ReadExpertsPerToken(const ConfigReader& reader, int32_t candidates,
                            int32_t fallback) {
  const char* const key = "num_experts_per_tok";
  const int32_t count = reader.Int(key, 1, kMaxExperts, fallback);
  if (count > candidates) {
    reader.Reject(key, fmt::format("a token cannot choose {} of {} experts",
                                   count, candidates));
  }
  return count;
}

void ExpectSiluAndLayerType(const ConfigReader& reader,
                            std::string_view implemented) {
  if (reader.String("hidden_act", "") != "swish")
    reader.ExpectString("hidden_act", "silu");
  for (const std::string& type : reader.Strings("layer_types")) {
    if (type != implemented) {
      reader.Reject("layer_types", fmt::format("only {} is implemented, not {}",
                                               implemented, type));
    }
  }
}

LayerKind ModelConfig::KindOf(int32_t index) const {
  LayerKind kind;
  if (!layer_kinds.empty()) kind = layer_kinds[std::min(index, layers - 1)];
  if (kind.kv_heads == 0) kind.kv_heads = kv_heads;
  if (kind.head_dim == 0) kind.head_dim = head_dim;
  if (layer_kinds.empty() || index < layers) return kind;
  // It runs apart from the target, whose selection it therefore cannot reuse.
  if (kind.selection == Selection::kSharedTokens)
    kind.selection = Selection::kTokens;
  kind.has_experts = experts.count > 0;
  return kind;
}

std::optional<int32_t> ModelConfig::LastKvLayer(bool slides) const {
  for (int32_t index = layers - 1; index >= 0; --index) {
    const LayerKind kind = KindOf(index);
    if (kind.slides == slides && kind.owns_kv()) return index;
  }
  return std::nullopt;
}

NamedValues ModelConfig::Arithmetic() const {
  const auto text = [](auto value) { return fmt::format("{}", value); };
  NamedValues values = {{"model_type", model_type},
                        {"vocab_size", text(vocab_size)},
                        {"hidden_size", text(hidden_size)},
                        {"intermediate_size", text(intermediate_size)},
                        {"num_hidden_layers", text(layers)},
                        {"num_attention_heads", text(q_heads)},
                        {"num_key_value_heads", text(kv_heads)},
                        {"head_dim", text(head_dim)},
                        {"rms_norm_eps", text(norm_eps)},
                        {"tie_word_embeddings", text(tied_embeddings)},
                        {"attention_bias", text(output_bias)},
                        {"mlp_bias", text(mlp_bias)},
                        {"rope_parameters", rope.Describe()}};
  const auto add = [&](const char* name, const auto& value) {
    values.emplace_back(name, text(value));
  };
  if (latent) {
    add("q_lora_rank", latent->q_rank);
    add("kv_lora_rank", latent->kv_rank);
    add("qk_nope_head_dim", latent->nope_dim);
    add("qk_rope_head_dim", rope.dim);
    add("v_head_dim", latent->value_dim);
    add("rope_interleave", latent->interleaved);
  } else if (gemma) {
    AddGemma(*this, *gemma, values);
  } else if (rope.dim != head_dim) {
    add("rotary_dim", rope.dim);
  }
  if (index.heads > 0) {
    // Dense, full indexer, shared indexer, blocks.
    add(latent ? "indexer_types" : "layer_types",
        Marks(layer_kinds, [](LayerKind kind) {
          return "DFSB"[static_cast<int>(kind.selection)];
        }));
    add("index_n_heads", index.heads);
    add("index_head_dim", index.dim);
    add(latent ? "index_topk" : "index_topk_blocks", index.top_k);
    add("indexer_rope_interleave", index.interleaved);
    add("index_block_size", index.block_size);
    add("index_local_blocks", index.local_blocks);
  }
  if (experts.count > 0) {
    add("mlp_layer_types", Marks(layer_kinds, [](LayerKind kind) {
          return kind.has_experts ? 'S' : 'D';
        }));
    add("num_experts", experts.count);
    add("num_experts_per_tok", experts.per_token);
    add("moe_intermediate_size", experts.width);
    add("shared_intermediate_size", experts.shared_width);
    add("n_group", experts.groups);
    add("topk_group", experts.chosen_groups);
    add("norm_topk_prob", experts.normalize);
    add("routed_scaling_factor", experts.scale);
  }
  if (!weights.empty()) add("quantization", weights.Describe());
  if (gating.up_offset != 0) {
    add("swiglu_alpha", gating.alpha);
    add("swiglu_limit", gating.limit);
  }
  if (vision) {
    values.insert(values.end(), vision->arithmetic.begin(),
                  vision->arithmetic.end());
  }
  return values;
}

absl::StatusOr<ModelConfig> ReadModelConfig(const std::string& model_dir) {
  BATON_ASSIGN_OR_RETURN(const ConfigReader file,
                         ConfigReader::Open(model_dir + "/config.json"));
  const Architecture* architecture = FindArchitecture(file);
  if (architecture == nullptr) return file.status();

  const ConfigReader reader =
      architecture->multimodal ? file.Section("text_config") : file;
  ModelConfig config = ReadTextConfig(file, reader, *architecture);
  BATON_RETURN_IF_ERROR(file.status());
  if (architecture->multimodal) {
    (config.gemma ? config.body_name : config.tensor_prefix) +=
        "language_model.";
  }
  BATON_ASSIGN_OR_RETURN(config.vision, ReadVisionConfig(model_dir, file));
  // So that penalties count the placeholder, as in transformers, and no word.
  if (config.vision && !config.gemma &&
      config.vision->format->placeholder < config.vocab_size) {
    config.image_fill_token = config.vision->format->placeholder;
  }
  const auto weights = WeightQuantization::Read(model_dir);
  config.weights = weights.value_or(WeightQuantization());
  config.weights_support = weights.status();
  return config;
}

ModelConfig ReadDraftLayerConfig(const ConfigReader& reader) {
  RejectQuantizedWeights(reader);
  if (Lists(reader, kLatentEagle3)) {
    return ReadTextConfig(reader, reader, kLatentEagle3);
  }
  const std::string type = reader.String("model_type", kLlama.model_type);
  for (const Architecture* architecture : kArchitectures) {
    if (type != architecture->model_type) continue;
    ModelConfig config = ReadTextConfig(reader, reader, *architecture);
    if (!config.gemma) return config;
  }
  reader.Reject("model_type", "no drafter of this architecture is implemented");
  return {};
}

}  // namespace baton
