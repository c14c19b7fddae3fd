// Qwen2 (and 2.5), with biased queries, keys and values; Qwen3, which norms
// each query and key head instead.
#include <limits>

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
  config.qkv_bias = true;
  RejectSlidingWindow(reader, config);
}

void ConfigureQwen3(const ConfigReader& reader, ModelConfig& config) {
  config.qkv_bias = config.output_bias = reader.Bool("attention_bias", false);
  config.qk_norm = true;
  RejectSlidingWindow(reader, config);
}

}  // namespace

const Architecture kQwen2{.model_type = "qwen2",
                          .class_name = "Qwen2ForCausalLM",
                          .default_max_positions = 32768,
                          .configure = ConfigureQwen2};

const Architecture kQwen3{.model_type = "qwen3",
                          .class_name = "Qwen3ForCausalLM",
                          .default_max_positions = 32768,
                          .default_head_dim = 128,
                          .configure = ConfigureQwen3};

}  // namespace baton
