#include "engine/model/config.h"

#include <algorithm>

#include "common/status.h"
#include "engine/model/architectures.h"
#include "engine/model/config_reader.h"

namespace baton {
namespace {

// Generous, and small enough that products of two sizes fit their types.
constexpr int32_t kMaxWidth = 1 << 22;
constexpr int32_t kMaxHeads = 1 << 10;
constexpr int32_t kMaxHeadDim = 1 << 11;
constexpr int32_t kMaxLayers = 1 << 10;

const Architecture* FindArchitecture(const ConfigReader& reader) {
  const std::string type = reader.String("model_type", "");
  const std::vector<std::string> classes = reader.Strings("architectures");
  const auto lists = [&](std::string_view name) {
    return std::ranges::find(classes, name) != classes.end();
  };
  std::string known;
  for (const Architecture* candidate : kArchitectures) {
    if (type.empty() ? lists(candidate->class_name)
                     : type == candidate->model_type) {
      if (classes.empty() || lists(candidate->class_name)) return candidate;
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
  config.kv_heads =
      reader.Int("num_key_value_heads", 1, kMaxHeads, config.q_heads);
  config.head_dim = reader.Int("head_dim", 2, kMaxHeadDim,
                               architecture.default_head_dim.value_or(
                                   config.hidden_size / config.q_heads));
  config.max_positions = reader.Int("max_position_embeddings", 2, kMaxPositions,
                                    architecture.default_max_positions);
  if (config.q_heads % config.kv_heads != 0) {
    reader.Reject(
        "num_key_value_heads",
        fmt::format("it must divide num_attention_heads, {}", config.q_heads));
  }
  if (config.head_dim % 2 != 0 || config.head_dim < 2 ||
      config.head_dim > kMaxHeadDim) {
    reader.Reject("head_dim",
                  fmt::format("heads of size {} cannot be rotated: it must be "
                              "even, from 2 to {}",
                              config.head_dim, kMaxHeadDim));
  }
}

void RejectUnimplemented(const ConfigReader& reader) {
  const std::string activation = reader.String("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    reader.Reject("hidden_act", "only \"silu\" is implemented");
  }
  if (reader.Has("quantization_config")) {
    reader.Reject("quantization_config",
                  "quantised weights are not implemented");
  }
  if (!reader.Bool("is_causal", true)) {
    reader.Reject("is_causal", "only causal attention is implemented");
  }
  for (const std::string& type : reader.Strings("layer_types")) {
    if (type != "full_attention") {
      reader.Reject(
          "layer_types",
          fmt::format("only full_attention is implemented, not {}", type));
    }
  }
}

ModelConfig Configure(const ConfigReader& reader,
                      const Architecture& architecture) {
  ModelConfig config{.model_type = std::string(architecture.model_type)};
  ReadSizes(reader, architecture, config);
  config.norm_eps =
      static_cast<float>(reader.Number("rms_norm_eps", 0, 1, 1e-6));
  config.tied_embeddings = reader.Bool("tie_word_embeddings", false);
  config.rope = ReadRopeConfig(reader, config.max_positions);
  config.max_positions =
      std::max(config.max_positions, config.rope.ExtendedPositions());
  architecture.configure(reader, config);
  RejectUnimplemented(reader);
  return config;
}

}  // namespace

NamedValues ModelConfig::Arithmetic() const {
  const auto text = [](auto value) { return fmt::format("{}", value); };
  return {{"model_type", model_type},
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
}

absl::StatusOr<ModelConfig> ReadModelConfig(const std::string& model_dir) {
  BATON_ASSIGN_OR_RETURN(const ConfigReader reader,
                         ConfigReader::Open(model_dir + "/config.json"));
  const Architecture* architecture = FindArchitecture(reader);
  if (architecture == nullptr) return reader.status();

  ModelConfig config = Configure(reader, *architecture);
  BATON_RETURN_IF_ERROR(reader.status());
  return config;
}

ModelConfig ReadDraftLayerConfig(const ConfigReader& reader) {
  const std::string type = reader.String("model_type", kLlama.model_type);
  for (const Architecture* architecture : kArchitectures) {
    if (type == architecture->model_type)
      return Configure(reader, *architecture);
  }
  reader.Reject("model_type", "no drafter of this architecture is implemented");
  return {};
}

}  // namespace baton
