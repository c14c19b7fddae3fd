#include "engine/speculation/draft_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "common/files.h"
#include "common/status.h"
#include "engine/model/config_reader.h"
#include "engine/speculation/assistant.h"

namespace baton {
namespace {

constexpr int32_t kDefaultDrafts = 3;
constexpr char kNestedKey[] = "eagle_config";
constexpr char kTapsKey[] = "eagle_aux_hidden_state_layer_ids";

// Two layouts are published. That of the speculators library nests the layer's
// config; that of EAGLE's authors and of SpecForge is a Llama config with more
// keys, some of them under eagle_config.
bool IsSpeculatorsLayout(const ConfigReader& reader) {
  return reader.Has("speculators_model_type") ||
         reader.Has("transformer_layer_config");
}

// A setting of the flat layout may stand in either place.
ConfigReader HolderOf(const ConfigReader& reader, std::string_view key) {
  ConfigReader nested = reader.Section(kNestedKey);
  return nested.Has(key) ? nested : reader;
}

bool Flag(const ConfigReader& reader, std::string_view key, bool fallback) {
  return HolderOf(reader, key).Bool(key, fallback);
}

// At the top level, where vLLM reads them, the ids name layers' inputs. Under
// eagle_config, where SGLang does, they name outputs, except in the heads that
// spell out the default there.
void ReadTaps(const ConfigReader& reader, const ModelConfig& target,
              Eagle3Config& config) {
  const ConfigReader holder = HolderOf(reader, kTapsKey);
  const std::vector<int32_t> usual = {2, target.layers / 2, target.layers - 3};
  std::vector<int32_t> ids = holder.Ints(kTapsKey, 0, INT32_MAX);
  if (ids.empty()) ids = usual;
  if (ids.size() != config.taps.size()) {
    holder.Reject(kTapsKey, "EAGLE-3 reads three of the target's layers");
    return;
  }
  const bool outputs = ids != usual && reader.Section(kNestedKey).Has(kTapsKey);
  const int32_t shift = outputs ? 1 : 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0 || ids[i] >= target.layers - shift) {
      holder.Reject(
          kTapsKey,
          fmt::format("the drafter reads the {} of layers {}, but the target "
                      "has {} layers{}",
                      outputs ? "outputs" : "inputs", fmt::join(ids, ", "),
                      target.layers,
                      outputs ? ", and the last one's is not offered" : ""));
      return;
    }
    config.taps[i] = ids[i] + shift;
  }
}

// Variants that would load, and then draft badly.
void RejectUnimplemented(const ConfigReader& reader) {
  if (reader.String("speculators_model_type", "eagle3") != "eagle3") {
    reader.Reject("speculators_model_type", "only eagle3 is implemented");
  }
  constexpr std::pair<std::string_view, bool> kFixedFlags[] = {
      {"use_aux_hidden_state", true},
      {"use_input_layernorm_in_first_layer", true},
      {"use_last_layernorm", true},
      {"use_mtp_layernorm", false},
      {"parallel_drafting", false},
      {"bias", false}};
  for (const auto& [key, value] : kFixedFlags) {
    if (Flag(reader, key, value) == value) continue;
    HolderOf(reader, key)
        .Reject(key, fmt::format("only {} is implemented", value));
  }
  if (reader.Number("logit_scale", 0, 1e6, 1) != 1) {
    reader.Reject("logit_scale", "only 1 is implemented");
  }
}

// These classes have a Llama layer, whichever family model_type names.
bool HasLlamaLayer(const ConfigReader& reader) {
  return std::ranges::any_of(reader.Strings("architectures"),
                             [](const std::string& name) {
                               return name == "LlamaForCausalLMEagle3" ||
                                      name == "Eagle3LlamaForCausalLM";
                             });
}

int32_t ReadWindow(const ConfigReader& reader) {
  const bool slides = reader.Has("layer_types")
                          ? reader.Strings("layer_types") ==
                                std::vector<std::string>{"sliding_attention"}
                          : reader.Bool("use_sliding_window", false);
  return slides ? reader.Int("sliding_window", 0, INT32_MAX, 0) : 0;
}

ModelConfig ReadLayer(ConfigReader reader, bool llama) {
  if (ReadWindow(reader) > 0)
    reader = reader.Without("layer_types").Without("use_sliding_window");
  return ReadDraftLayerConfig(llama ? reader.Without("model_type") : reader);
}

void CheckFit(const ConfigReader& reader, const ConfigReader& layer_reader,
              const ModelConfig& layer, const ModelConfig& target) {
  const auto expect = [](const ConfigReader& holder, std::string_view key,
                         int32_t value, std::string_view what, int32_t wanted) {
    if (value == wanted) return;
    holder.Reject(key, fmt::format("the target's {} is {}", what, wanted));
  };
  // A head may have a width of its own, if it states the target's.
  if (reader.Has("target_hidden_size")) {
    expect(reader, "target_hidden_size",
           reader.Int("target_hidden_size", 1, INT32_MAX), "hidden size",
           target.hidden_size);
  } else {
    expect(layer_reader, "hidden_size", layer.hidden_size, "hidden size",
           target.hidden_size);
  }
  expect(layer_reader, "vocab_size", layer.vocab_size, "vocabulary",
         target.vocab_size);
  if (layer.layers != 1) {
    layer_reader.Reject("num_hidden_layers",
                        "only drafters of one layer are implemented");
  }
}

absl::StatusOr<Eagle3Config> ReadEagle3Config(const std::string& dir,
                                              const ConfigReader& reader,
                                              const ModelConfig& target) {
  RejectUnimplemented(reader);
  const bool speculators = IsSpeculatorsLayout(reader);
  const ConfigReader layer_reader =
      speculators ? reader.Section("transformer_layer_config") : reader;
  Eagle3Config config{
      .dir = dir,
      .layer = ReadLayer(layer_reader, HasLlamaLayer(reader)),
      .window = ReadWindow(layer_reader),
      .norm_before_residual = Flag(reader, "norm_before_residual", speculators),
      .norm_before_fc = Flag(reader, "norm_before_fc", false),
      .fc_norm = Flag(reader, "fc_norm", Flag(reader, "use_aux_norm", false)),
      .norm_output = Flag(reader, "norm_output", false)};
  BATON_RETURN_IF_ERROR(reader.status());
  CheckFit(reader, layer_reader, config.layer, target);
  config.vocab_size =
      reader.Int("draft_vocab_size", 1, target.vocab_size, target.vocab_size);
  ReadTaps(reader, target, config);
  BATON_RETURN_IF_ERROR(reader.status());
  return config;
}

absl::Status ReadCheckpoint(const std::string& dir, const ModelConfig& target,
                            DraftConfig& config) {
  if (!FileExists(dir + "/config.json")) {
    return NotFound(
        "--draft {}: it is neither none, mtp nor ngram, nor a folder with an "
        "EAGLE-3 drafter's config.json, or a Gemma-4 assistant's",
        dir);
  }
  BATON_ASSIGN_OR_RETURN(const ConfigReader reader,
                         ConfigReader::Open(dir + "/config.json"));
  if (IsAssistant(reader)) {
    config.kind = DraftKind::kAssistant;
    BATON_ASSIGN_OR_RETURN(config.assistant,
                           ReadAssistantConfig(dir, reader, target));
  } else {
    config.kind = DraftKind::kEagle3;
    BATON_ASSIGN_OR_RETURN(config.eagle3,
                           ReadEagle3Config(dir, reader, target));
  }
  return absl::OkStatus();
}

}  // namespace

std::string_view NameOf(DraftKind kind) {
  constexpr std::string_view kNames[] = {"none", "ngram", "mtp", "eagle3",
                                         "assistant"};
  return kNames[static_cast<int>(kind)];
}

DraftLayer DraftConfig::LayerIn(const ModelConfig& target) const {
  if (kind == DraftKind::kMtp) return {&target, target.layers};
  if (kind == DraftKind::kEagle3) return {&eagle3.layer, 0};
  return {};
}

NamedValues DraftConfig::Arithmetic() const {
  if (!HasState()) return {};
  NamedValues values = {{"draft", std::string(NameOf(kind))}};
  // The others leave nothing that depends on settings of their own.
  if (kind != DraftKind::kEagle3) return values;
  for (auto& [name, value] : eagle3.layer.Arithmetic()) {
    values.emplace_back("draft." + name, std::move(value));
  }
  const auto add = [&](const char* name, const auto& value) {
    values.emplace_back(std::string("draft.") + name, fmt::format("{}", value));
  };
  add(kTapsKey, fmt::format("{}", fmt::join(eagle3.taps, ",")));
  add("norm_before_residual", eagle3.norm_before_residual);
  add("norm_before_fc", eagle3.norm_before_fc);
  add("fc_norm", eagle3.fc_norm);
  add("norm_output", eagle3.norm_output);
  return values;
}

bool IsDraftCheckpoint(std::string_view draft) {
  return draft != "none" && draft != "ngram" && draft != "mtp";
}

absl::StatusOr<DraftConfig> ReadDraftConfig(const EngineOptions& options,
                                            const ModelConfig& target) {
  if (options.draft == "none") {
    if (options.draft_tokens <= 0) return DraftConfig{};
    return InvalidArgument(
        "--draft-tokens {} needs a drafter: --draft mtp, ngram or a folder",
        options.draft_tokens);
  }
  if (options.draft_tokens == 0) {
    return InvalidArgument(
        "--draft {} with --draft-tokens 0 would draft nothing; use --draft "
        "none",
        options.draft);
  }
  DraftConfig config{.tokens = options.draft_tokens > 0 ? options.draft_tokens
                                                        : kDefaultDrafts,
                     .dynamic = options.draft_budget == "dynamic"};
  if (IsDraftCheckpoint(options.draft)) {
    BATON_RETURN_IF_ERROR(ReadCheckpoint(options.draft, target, config));
  } else if (options.draft == "ngram") {
    config.kind = DraftKind::kNgram;
  } else if (target.mtp_layers > 0) {
    config.kind = DraftKind::kMtp;
  } else {
    return InvalidArgument(
        "--draft mtp: this checkpoint has no MTP layer "
        "(num_nextn_predict_layers in config.json is 0 or absent, or counts "
        "MiniMax's modules, which are not implemented); --draft ngram works "
        "with any model");
  }
  return config;
}

}  // namespace baton
