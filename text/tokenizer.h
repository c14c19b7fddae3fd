// Text to token ids and back, as transformers' AutoTokenizer does it.
#ifndef BATON_TEXT_TOKENIZER_H_
#define BATON_TEXT_TOKENIZER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::text {

class Decoder;
struct AddedToken;

// Immutable; any thread may call it.
class Tokenizer {
 public:
  // Reads tokenizer.json, or else tiktoken.model, and the settings beside it.
  // NotFound if both are missing, Unimplemented (naming it) for a part that is
  // not supported.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Load(
      const std::string& model_dir);
  ~Tokenizer();

  // `add_special_tokens` adds what the model puts round a text, such as BOS;
  // pass false for a rendered chat template. Special tokens spelled out in
  // `text` are recognised either way. InvalidArgument if `text` is not UTF-8.
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text,
                                              bool add_special_tokens) const;

  // Encodes a part of a text, in which the added tokens whose ids are set in
  // `excluded` are plain text. Nothing is put round it.
  absl::StatusOr<std::vector<int32_t>> EncodeWithout(
      const std::vector<bool>& excluded, std::string_view text,
      bool at_start) const;

  // Always valid UTF-8: broken bytes become U+FFFD. Ids outside the vocabulary
  // (models pad theirs) decode to nothing.
  std::string Decode(std::span<const int32_t> ids,
                     bool skip_special_tokens) const;

  // What the token contributes in the middle of a text, which may be part of a
  // character. Empty outside the vocabulary. Lives as long as the tokenizer.
  std::string_view TokenBytes(int32_t id) const;

  bool IsSpecial(int32_t id) const;

  // With their ids, and spelled as in the file.
  const std::vector<std::pair<int32_t, AddedToken>>& added_tokens() const;

  // One more than the largest id, added tokens included.
  int32_t vocab_size() const;

  // The eos_token of tokenizer_config.json, if there is one.
  std::optional<int32_t> eos_token_id() const;

 private:
  friend class Detokenizer;
  struct Pipeline;

  explicit Tokenizer(std::unique_ptr<const Pipeline> pipeline);
  const Decoder& decoder() const;

  std::unique_ptr<const Pipeline> pipeline_;
};

}  // namespace baton::text

#endif  // BATON_TEXT_TOKENIZER_H_
