#include "text/tokenizer/byte_level.h"

#include <array>
#include <cstdint>

#include "text/unicode.h"

namespace baton::text {
namespace {

// Printable Latin-1 stands for itself; the other 68 bytes follow from U+0100.
struct Alphabet {
  std::array<char32_t, 256> letter{};
  std::array<int, 256 + 68> byte{};

  constexpr Alphabet() {
    byte.fill(-1);
    char32_t spare = 256;
    for (int b = 0; b < 256; ++b) {
      const bool printable = (b > 0x20 && b < 0x7F) || (b > 0xA0 && b != 0xAD);
      letter[b] = printable ? b : spare++;
      byte[letter[b]] = b;
    }
  }
};

constexpr Alphabet kAlphabet;

}  // namespace

std::string ToByteAlphabet(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    AppendChar(kAlphabet.letter[static_cast<uint8_t>(byte)], text);
  }
  return text;
}

std::optional<std::string> FromByteAlphabet(std::string_view text) {
  std::string bytes;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t c = NextChar(text, offset);
    if (c >= kAlphabet.byte.size() || kAlphabet.byte[c] < 0) {
      return std::nullopt;
    }
    bytes.push_back(static_cast<char>(kAlphabet.byte[c]));
  }
  return bytes;
}

}  // namespace baton::text
