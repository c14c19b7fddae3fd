#include "text/tokenizer/tiktoken.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/files.h"
#include "text/error.h"
#include "text/tokenizer/byte_level.h"

namespace baton::text {
namespace {

// So many ids follow the ordinary tokens, whether or not they are named.
constexpr int64_t kReservedTokens = 256;
constexpr int64_t kMostAddedTokens = 1 << 16;
// Finding a token's merges takes time quadratic in its length.
constexpr size_t kLongestToken = 4096;

// Runs of Han, words by their case, up to three digits, signs, and spaces.
std::string KimiWords() {
  return fmt::format(
      R"(\p{{Han}}+|{0}{1}*{2}+{3}|{0}{1}+{2}*{3}|\p{{N}}{{1,3}}|)"
      R"( ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
      R"([^\r\n\p{L}\p{N}]?)", R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])",
      R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])",
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)");
}

// Each line is a token's bytes in base64, and its rank, which is its id.
Vocabulary ParseRanks(const std::string& text, const std::string& path) {
  Vocabulary vocabulary;
  int line_number = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    ++line_number;
    const std::vector<absl::string_view> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.empty()) continue;
    std::string bytes;
    int32_t rank = 0;
    if (words.size() != 2 || !absl::Base64Unescape(words[0], &bytes) ||
        bytes.empty() || bytes.size() > kLongestToken ||
        !absl::SimpleAtoi(words[1], &rank)) {
      Fail("{}: line {} is not a token in base64 and its rank", path,
           line_number);
    }
    if (!vocabulary.emplace(ToByteAlphabet(bytes), rank).second) {
      Fail("{}: line {} repeats a token", path, line_number);
    }
  }
  std::vector<bool> taken(vocabulary.size());
  for (const auto& [token, rank] : vocabulary) {
    if (rank < 0 || rank >= std::ssize(taken) || taken[rank]) {
      Fail("{}: the ranks are not 0 to {}, once each", path, taken.size() - 1);
    }
    taken[rank] = true;
  }
  for (int byte = 0; byte < 256; ++byte) {
    if (!vocabulary.contains(
            ToByteAlphabet(std::string(1, static_cast<char>(byte))))) {
      Fail("{}: no token is the byte {}", path, byte);
    }
  }
  return vocabulary;
}

std::map<int64_t, AddedToken> AddedTokens(const Settings& settings,
                                          int64_t first_id) {
  std::set<std::string> special;
  for (const auto& [name, token] : settings.named_tokens) {
    special.insert(token.content);
  }
  for (const AddedToken& token : settings.extra_tokens) {
    special.insert(token.content);
  }
  std::map<int64_t, AddedToken> tokens;
  for (const auto& [id, token] : settings.added_tokens) {
    if (id < first_id || id >= first_id + kMostAddedTokens ||
        token.content.empty()) {
      Fail(
          "tokenizer_config.json: the added token {} must have text, and an id "
          "soon after the {} tokens of tiktoken.model",
          id, first_id);
    }
    tokens[id] = {.content = token.content,
                  .special = token.special || special.contains(token.content)};
  }
  for (int64_t id = first_id; id < first_id + kReservedTokens; ++id) {
    tokens.try_emplace(
        id, AddedToken{.content = fmt::format("<|reserved_token_{}|>", id),
                       .special = true});
  }
  return tokens;
}

}  // namespace

Definition ReadTiktoken(const std::string& path, const Settings& settings) {
  // The file does not say how text is split, and a guess would be wrong
  // quietly.
  if (!settings.is_kimi) {
    Unsupported("{} of a model other than Kimi; convert it to tokenizer.json",
                path);
  }
  Definition definition{
      .model = Bpe(ParseRanks(ValueOrThrow(ReadTextFile(path)), path),
                   {.ignore_merges = true}),
      .keeps_added_ids = true,
      .pre_tokenizer = {SplitStep(Pattern::Regex(KimiWords()),
                                  SplitBehavior::kIsolated, /*invert=*/false),
                        ByteLevelStep(/*add_prefix_space=*/false,
                                      /*use_regex=*/false)}};
  definition.model.MergeByIds();
  definition.added_tokens =
      AddedTokens(settings, std::ssize(definition.model.vocabulary()));
  definition.decoder.AddByteLevel();
  return definition;
}

}  // namespace baton::text
