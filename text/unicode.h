// UTF-8 and Unicode properties. Text must be valid unless a function says not.
#ifndef BATON_TEXT_UNICODE_H_
#define BATON_TEXT_UNICODE_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace baton::text {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

struct Utf8Prefix {
  enum class Kind { kCharacter, kUnfinished, kInvalid };
  Kind kind;
  size_t size;  // If invalid, the longest start of a character, or 1.
};

// Classifies the start of any bytes, of which there must be at least one.
Utf8Prefix ScanUtf8(std::string_view bytes);

// The offset of the first broken character in any bytes, or npos.
size_t FindInvalidUtf8(std::string_view bytes);

inline bool IsContinuationByte(char byte) { return (byte & 0xC0) == 0x80; }

// Return the character after or before `offset`, and move `offset` over it.
char32_t NextChar(std::string_view text, size_t& offset);
char32_t PreviousChar(std::string_view text, size_t& offset);

void AppendChar(char32_t c, std::string& text);
size_t CountChars(std::string_view text);

// Unicode's White_Space.
bool IsWhiteSpace(char32_t c);
// What \w means in Unicode's standard for regular expressions.
bool IsWordChar(char32_t c);

template <typename Predicate>
std::string_view TrimLeft(std::string_view text, Predicate drop) {
  for (size_t next = 0; !text.empty() && drop(NextChar(text, next)); next = 0) {
    text.remove_prefix(next);
  }
  return text;
}

template <typename Predicate>
std::string_view TrimRight(std::string_view text, Predicate drop) {
  for (size_t end = text.size(); end > 0 && drop(PreviousChar(text, end));) {
    text = text.substr(0, end);
  }
  return text;
}

// Like text.find(needle, from), but linear in the worst case.
size_t Find(std::string_view text, std::string_view needle, size_t from = 0);

// Full case mappings, which may give several characters.
void AppendLower(char32_t c, std::string& text);
void AppendUpper(char32_t c, std::string& text);

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };
std::string Normalize(std::string_view text, NormalForm form);

}  // namespace baton::text

#endif  // BATON_TEXT_UNICODE_H_
