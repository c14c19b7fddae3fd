#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "text/error.h"
#include "text/jinja/budget.h"
#include "text/unicode.h"

namespace baton::text::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;

// For work that goes a character at a time.
void SpendOnChars(std::string_view text) { Spend(text.size() / 8); }

bool IsCaseIgnorable(char32_t c) {
  const utf8proc_category_t category = utf8proc_category(c);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK ||
         std::u32string_view(U"'.:·‘’").find(c) != kNone;
}

// Whether the letter at [begin, end) ends a word, where Σ becomes ς.
bool EndsWord(std::string_view text, size_t begin, size_t end) {
  const auto before = TrimRight(text.substr(0, begin), IsCaseIgnorable);
  const auto after = TrimLeft(text.substr(end), IsCaseIgnorable);
  size_t back = before.size();
  size_t ahead = 0;
  return !before.empty() && IsCased(PreviousChar(before, back)) &&
         (after.empty() || !IsCased(NextChar(after, ahead)));
}

void AppendLowerFrom(std::string_view text, size_t end, std::string& result) {
  SpendOnChars(text);
  while (end < text.size()) {
    const size_t begin = end;
    const char32_t c = NextChar(text, end);
    AppendLower(c == U'Σ' && EndsWord(text, begin, end) ? U'ς' : c, result);
  }
}

std::string Reversed(std::string_view text) {
  SpendOnChars(text);
  std::string result;
  for (size_t end = text.size(); end > 0;) {
    AppendChar(PreviousChar(text, end), result);
  }
  return result;
}

void AddPart(std::string_view part, List& parts) {
  CheckSize(parts.size() * sizeof(Value));
  parts.push_back(Value::String(part));
}

}  // namespace

void Append(std::string_view more, std::string& text) {
  CheckSize(text.size() + more.size());
  Spend(1 + more.size() / kBytesPerStep);
  text += more;
}

bool IsSpace(char32_t c) { return IsWhiteSpace(c) || (c >= 0x1C && c <= 0x1F); }

std::string_view Strip(std::string_view text, const Value& chars, bool left,
                       bool right) {
  size_t seen = 0;
  const auto drop = [&](char32_t c) {
    if (++seen % 8 == 0) Spend(1);
    if (!chars.is_given()) return IsSpace(c);
    std::string one;
    AppendChar(c, one);
    return Find(chars.text(), one) != kNone;
  };
  if (left) text = TrimLeft(text, drop);
  return right ? TrimRight(text, drop) : text;
}

std::string Lower(std::string_view text) {
  std::string result;
  AppendLowerFrom(text, 0, result);
  return result;
}

std::string Upper(std::string_view text) {
  SpendOnChars(text);
  std::string result;
  for (size_t end = 0; end < text.size();) {
    AppendUpper(NextChar(text, end), result);
  }
  return result;
}

std::string Capitalize(std::string_view text) {
  std::string result;
  if (text.empty()) return result;
  size_t end = 0;
  const char32_t first = NextChar(text, end);
  AppendUpper(first, result);
  if (CountChars(result) == 1) {
    result.clear();
    AppendChar(utf8proc_totitle(first), result);
  } else {
    const size_t second = ByteOffset(result, 1);
    result = result.substr(0, second) + Lower(result.substr(second));
  }
  AppendLowerFrom(text, end, result);
  return result;
}

std::string CapitalizeWords(std::string_view text,
                            bool (*separates)(char32_t)) {
  std::string result;
  while (!text.empty()) {
    const auto word = TrimLeft(text, separates);
    const auto rest = TrimLeft(word, [&](char32_t c) { return !separates(c); });
    Append(text.substr(0, text.size() - word.size()), result);
    Append(Capitalize(word.substr(0, word.size() - rest.size())), result);
    text = rest;
  }
  return result;
}

bool IsCased(char32_t c) {
  const utf8proc_category_t category = utf8proc_category(c);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

bool IsLower(std::string_view text) {
  return Lower(text) == text && Upper(text) != text;
}

bool IsUpper(std::string_view text) {
  return Upper(text) == text && Lower(text) != text;
}

std::string Replace(std::string_view text, std::string_view from,
                    std::string_view to, int64_t limit) {
  std::string result;
  size_t done = 0;
  for (size_t at = Find(text, from); at != kNone && limit != 0; --limit) {
    Append(text.substr(done, at - done), result);
    Append(to, result);
    done = at + from.size();
    if (!from.empty()) {
      at = Find(text, from, done);
    } else if (at < text.size()) {
      NextChar(text, at);
    } else {
      break;
    }
  }
  Append(text.substr(done), result);
  return result;
}

List Split(std::string_view text, const Value& separator, int64_t limit) {
  List parts;
  if (separator.is_given()) {
    const std::string& mark = separator.text();
    if (mark.empty()) Fail("empty separator");
    for (size_t at; limit != 0 && (at = Find(text, mark)) != kNone; --limit) {
      AddPart(text.substr(0, at), parts);
      text.remove_prefix(at + mark.size());
    }
    AddPart(text, parts);
    return parts;
  }
  SpendOnChars(text);
  for (; !(text = TrimLeft(text, IsSpace)).empty(); --limit) {
    const auto rest = TrimLeft(
        text, [limit](char32_t c) { return limit == 0 || !IsSpace(c); });
    AddPart(text.substr(0, text.size() - rest.size()), parts);
    text = rest;
  }
  return parts;
}

List SplitFromRight(std::string_view text, const Value& separator,
                    int64_t limit) {
  const auto mirror = [](const Value& value) {
    return value.is_given() ? Value::String(Reversed(value.text())) : value;
  };
  List parts = Split(Reversed(text), mirror(separator), limit);
  for (Value& part : parts) part = mirror(part);
  std::reverse(parts.begin(), parts.end());
  return parts;
}

List SplitLines(std::string_view text, bool keep_ends) {
  constexpr std::u32string_view kBreaks =
      U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  SpendOnChars(text);
  List lines;
  size_t begin = 0;
  for (size_t end = 0; end < text.size();) {
    const size_t before = end;
    const char32_t c = NextChar(text, end);
    if (kBreaks.find(c) == kNone) continue;
    if (c == '\r' && text.substr(end).starts_with('\n')) ++end;
    AddPart(text.substr(begin, (keep_ends ? end : before) - begin), lines);
    begin = end;
  }
  if (begin < text.size()) AddPart(text.substr(begin), lines);
  return lines;
}

size_t ByteOffset(std::string_view text, int64_t index) {
  size_t offset = 0;
  for (; index > 0 && offset < text.size(); --index) NextChar(text, offset);
  Spend(offset / 32);
  return offset;
}

std::string EscapeHtml(std::string_view text) {
  SpendOnChars(text);
  return absl::StrReplaceAll(std::string(text), {{"&", "&amp;"},
                                                 {"<", "&lt;"},
                                                 {">", "&gt;"},
                                                 {"'", "&#39;"},
                                                 {"\"", "&#34;"}});
}

}  // namespace baton::text::jinja
