// Lets only a chat template write control tokens.
//
// Escaping what clients send would not do: a template joins, trims and rewrites
// their strings, and so can assemble a token that none of them spells. Instead
// the tokens in the template's own strings are marked before it runs, and
// whatever else in its output spells a token is tokenized as text.
#ifndef BATON_TEXT_CHAT_CONTROL_TOKENS_H_
#define BATON_TEXT_CHAT_CONTROL_TOKENS_H_

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "text/tokenizer.h"
#include "text/tokenizer/added_tokens.h"

namespace baton::text {

// Immutable after its calls to Learn; then any thread may call it.
class ControlTokens {
 public:
  // They are the special tokens, and those other added tokens that look like
  // <|this|>, or are bracketed and stand in `vocabulary`: the template's source
  // and the markers of its replies. `tokenizer` must outlive this object.
  ControlTokens(const Tokenizer& tokenizer, std::string_view vocabulary);

  // Marks every control token that `text` spells.
  std::string Mark(std::string_view text) const;

  // Notes the tokens that the template assembles, as in '<|' + role + '|>',
  // from its output for a conversation that spells none. These need no mark.
  void Learn(std::string_view rendered);

  // Whether clients' strings must go through Break.
  bool has_assembled_tokens() const { return !assembled_.empty(); }
  // Keeps any assembled token from beginning in `text`.
  std::string Break(std::string_view text) const;

  // Tokenizes a template's output. Where no unmarked text spells a control
  // token, the ids are those of Tokenizer::Encode.
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view rendered) const;

 private:
  // Text without marks, and the control token that follows it, if any.
  struct Segment {
    std::string text;
    int32_t token = -1;
  };

  // Passes on, in order, each control token spelled and the text between.
  void Scan(std::string_view rendered,
            absl::FunctionRef<void(std::string_view)> on_text,
            absl::FunctionRef<void(int32_t id, bool marked)> on_token) const;
  absl::StatusOr<std::vector<int32_t>> EncodeApart(
      const std::vector<Segment>& segments) const;

  const Tokenizer* tokenizer_;
  absl::flat_hash_map<int32_t, AddedToken> tokens_;
  std::vector<bool> is_control_;  // By id.
  AddedTokenMatcher matcher_;
  std::set<int32_t> assembled_;
};

std::string WithoutMarks(std::string_view text);

}  // namespace baton::text

#endif  // BATON_TEXT_CHAT_CONTROL_TOKENS_H_
