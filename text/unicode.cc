#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <tuple>
#include <vector>

#include "common/status.h"

namespace baton::text {
namespace {

// The longest decomposition, that of U+FDFA, has 18 characters.
using Expansion = std::array<int32_t, 18>;

std::span<const int32_t> Expand(char32_t c, int options, Expansion& buffer) {
  const auto size =
      utf8proc_decompose_char(c, buffer.data(), std::ssize(buffer),
                              static_cast<utf8proc_option_t>(options), nullptr);
  BATON_CHECK(size >= 0 && size <= std::ssize(buffer));
  return {buffer.data(), static_cast<size_t>(size)};
}

int CombiningClass(int32_t c) {
  return utf8proc_get_property(c)->combining_class;
}

// utf8proc's own ordering is quadratic in a run of marks.
void OrderMarks(std::vector<int32_t>& chars) {
  const auto is_starter = [](int32_t c) { return CombiningClass(c) == 0; };
  for (auto end = chars.begin(); end != chars.end();) {
    const auto begin = std::find_if_not(end, chars.end(), is_starter);
    end = std::find_if(begin, chars.end(), is_starter);
    if (end - begin < 2) continue;
    // The position keeps marks of one class in their order.
    std::vector<std::tuple<int, size_t, int32_t>> marks;
    for (auto mark = begin; mark != end; ++mark) {
      marks.emplace_back(CombiningClass(*mark), marks.size(), *mark);
    }
    std::sort(marks.begin(), marks.end());
    std::transform(marks.begin(), marks.end(), begin,
                   [](const auto& mark) { return std::get<2>(mark); });
  }
}

// Finishes the decomposed `chars`, and moves them to the end of `text`.
void Flush(std::vector<int32_t>& chars, bool compose, std::string& text) {
  if (chars.size() > 1) {
    OrderMarks(chars);
    if (compose) {
      chars.resize(utf8proc_normalize_utf32(
          chars.data(), std::ssize(chars),
          static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
    }
  }
  for (const int32_t c : chars) AppendChar(c, text);
  chars.clear();
}

}  // namespace

Utf8Prefix ScanUtf8(std::string_view bytes) {
  using enum Utf8Prefix::Kind;
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {kCharacter, 1};
  if (lead < 0xC2 || lead > 0xF4) return {kInvalid, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte rules out overlong forms, surrogates and too large values.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < size; ++i) {
    if (i == bytes.size()) return {kUnfinished, i};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < low || byte > high) return {kInvalid, i};
    low = 0x80;
    high = 0xBF;
  }
  return {kCharacter, size};
}

size_t FindInvalidUtf8(std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size();) {
    const Utf8Prefix prefix = ScanUtf8(bytes.substr(offset));
    if (prefix.kind != Utf8Prefix::Kind::kCharacter) return offset;
    offset += prefix.size;
  }
  return std::string_view::npos;
}

char32_t NextChar(std::string_view text, size_t& offset) {
  const auto lead = static_cast<uint8_t>(text[offset++]);
  if (lead < 0x80) return lead;
  const int more = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
  char32_t c = lead & (0x3F >> more);
  for (int i = 0; i < more; ++i) c = c << 6 | (text[offset++] & 0x3F);
  return c;
}

char32_t PreviousChar(std::string_view text, size_t& offset) {
  do {
    --offset;
  } while (IsContinuationByte(text[offset]));
  size_t start = offset;
  return NextChar(text, start);
}

void AppendChar(char32_t c, std::string& text) {
  if (c < 0x80) return text.push_back(static_cast<char>(c));
  std::array<uint8_t, 4> bytes;
  const auto size = utf8proc_encode_char(c, bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

size_t CountChars(std::string_view text) {
  return text.size() - std::ranges::count_if(text, IsContinuationByte);
}

bool IsWhiteSpace(char32_t c) {
  if (c < 0x80) return c == ' ' || (c >= '\t' && c <= '\r');
  const utf8proc_category_t category = utf8proc_category(c);
  return c == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool IsWordChar(char32_t c) {
  const utf8proc_category_t category = utf8proc_category(c);
  const bool joiner = c == 0x200C || c == 0x200D;
  const bool enclosed_letter =
      (c >= 0x24B6 && c <= 0x24E9) || (c >= 0x1F130 && c <= 0x1F149) ||
      (c >= 0x1F150 && c <= 0x1F169) || (c >= 0x1F170 && c <= 0x1F189);
  return (category >= UTF8PROC_CATEGORY_LU &&
          category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || joiner || enclosed_letter;
}

size_t Find(std::string_view text, std::string_view needle, size_t from) {
  if (from > text.size()) return std::string_view::npos;
  if (needle.empty()) return from;
  if (from == text.size()) return std::string_view::npos;
  const void* found = memmem(text.data() + from, text.size() - from,
                             needle.data(), needle.size());
  return found == nullptr ? std::string_view::npos
                          : static_cast<const char*>(found) - text.data();
}

void AppendLower(char32_t c, std::string& text) {
  AppendChar(utf8proc_tolower(c), text);
  if (c == 0x130) AppendChar(0x307, text);  // İ keeps its dot.
}

void AppendUpper(char32_t c, std::string& text) {
  // A letter without a capital of its own (ß, ﬁ) is one that folds to several.
  Expansion buffer;
  const auto folded = Expand(c, UTF8PROC_CASEFOLD, buffer);
  if (folded.size() > 1 && utf8proc_category(c) != UTF8PROC_CATEGORY_LU) {
    for (const int32_t part : folded) AppendChar(utf8proc_toupper(part), text);
  } else {
    AppendChar(utf8proc_toupper(c), text);
  }
}

std::string Normalize(std::string_view text, NormalForm form) {
  using enum NormalForm;
  const bool compose = form == kNfc || form == kNfkc;
  const int options = UTF8PROC_DECOMPOSE |
                      (form == kNfkc || form == kNfkd ? UTF8PROC_COMPAT : 0);
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> chars;
  Expansion buffer;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t c = NextChar(text, offset);
    // Neither ASCII nor U+11A7 joins what precedes it, though utf8proc 2.8
    // lets a Hangul syllable swallow the latter.
    if (c < 0x80 || c == 0x11A7) {
      Flush(chars, compose, result);
      chars.push_back(static_cast<int32_t>(c));
    } else {
      for (const int32_t part : Expand(c, options, buffer)) {
        chars.push_back(part);
      }
    }
  }
  Flush(chars, compose, result);
  return result;
}

}  // namespace baton::text
