// Turns generated tokens into text as they arrive.
#ifndef BATON_TEXT_DETOKENIZER_H_
#define BATON_TEXT_DETOKENIZER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace baton::text {

// One per generated sequence, used by one thread at a time. The pieces it
// returns join to Decode(prompt + output) less Decode(prompt), so a
// SentencePiece-style continuation keeps its leading space.
class Detokenizer {
 public:
  // `tokenizer` must outlive this object; `prompt` need not. The special tokens
  // in `kept` are never skipped.
  Detokenizer(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
              bool skip_special_tokens, std::vector<int32_t> kept = {});

  // The text that `id` completes: whole UTF-8 characters, perhaps none. The
  // cost does not depend on the length of the sequence.
  std::string Push(int32_t id);

  // Ends the sequence. An unfinished character comes out as U+FFFD.
  std::string Finish();

 private:
  std::string Drain(bool at_end);

  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  std::vector<int32_t> kept_;
  bool at_first_token_ = true;
  bool at_first_byte_ = true;
  std::string pending_;   // The start of a character.
  size_t inherited_ = 0;  // How many of its bytes came from the prompt.
};

}  // namespace baton::text

#endif  // BATON_TEXT_DETOKENIZER_H_
