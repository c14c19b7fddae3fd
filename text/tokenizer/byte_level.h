// GPT-2's alphabet, which spells each byte as one printable character.
#ifndef BATON_TEXT_TOKENIZER_BYTE_LEVEL_H_
#define BATON_TEXT_TOKENIZER_BYTE_LEVEL_H_

#include <optional>
#include <string>
#include <string_view>

namespace baton::text {

std::string ToByteAlphabet(std::string_view bytes);

// Empty if `text` has a character outside the alphabet.
std::optional<std::string> FromByteAlphabet(std::string_view text);

}  // namespace baton::text

#endif  // BATON_TEXT_TOKENIZER_BYTE_LEVEL_H_
