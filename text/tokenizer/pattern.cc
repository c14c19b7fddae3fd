#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "text/error.h"
#include "text/unicode.h"

namespace baton::text {
namespace {

constexpr size_t kNone = std::string_view::npos;

// Every character is in exactly one.
constexpr std::string_view kCategories[] = {
    "Lu", "Ll", "Lt", "Lm", "Lo", "Mn", "Mc", "Me", "Nd", "Nl",
    "No", "Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po", "Sm", "Sc",
    "Sk", "So", "Zs", "Zl", "Zp", "Cc", "Cf", "Cs", "Co", "Cn"};

bool IsOneOf(char c, std::string_view set) { return set.find(c) != kNone; }

// Rewrites an expression in Oniguruma's syntax for PCRE2.
class Translator {
 public:
  explicit Translator(std::string_view expression) : rest_(expression) {}

  std::string Run() {
    while (!rest_.empty()) {
      if (rest_.size() > 1 && rest_[0] == '\\') {
        Escape();
        continue;
      }
      if (in_class_) {
        if (rest_.starts_with("&&[^")) {
          Subtract();
          continue;
        }
        if (rest_[0] == '[') Refuse("a nested class");
        if (rest_.starts_with("&&")) Refuse("&&");
        in_class_ = rest_[0] != ']';
      } else {
        CheckOperator();
        in_class_ = rest_[0] == '[';
        class_start_ = result_.size();
      }
      result_ += Take(1);
    }
    return result_;
  }

 private:
  [[noreturn]] static void Refuse(std::string_view what) {
    Unsupported("{} in a regular expression", what);
  }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // Refuses the operators that the two engines read differently.
  void CheckOperator() const {
    for (const char* start : {"{,", "}+", "(*", "[]", "[^]"}) {
      if (rest_.starts_with(start)) Refuse(start);
    }
    if (!rest_.starts_with("(?")) return;
    for (const char* group : {":", "=", "!", "<=", "<!", ">", "i:"}) {
      if (rest_.substr(2).starts_with(group)) return;
    }
    Refuse("a group option other than (?i:...)");
  }

  // PCRE2 lacks [A&&[^B]]. Where A is a set of general categories, it is the
  // class of all but B and the other categories. A look-ahead would do for any
  // A, but would exhaust the stack on a long word.
  void Subtract() {
    const std::string kept = result_.substr(class_start_ + 1);
    result_.replace(class_start_, kNone, "[^");
    std::string unexplained = kept;
    for (const std::string_view category : kCategories) {
      const std::string minor = fmt::format("\\p{{{}}}", category);
      const std::string major = fmt::format("\\p{{{}}}", category[0]);
      if (kept.find(minor) == kNone && kept.find(major) == kNone) {
        result_ += minor;
      }
      absl::StrReplaceAll({{minor, ""}, {major, ""}}, &unexplained);
    }
    Take(4);
    while (rest_.starts_with("\\p{")) Escape();
    if (!unexplained.empty() || Take(2) != "]]") Refuse("&&");
    result_ += ']';
    in_class_ = false;
  }

  void Escape() {
    const std::string_view escape = Take(2);
    const char letter = escape[1];
    if (letter == 's' || letter == 'S') {
      // PCRE2's own \s also takes U+180E.
      result_ += letter == 's' ? "\\p{White_Space}" : "\\P{White_Space}";
    } else if (IsOneOf(letter, "pP") && rest_.starts_with('{')) {
      const std::string_view name = Take(rest_.find('}')).substr(1);
      const bool category =
          IsOneOf(name.empty() ? ' ' : name[0], "CLMNPSZ") && name.size() <= 2;
      // PCRE2 takes a bare script name to include the script's extensions.
      result_ += fmt::format("{}{{{}{}{}", escape, category ? "" : "sc:", name,
                             Take(1));
    } else if (letter == 'x' && rest_.starts_with('{')) {
      result_ += escape;
    } else if (letter == 'u') {
      result_ += fmt::format("\\x{{{}}}", Take(4));
    } else if (letter == 'v') {
      result_ += "\\x0B";
    } else if (!absl::ascii_isalnum(letter) || IsOneOf(letter, "dDfnrtAzZ") ||
               (letter == 'x' && !rest_.empty() && rest_[0] < '8')) {
      result_ += escape;
    } else {
      Refuse(escape);
    }
  }

  std::string_view rest_;
  std::string result_;
  bool in_class_ = false;
  size_t class_start_ = 0;  // In the result.
};

std::string ErrorText(int code) {
  std::array<PCRE2_UCHAR, 200> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

PCRE2_SPTR Units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.data());
}

// A thread's memory for matching.
class Matcher {
 public:
  // The first match at or after `from`, or kNone twice.
  std::pair<size_t, size_t> Search(const pcre2_code* code,
                                   std::string_view text, size_t from) {
    // Enough to backtrack over a run of spaces, however long, but not for an
    // expression that takes exponential time.
    pcre2_set_match_limit(
        context_.get(),
        std::min<uint64_t>(1'000'000 + 16 * text.size(), UINT32_MAX));
    const int result =
        pcre2_match(code, Units(text), text.size(), from, PCRE2_NO_UTF_CHECK,
                    data_.get(), context_.get());
    if (result == PCRE2_ERROR_NOMATCH) return {kNone, kNone};
    if (result < 0) Fail("cannot split the text: {}", ErrorText(result));
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data_.get());
    return {offsets[0], offsets[1]};
  }

 private:
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data_{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)>
      context_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

Pattern Pattern::Literal(std::string text) {
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::Regex(std::string_view expression) {
  const std::string translated = "(*LF)" + Translator(expression).Run();
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(Units(translated), translated.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE,
                                   &error, &offset, nullptr);
  if (code == nullptr) {
    Fail("regular expression {}: {}", expression, ErrorText(error));
  }
  // Where this fails, matching falls back to the interpreter.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  return pattern;
}

void Pattern::ForEachMatch(
    std::string_view text,
    absl::FunctionRef<void(size_t begin, size_t end)> visit) const {
  if (!code_) {
    if (literal_.empty()) return;
    for (size_t at = Find(text, literal_); at != kNone;
         at = Find(text, literal_, at + literal_.size())) {
      visit(at, at + literal_.size());
    }
    return;
  }
  thread_local Matcher matcher;
  size_t last_end = kNone;
  for (size_t from = 0; !text.empty();) {
    const auto [begin, end] = matcher.Search(code_.get(), text, from);
    if (begin == kNone) return;
    // An empty match that touches the previous match does not count.
    if (end != last_end) visit(begin, end);
    if (end == text.size()) return;
    from = last_end = end;
    if (begin == end) NextChar(text, from);
  }
}

}  // namespace baton::text
