// Python's string operations, on valid UTF-8.
#ifndef BATON_TEXT_JINJA_STRINGS_H_
#define BATON_TEXT_JINJA_STRINGS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace baton::text::jinja {

// Appends within the size limit and the budget.
void Append(std::string_view more, std::string& text);

bool IsSpace(char32_t c);

// `chars` is a string, or not given for white space.
std::string_view Strip(std::string_view text, const Value& chars, bool left,
                       bool right);

std::string Lower(std::string_view text);
std::string Upper(std::string_view text);
std::string Capitalize(std::string_view text);
// Capitalises each run of characters between those that `separates` accepts.
std::string CapitalizeWords(std::string_view text, bool (*separates)(char32_t));
bool IsCased(char32_t c);
bool IsLower(std::string_view text);
bool IsUpper(std::string_view text);

// A negative `limit` means none.
std::string Replace(std::string_view text, std::string_view from,
                    std::string_view to, int64_t limit);
// `separator` is a string, or not given for runs of white space.
List Split(std::string_view text, const Value& separator, int64_t limit);
List SplitFromRight(std::string_view text, const Value& separator,
                    int64_t limit);
List SplitLines(std::string_view text, bool keep_ends);

// The offset of the character at `index`, or the size if there are fewer.
size_t ByteOffset(std::string_view text, int64_t index);

std::string EscapeHtml(std::string_view text);

}  // namespace baton::text::jinja

#endif  // BATON_TEXT_JINJA_STRINGS_H_
