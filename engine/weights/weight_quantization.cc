// Each tool that quantises checkpoints has its own words for the same few
// schemes. What they say of activations and the cache is not read: Baton scales
// those as it runs.
#include "engine/weights/weight_quantization.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/files.h"
#include "common/status.h"
#include "engine/model/config_reader.h"
#include "engine/weights/module_pattern.h"

namespace baton {

struct WeightQuantization::Rules {
  struct Group {
    WeightScheme scheme;
    std::vector<ModulePattern> targets;  // Empty for every linear module.
  };

  std::vector<Group> groups;
  ModuleIndex targets;  // Those of `groups`, by their places.
  ModuleIndex skipped;
  bool spares_head = false;  // Whether or not `skipped` says so.
  bool at_load = false;
};

namespace {

using kernels::Encoding;
using Rules = WeightQuantization::Rules;

constexpr int32_t kMaxBlock = 1 << 20;
constexpr WeightScheme kTensorFp8 = {Encoding::kFp8};
constexpr WeightScheme kChannelFp8 = {Encoding::kFp8, 1};
constexpr WeightScheme kBlockFp8 = {Encoding::kFp8, 128, 128};
constexpr WeightScheme kMxFp8 = {Encoding::kFp8, 1, 32};
constexpr WeightScheme kNvFp4 = {Encoding::kNvFp4, 1, 16};
constexpr WeightScheme kMxFp4 = {Encoding::kMxFp4, 1, 32};

// Not routers, an indexer's head weights, or MTP's join.
constexpr std::string_view kProjections[] = {"q_proj",
                                             "k_proj",
                                             "v_proj",
                                             "o_proj",
                                             "q_a_proj",
                                             "q_b_proj",
                                             "kv_b_proj",
                                             "kv_a_proj_with_mqa",
                                             "wq_b",
                                             "wk",
                                             "index_q_proj",
                                             "index_k_proj",
                                             "gate_proj",
                                             "gate_up_proj",
                                             "up_proj",
                                             "down_proj",
                                             "w1",
                                             "w2",
                                             "w3"};

std::vector<ModulePattern> ReadPatterns(const ConfigReader& reader,
                                        std::string_view key,
                                        const std::vector<std::string>& texts) {
  std::vector<ModulePattern> patterns;
  for (const std::string& text : texts) {
    if (auto pattern = ModulePattern::Parse(text)) {
      patterns.push_back(std::move(*pattern));
    } else {
      reader.Reject(key, text + " is no regular expression");
    }
  }
  return patterns;
}

// For a section whose keys are patterns.
template <typename ReadScheme>
void ReadOverrides(const ConfigReader& reader, std::string_view key,
                   const ReadScheme& read, Rules& rules) {
  const ConfigReader section = reader.Section(key);
  for (const std::string& module : section.Keys()) {
    rules.groups.push_back(
        {read(section.Section(module)), ReadPatterns(reader, key, {module})});
  }
}

WeightScheme ReadBlockFp8(const ConfigReader& reader, std::string_view key) {
  const std::vector<int32_t> block = reader.Ints(key, 1, kMaxBlock);
  if (block.size() == 2) return {Encoding::kFp8, block[0], block[1]};
  reader.Reject(key, "expected a block's rows and columns");
  return kBlockFp8;
}

WeightScheme ReadFp4(const ConfigReader& reader) {
  const int32_t group = reader.Int("group_size", 1, kMaxBlock);
  if (group == kNvFp4.block_cols) return kNvFp4;
  reader.ExpectNumber("group_size", kMxFp4.block_cols);
  return kMxFp4;
}

// DeepSeek's, and transformers' own.
void ReadFp8(const ConfigReader& reader, Rules& rules) {
  reader.ExpectString("fmt", "e4m3");
  const char* const key = "weight_block_size";
  rules.groups = {{reader.Has(key) ? ReadBlockFp8(reader, key) : kTensorFp8}};
  rules.spares_head = true;
}

WeightScheme ReadCompressedScheme(const ConfigReader& weights) {
  weights.ExpectBool("symmetric", true);
  const std::string type = weights.String("type", "int");
  const std::string strategy = weights.String("strategy", "tensor");
  const int32_t bits = weights.Int("num_bits", 1, 64, 8);
  if (type == "float" && bits == 4) return ReadFp4(weights);
  if (type != "float") weights.ExpectString("type", "int");
  if (bits != (type == "float" ? 8 : 4)) {
    weights.Reject("num_bits", fmt::format("{}{} weights are not implemented; "
                                           "float8, float4 and int4 are",
                                           type, bits));
  }
  const Encoding encoding = bits == 8 ? Encoding::kFp8 : Encoding::kInt4;
  if (strategy == "tensor") return {encoding};
  if (strategy == "channel") return {encoding, 1};
  if (strategy == "group") {
    return {encoding, 1, weights.Int("group_size", 1, kMaxBlock)};
  }
  if (strategy != "block" || encoding != Encoding::kFp8) {
    weights.Reject("strategy",
                   "tensor, channel, group and FP8's block are implemented");
  }
  return ReadBlockFp8(weights, "block_structure");
}

void ReadCompressedTensors(const ConfigReader& reader, Rules& rules) {
  if (reader.String("format", "") == "marlin-24") {
    reader.Reject("format", "it is not implemented");
  }
  reader.Section("sparsity_config").ExpectString("format", "dense");
  if (!reader.Section("transform_config").empty()) {
    reader.Reject("transform_config", "transforms are not implemented");
  }
  const ConfigReader groups = reader.Section("config_groups");
  for (const std::string& name : groups.Keys()) {
    const ConfigReader group = groups.Section(name);
    if (!group.Has("weights")) continue;
    std::vector<std::string> targets = group.Strings("targets");
    if (std::ranges::count(targets, "Linear") > 0) targets.clear();
    rules.groups.push_back({ReadCompressedScheme(group.Section("weights")),
                            ReadPatterns(group, "targets", targets)});
  }
  // A group that names its modules outranks one that does not.
  std::ranges::stable_partition(
      rules.groups, [](const auto& group) { return !group.targets.empty(); });
}

WeightScheme ReadModelOptScheme(const ConfigReader& reader) {
  constexpr std::pair<std::string_view, WeightScheme> kAlgorithms[] = {
      {"FP8", kTensorFp8},        {"FP8_PER_CHANNEL_PER_TOKEN", kChannelFp8},
      {"FP8_PB_WO", kBlockFp8},   {"FP8_BLOCK_SCALES", kBlockFp8},
      {"NVFP4", kNvFp4},          {"W4A16_NVFP4", kNvFp4},
      {"W4A8_NVFP4_FP8", kNvFp4}, {"MXFP4", kMxFp4},
      {"W4A8_MXFP4_FP8", kMxFp4}, {"MXFP8", kMxFp8}};
  const std::string name =
      absl::AsciiStrToUpper(reader.String("quant_algo", ""));
  std::vector<std::string_view> known;
  for (const auto& [algorithm, scheme] : kAlgorithms) {
    known.push_back(algorithm);
    if (name != algorithm) continue;
    if (IsFourBit(scheme.encoding) && name != "W4A8_NVFP4_FP8") {
      reader.ExpectNumber("group_size", scheme.block_cols);
    }
    return scheme;
  }
  reader.Reject("quant_algo",
                fmt::format("unknown quantisation (supported: {})",
                            fmt::join(known, ", ")));
  return {};
}

void ReadModelOpt(const ConfigReader& reader, Rules& rules) {
  if (reader.String("quant_algo", "") == "MIXED_PRECISION") {
    ReadOverrides(reader, "quantized_layers", ReadModelOptScheme, rules);
  } else if (!reader.IsNull("quant_algo")) {  // Or only its cache is quantised.
    rules.groups = {{ReadModelOptScheme(reader)}};
  }
}

WeightScheme ReadQuarkScheme(const ConfigReader& layer) {
  if (!layer.Has("weight")) return {};
  const ConfigReader weight = layer.Section("weight");
  const std::string type = weight.String("dtype", "");
  if (type == "fp4") {
    weight.ExpectNumber("group_size", kMxFp4.block_cols);
    return kMxFp4;
  }
  if (type != "fp8_e4m3") {
    weight.Reject("dtype", "fp4 and fp8_e4m3 are implemented");
  }
  const std::string scheme = weight.String("qscheme", "per_tensor");
  if (scheme == "per_block") return ReadBlockFp8(weight, "block_size");
  if (scheme == "per_channel") return kChannelFp8;
  weight.ExpectString("qscheme", "per_tensor");
  return kTensorFp8;
}

void ReadQuark(const ConfigReader& reader, Rules& rules) {
  ReadOverrides(reader, "layer_quant_config", ReadQuarkScheme, rules);
  rules.groups.push_back(
      {ReadQuarkScheme(reader.Section("global_quant_config"))});
}

Rules ReadRules(const ConfigReader& section) {
  const ConfigReader reader =
      section.Has("quantization") ? section.Section("quantization") : section;
  const std::string method = reader.String(
      "quant_method", reader.Has("quant_algo") || reader.IsNull("quant_algo")
                          ? "modelopt"
                          : "");
  Rules rules;
  if (method == "fp8") {
    ReadFp8(reader, rules);
  } else if (method == "compressed-tensors") {
    ReadCompressedTensors(reader, rules);
  } else if (method.starts_with("modelopt")) {
    ReadModelOpt(reader, rules);
  } else if (method == "quark") {
    ReadQuark(reader, rules);
  } else if (method == "mxfp8") {
    rules.groups = {{kMxFp8}};
    rules.spares_head = true;
  } else if (method == "mxfp4") {
    rules.groups = {{kMxFp4, ReadPatterns(reader, "", {"experts"})}};
  } else {
    reader.Reject("quant_method",
                  "unknown quantisation (supported: fp8, compressed-tensors, "
                  "modelopt, quark, mxfp4, mxfp8)");
  }
  for (const char* key : {"modules_to_not_convert", "ignored_layers", "ignore",
                          "exclude_modules", "exclude"}) {
    for (const auto& pattern : ReadPatterns(reader, key, reader.Strings(key))) {
      rules.skipped.Add(pattern, 0);
    }
  }
  for (size_t i = 0; i < rules.groups.size(); ++i) {
    for (const auto& pattern : rules.groups[i].targets)
      rules.targets.Add(pattern, i);
  }
  return rules;
}

std::string NameOf(const WeightScheme& scheme) {
  if (scheme.encoding == Encoding::kPlain) return "none";
  if (scheme.encoding == Encoding::kNvFp4) return "nvfp4";
  if (scheme.encoding == Encoding::kMxFp4) return "mxfp4";
  const char* type = scheme.encoding == Encoding::kFp8 ? "fp8" : "int4";
  if (scheme.block_cols > 0) {
    return fmt::format("{} {}x{}", type, scheme.block_rows, scheme.block_cols);
  }
  return fmt::format("{} per {}", type,
                     scheme.block_rows > 0 ? "channel" : "tensor");
}

}  // namespace

WeightQuantization::WeightQuantization(std::shared_ptr<const Rules> rules)
    : rules_(std::move(rules)) {}

absl::StatusOr<WeightQuantization> WeightQuantization::Read(
    const std::string& model_dir) {
  const char* const key = "quantization_config";
  const std::string apart = model_dir + "/hf_quant_config.json";
  BATON_ASSIGN_OR_RETURN(ConfigReader reader,
                         ConfigReader::Open(model_dir + "/config.json"));
  if (!reader.Has(key)) reader = reader.Section("text_config");
  if (reader.Has(key)) {
    reader = reader.Section(key);
  } else if (FileExists(apart)) {
    BATON_ASSIGN_OR_RETURN(reader, ConfigReader::Open(apart));
  } else {
    return WeightQuantization();
  }
  auto rules = std::make_shared<const Rules>(ReadRules(reader));
  BATON_RETURN_IF_ERROR(reader.status());
  return WeightQuantization(std::move(rules));
}

WeightQuantization WeightQuantization::Fp8AtLoad() {
  return WeightQuantization(std::make_shared<const Rules>(
      Rules{.groups = {{kBlockFp8}}, .spares_head = true, .at_load = true}));
}

bool WeightQuantization::at_load() const { return !empty() && rules_->at_load; }

WeightScheme WeightQuantization::SchemeOf(std::string_view name) const {
  if (empty()) return {};
  if (name.ends_with(".weight")) name.remove_suffix(sizeof(".weight") - 1);
  const std::string_view last = name.substr(name.rfind('.') + 1);
  const bool in_layer = std::ranges::count(kProjections, last) > 0 &&
                        name.find("model.layers.") != name.npos &&
                        name.find("vision") == name.npos;
  if (!in_layer && (last != "lm_head" || rules_->spares_head)) return {};

  const std::string module(name);
  const auto& groups = rules_->groups;
  if (groups.empty() || rules_->skipped.Find(module)) return {};
  if (const auto place = rules_->targets.Find(module))
    return groups[*place].scheme;
  const auto general = std::ranges::find_if(
      groups, [](const auto& group) { return group.targets.empty(); });
  return general == groups.end() ? WeightScheme{} : general->scheme;
}

std::string WeightQuantization::Describe() const {
  if (empty() || rules_->groups.empty()) return "none";
  std::set<std::string> names;
  for (const auto& group : rules_->groups) names.insert(NameOf(group.scheme));
  return fmt::format("{}{}", fmt::join(names, " and "),
                     at_load() ? " at load" : "");
}

}  // namespace baton
