// What transformers reads from the files beside tokenizer.json.
#ifndef BATON_TEXT_SETTINGS_H_
#define BATON_TEXT_SETTINGS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/json.h"
#include "text/tokenizer/added_tokens.h"

namespace baton::text {

// Most tokenizer classes keep only the vocabulary, the merges and the
// post-processor of tokenizer.json, and supply the other steps themselves.
enum class TokenizerClass {
  kAsWritten,
  kGemma,
  kGpt2,
  kLlama,
  kQwen2,
  kQwen35
};

struct Settings {
  std::string model_type;  // Of config.json.
  TokenizerClass tokenizer_class = TokenizerClass::kAsWritten;
  bool is_kimi = false;  // By its model type or its tokenizer's class.
  // Names a setting that would change tokenizing and is not implemented.
  std::optional<std::string> unsupported;
  std::optional<bool> add_prefix_space;
  bool legacy = false;

  // bos_token and the like, in the order in which missing ones get ids.
  std::vector<std::pair<std::string, AddedToken>> named_tokens;
  std::vector<AddedToken> extra_tokens;
  // By id, from added_tokens_decoder or else from added_tokens.json.
  std::map<int64_t, AddedToken> added_tokens;
  bool has_added_tokens_decoder = false;

  // By name, from tokenizer_config.json. A lone template is named "default".
  std::map<std::string, std::string> chat_templates;

  const AddedToken* FindNamed(const std::string& name) const;
};

// Every file is optional. Throws for a broken one, naming it.
Settings ReadSettings(const std::string& model_dir);

// Reads a token written as an object.
AddedToken ParseAddedToken(const Json& json);

// Reads the chat_template field of `json`: a string or a list of named ones.
std::map<std::string, std::string> ParseChatTemplates(const Json& json);

}  // namespace baton::text

#endif  // BATON_TEXT_SETTINGS_H_
