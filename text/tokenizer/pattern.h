// What tokenizer.json searches for: a string or an Oniguruma expression.
#ifndef BATON_TEXT_TOKENIZER_PATTERN_H_
#define BATON_TEXT_TOKENIZER_PATTERN_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

struct pcre2_real_code_8;

namespace baton::text {

// Immutable and cheap to copy; any thread may call it.
class Pattern {
 public:
  static Pattern Literal(std::string text);
  // Throws for syntax that is wrong, or that PCRE2 would read differently.
  static Pattern Regex(std::string_view expression);

  // Visits the matches in valid UTF-8, left to right, as byte offsets.
  void ForEachMatch(
      std::string_view text,
      absl::FunctionRef<void(size_t begin, size_t end)> visit) const;

 private:
  std::string literal_;
  std::shared_ptr<const pcre2_real_code_8> code_;
};

}  // namespace baton::text

#endif  // BATON_TEXT_TOKENIZER_PATTERN_H_
