// Rewrites a JSON Schema's `pattern` for XGrammar, which would match it against
// the text between a string's quotes, and so let `.` end or break the string.
#ifndef BATON_TEXT_GRAMMAR_PATTERN_H_
#define BATON_TEXT_GRAMMAR_PATTERN_H_

#include <string>
#include <string_view>

namespace baton::text {

// A regular expression whose whole matches are spellings of strings that a
// pattern finds, and how many characters those strings can have.
struct Translation {
  std::string regex;
  double shortest = 0;
  double longest = 0;  // May be infinite.
};

// `pattern` is UTF-8. These throw an Error that names what has no translation,
// such as a look-ahead.

// The spellings of a JSON string, without its quotes.
Translation PatternInJson(std::string_view pattern);
// Bare text, which has `avoided` only where the pattern asks for just that.
Translation PatternInText(std::string_view pattern, char avoided);

}  // namespace baton::text

#endif  // BATON_TEXT_GRAMMAR_PATTERN_H_
