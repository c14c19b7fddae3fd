#include "text/settings.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/numbers.h"
#include "common/files.h"
#include "text/json_fields.h"

namespace baton::text {
namespace {

using enum TokenizerClass;

constexpr std::array<std::string_view, 7> kStandardNames = {
    "bos_token", "eos_token", "unk_token", "sep_token",
    "pad_token", "cls_token", "mask_token"};

// What a class takes for each of kStandardNames when the files do not say.
std::array<std::string_view, 7> DefaultTokens(TokenizerClass tokenizer_class) {
  constexpr std::string_view kEnd = "<|endoftext|>";
  switch (tokenizer_class) {
    case kGemma:
      return {"<bos>", "<eos>", "<unk>", "", "<pad>", "", "<mask>"};
    case kGpt2:
      return {kEnd, kEnd, kEnd};
    case kLlama:
      return {"<s>", "</s>", "<unk>"};
    case kQwen2:
    case kQwen35:
      return {"", kEnd, kEnd, "", kEnd};
    default:
      return {};
  }
}

struct ModelFamily {
  std::string_view type_prefix;
  TokenizerClass tokenizer_class;
  bool overrides_files;  // Whether it wins over the class that they name.
};

// AutoTokenizer's choices by model_type. The first that fits applies.
constexpr ModelFamily kFamilies[] = {
    {"deepseek_v", kAsWritten, true}, {"glm", kAsWritten, true},
    {"minimax_m2", kAsWritten, true}, {"ministral", kAsWritten, true},
    {"mistral", kAsWritten, true},    {"mixtral", kAsWritten, true},
    {"phi3", kAsWritten, true},       {"gemma4", kAsWritten, false},
    {"gemma", kGemma, false},         {"gpt2", kGpt2, false},
    {"qwen2_", kQwen2, false},        {"qwen2", kQwen2, true},
    {"qwen3_5", kQwen35, false},      {"qwen3", kQwen2, false},
};

constexpr std::pair<std::string_view, TokenizerClass> kClassNames[] = {
    {"PreTrainedTokenizer", kAsWritten}, {"TokenizersBackend", kAsWritten},
    {"GemmaTokenizer", kGemma},          {"GPT2Tokenizer", kGpt2},
    {"LlamaTokenizer", kLlama},          {"Qwen2Tokenizer", kQwen2},
    {"Qwen3_5Tokenizer", kQwen35},
};

void ChooseClass(std::string_view model_type, std::string_view class_name,
                 Settings& settings) {
  settings.is_kimi =
      model_type.starts_with("kimi_") || class_name == "TikTokenTokenizer";
  if (settings.is_kimi) return;
  for (const ModelFamily& family : kFamilies) {
    if (!model_type.starts_with(family.type_prefix)) continue;
    settings.tokenizer_class = family.tokenizer_class;
    if (family.overrides_files) return;
    break;
  }
  if (class_name.empty()) return;
  if (class_name.ends_with("Fast")) class_name.remove_suffix(4);
  for (const auto& [name, tokenizer_class] : kClassNames) {
    if (name != class_name) continue;
    settings.tokenizer_class = tokenizer_class;
    return;
  }
  settings.unsupported = fmt::format("tokenizer_class {}", class_name);
}

AddedToken ParseSpecialToken(const Json& json, const char* what) {
  AddedToken token = json.is_object()
                         ? ParseAddedToken(json)
                         : AddedToken{.content = AsString(json, what)};
  token.special = true;
  token.normalized = BoolField(json, "normalized", false);
  return token;
}

// Gathers the special tokens of several files; a later file wins.
class SpecialTokens {
 public:
  explicit SpecialTokens(TokenizerClass tokenizer_class) {
    const auto defaults = DefaultTokens(tokenizer_class);
    for (size_t i = 0; i < defaults.size(); ++i) {
      named_.emplace_back(
          kStandardNames[i],
          AddedToken{.content = std::string(defaults[i]), .special = true});
    }
  }

  void Read(const Json& json) {
    for (const auto& [key, value] : json.items()) {
      if (key == "additional_special_tokens" || key == "extra_special_tokens") {
        ReadExtra(key, value);
      } else if (key.ends_with("_token") && !value.is_boolean() &&
                 !value.is_number()) {
        Set(key, value);
      }
    }
  }

  void MoveTo(Settings& settings) {
    std::erase_if(named_, [](auto& it) { return it.second.content.empty(); });
    settings.named_tokens = std::move(named_);
    settings.extra_tokens = std::move(extra_);
  }

 private:
  void ReadExtra(const std::string& key, const Json& tokens) {
    for (const auto& [name, token] : tokens.items()) {
      if (tokens.is_object()) {
        Set(name, token);
      } else {
        extra_.push_back(ParseSpecialToken(token, key.c_str()));
      }
    }
  }

  void Set(const std::string& name, const Json& json) {
    auto slot = std::ranges::find(named_, name, &Named::first);
    if (slot == named_.end()) slot = named_.insert(slot, {name, {}});
    slot->second =
        json.is_null() ? AddedToken() : ParseSpecialToken(json, name.c_str());
  }

  using Named = std::pair<std::string, AddedToken>;
  std::vector<Named> named_;
  std::vector<AddedToken> extra_;
};

void ReadOptions(const Json& config, Settings& settings) {
  if (!Field(config, "add_prefix_space").is_null()) {
    settings.add_prefix_space = BoolField(config, "add_prefix_space", false);
  }
  settings.legacy = BoolField(config, "legacy", false);
  for (const char* key : {"split_special_tokens", "fix_mistral_regex",
                          ("clean_up_tokenization_spaces_for_bpe_even_though_"
                           "it_will_corrupt_output")}) {
    if (BoolField(config, key, false)) settings.unsupported = key;
  }
  settings.has_added_tokens_decoder = config.contains("added_tokens_decoder");
  for (const auto& [key, token] :
       ObjectField(config, "added_tokens_decoder").items()) {
    int64_t id = 0;
    if (!absl::SimpleAtoi(key, &id)) {
      Fail("added_tokens_decoder has the key '{}', which is not an id", key);
    }
    settings.added_tokens[id] = ParseAddedToken(token);
  }
  settings.chat_templates = ParseChatTemplates(config);
}

void ReadAddedTokensFile(const Json& ids, Settings& settings) {
  for (const auto& [content, id] : ids.items()) {
    bool special = false;
    for (const auto& [name, token] : settings.named_tokens) {
      special |= token.content == content;
    }
    for (const AddedToken& token : settings.extra_tokens) {
      special |= token.content == content;
    }
    settings.added_tokens[AsSmallInt(id, "a token's id")] = {
        .content = content, .special = special, .normalized = !special};
  }
}

}  // namespace

const AddedToken* Settings::FindNamed(const std::string& name) const {
  for (const auto& [key, token] : named_tokens) {
    if (key == name) return &token;
  }
  return nullptr;
}

AddedToken ParseAddedToken(const Json& json) {
  const bool special = BoolField(json, "special", false);
  return {.content = StringField(json, "content"),
          .special = special,
          .normalized = BoolField(json, "normalized", !special),
          .single_word = BoolField(json, "single_word", false),
          .lstrip = BoolField(json, "lstrip", false),
          .rstrip = BoolField(json, "rstrip", false)};
}

std::map<std::string, std::string> ParseChatTemplates(const Json& json) {
  const Json& field = Field(json, "chat_template");
  std::map<std::string, std::string> templates;
  if (field.is_array()) {
    for (const Json& entry : field) {
      templates[StringField(entry, "name")] = StringField(entry, "template");
    }
  } else {
    for (const auto& [name, source] : field.items()) {
      templates[field.is_object() ? name : "default"] =
          AsString(source, "chat_template");
    }
  }
  return templates;
}

Settings ReadSettings(const std::string& model_dir) {
  const auto read = [&](const char* name,
                        absl::FunctionRef<void(const Json&)> function) {
    const std::string path = model_dir + "/" + name;
    if (FileExists(path)) {
      WithJsonFile(path, function);
    } else {
      function(Json::object());
    }
  };
  Settings settings;
  std::string& model_type = settings.model_type;
  std::string class_name;
  read("config.json", [&](const Json& config) {
    model_type = StringField(config, "model_type", "");
    class_name = StringField(config, "tokenizer_class", "");
  });
  std::optional<SpecialTokens> special;
  read("tokenizer_config.json", [&](const Json& config) {
    ChooseClass(model_type, StringField(config, "tokenizer_class", class_name),
                settings);
    ReadOptions(config, settings);
    special.emplace(settings.tokenizer_class).Read(config);
  });
  // added_tokens_decoder supersedes the two older files.
  const bool older_files = !settings.has_added_tokens_decoder;
  if (older_files) {
    read("special_tokens_map.json",
         [&](const Json& map) { special->Read(map); });
  }
  special->MoveTo(settings);
  if (older_files) {
    read("added_tokens.json",
         [&](const Json& ids) { ReadAddedTokensFile(ids, settings); });
  }
  return settings;
}

}  // namespace baton::text
