// Llama 2 and 3, and the many models published under that name.
#include "engine/model/architectures.h"

namespace baton {
namespace {

void Configure(const ConfigReader& reader, ModelConfig& config) {
  ReadGroupedHeads(reader, config.q_heads, {}, config);
  ExpectSiluAndLayerType(reader, "full_attention");
  config.qkv_bias = config.output_bias = reader.Bool("attention_bias", false);
  config.mlp_bias = reader.Bool("mlp_bias", false);
}

}  // namespace

const Architecture kLlama{.model_type = "llama",
                          .class_name = "LlamaForCausalLM",
                          .default_max_positions = 2048,
                          .configure = Configure};

}  // namespace baton
