#include "engine/model/generation_config.h"

#include <algorithm>
#include <limits>
#include <set>

#include "common/files.h"
#include "common/status.h"
#include "engine/model/config_reader.h"

namespace baton {

absl::StatusOr<GenerationConfig> ReadGenerationConfig(
    const std::string& model_dir) {
  GenerationConfig config;
  std::set<int32_t> eos;
  BATON_ASSIGN_OR_RETURN(const ConfigReader model,
                         ConfigReader::Open(model_dir + "/config.json"));
  for (const ConfigReader& holder : {model, model.Section("text_config")}) {
    for (const int32_t id : holder.TokenIds("eos_token_id")) eos.insert(id);
  }
  BATON_RETURN_IF_ERROR(model.status());

  if (const std::string path = model_dir + "/generation_config.json";
      FileExists(path)) {
    BATON_ASSIGN_OR_RETURN(const ConfigReader reader, ConfigReader::Open(path));
    for (const int32_t id : reader.TokenIds("eos_token_id")) eos.insert(id);
    const auto read = [&](const char* key, double min, double max,
                          float& value) {
      value = static_cast<float>(reader.Number(key, min, max, value));
    };
    read("temperature", 0, 100, config.temperature);
    read("top_p", 1e-9, 1, config.top_p);
    read("min_p", 0, 1, config.min_p);
    read("repetition_penalty", 1e-3, 100, config.repetition_penalty);
    config.top_k = std::max(
        0, reader.Int("top_k", -1, std::numeric_limits<int32_t>::max(), 0));
    BATON_RETURN_IF_ERROR(reader.status());
  }
  config.eos_tokens.assign(eos.begin(), eos.end());
  return config;
}

}  // namespace baton
