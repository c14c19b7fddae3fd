// Kimi K2.5, whose text model, Kimi K2, is DeepSeek-V3 under another name.
#include "engine/model/architectures.h"

namespace baton {
namespace {

void Configure(const ConfigReader& reader, ModelConfig& config) {
  if (reader.String("model_type", "") != kKimiK2.model_type) {
    reader.ExpectString("model_type", kDeepseekV3.model_type);
  }
  kDeepseekV3.configure(reader, config);
}

}  // namespace

const Architecture kKimiK2{.model_type = "kimi_k2",
                           .class_name = "DeepseekV3ForCausalLM",
                           .default_max_positions = 4096,
                           .configure = Configure};

const Architecture kKimiK25{
    .model_type = "kimi_k25",
    .class_name = "KimiK25ForConditionalGeneration",
    .saved_class_name = "Kimi_K25ForConditionalGeneration",
    .default_max_positions = 4096,
    .multimodal = true,
    .configure = Configure};

}  // namespace baton
