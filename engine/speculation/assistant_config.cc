#include <fmt/core.h>

#include <optional>
#include <string_view>

#include "common/status.h"
#include "engine/model/architectures.h"
#include "engine/speculation/assistant.h"

namespace baton {
namespace {

constexpr char kSharedKey[] = "num_kv_shared_layers";

void Expect(const ConfigReader& reader, std::string_view key, int32_t value,
            std::string_view what, int32_t wanted) {
  if (value == wanted) return;
  reader.Reject(
      key, fmt::format("the assistant's {} is {}, and the target's {}", what,
                       value, wanted));
}

// Each layer reads the last of the target's that is of its type.
void ShareLayers(const ConfigReader& text, const ModelConfig& target,
                 ModelConfig& model) {
  if (const int32_t shared = text.Int(kSharedKey, 0, kMaxLayers, 0);
      shared != 0 && shared != model.layers) {
    text.Reject(kSharedKey, "every layer of an assistant is shared");
  }
  for (LayerKind& kind : model.layer_kinds) {
    const std::optional<int32_t> source = target.LastKvLayer(kind.slides);
    if (!source) {
      text.Reject("layer_types", "the target has no sliding layer to read");
      return;
    }
    kind.kv_source = *source;
    const auto key = [&](const char* sliding, const char* full) {
      if (kind.slides) return sliding;
      return text.Has("per_layer_config") ? "per_layer_config" : full;
    };
    const LayerKind theirs = target.KindOf(*source);
    Expect(text, key("head_dim", "global_head_dim"), kind.head_dim, "head size",
           theirs.head_dim);
    Expect(text, key("num_key_value_heads", "num_global_key_value_heads"),
           kind.kv_heads, "number of KV heads", theirs.kv_heads);
    if (kind.slides)
      Expect(text, "sliding_window", model.window, "window", target.window);
  }
}

void ReadClusters(const ConfigReader& file, AssistantConfig& config) {
  if (!file.Bool("use_ordered_embeddings", false)) return;
  const int32_t vocab_size = config.model.vocab_size;
  config.clusters = file.Int("num_centroids", 1, kMaxWidth, 2048);
  if (vocab_size % config.clusters != 0) {
    file.Reject("num_centroids",
                fmt::format("it must divide the vocabulary of {}", vocab_size));
  }
  const char* const key = "centroid_intermediate_top_k";
  config.chosen_clusters = file.Int(key, 1, kMaxWidth, 32);
  if (config.chosen_clusters > config.clusters) {
    file.Reject(key, fmt::format("there are {} centroids", config.clusters));
  }
}

}  // namespace

bool IsAssistant(const ConfigReader& file) {
  return file.String("model_type", "") == "gemma4_assistant";
}

absl::StatusOr<AssistantConfig> ReadAssistantConfig(const std::string& dir,
                                                    const ConfigReader& file,
                                                    const ModelConfig& target) {
  if (!target.gemma) {
    file.Reject("model_type",
                fmt::format("it drafts for Gemma-4 alone, and the target is {}",
                            target.model_type));
  }
  if (file.Has("quantization_config")) {
    file.Reject("quantization_config", "a drafter's weights must be plain");
  }
  const ConfigReader text = file.Section("text_config");
  text.ExpectString("model_type", kGemma4Text.model_type);
  text.ExpectBool("enable_moe_block", false);
  text.ExpectBool("use_double_wide_mlp", false);
  if (const char* const key = "hidden_size_per_layer_input";
      text.Int(key, 0, kMaxWidth) != 0) {
    text.Reject(key, "an assistant has no per-layer inputs");
  }
  AssistantConfig config{
      .dir = dir,
      .model = ReadTextConfig(file, text.Without(kSharedKey), kGemma4Text)};
  BATON_RETURN_IF_ERROR(file.status());

  const char* const width_key = "backbone_hidden_size";
  Expect(file, width_key, file.Int(width_key, 1, kMaxWidth, 1536),
         "input's hidden size", target.hidden_size);
  Expect(text, "vocab_size", config.model.vocab_size, "vocabulary",
         target.vocab_size);
  ShareLayers(text, target, config.model);
  ReadClusters(file, config);
  BATON_RETURN_IF_ERROR(file.status());
  return config;
}

}  // namespace baton
