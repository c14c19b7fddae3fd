#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "absl/strings/str_replace.h"
#include "text/error.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace baton::text::jinja {
namespace {

using enum Token::Kind;

constexpr size_t kNone = std::string_view::npos;

bool IsDigit(char32_t c) { return c >= '0' && c <= '9'; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> Run() {
    while (!rest_.empty()) {
      const size_t open = FindOpening();
      ReadText(open);
      if (rest_.empty()) break;
      if (rest_[1] == '#') {
        SkipComment();
      } else if (const auto body = AfterTag(rest_, "raw")) {
        ReadRaw(*body);
      } else {
        ReadTag();
      }
    }
    Emit(kEnd, "");
    return std::move(tokens_);
  }

 private:
  size_t offset() const { return source_.size() - rest_.size(); }

  void Emit(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool TakeIf(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    Take(prefix.size());
    return true;
  }

  template <typename Predicate>
  std::string_view TakeWhile(Predicate predicate) {
    return Take(rest_.size() - TrimLeft(rest_, predicate).size());
  }

  size_t FindOpening() const {
    size_t at = rest_.find('{');
    while (at != kNone && rest_.substr(at + 1, 1).find_first_of("{%#") != 0) {
      at = rest_.find('{', at + 1);
    }
    return at;
  }

  // The size of the "{%" that starts `text`, with its sign if it has one.
  static size_t OpeningSize(std::string_view text) {
    return text.substr(2, 1).find_first_of("-+") == 0 ? 3 : 2;
  }

  // If `text` starts with the tag {% name %}, what follows the name's spaces.
  static std::optional<std::string_view> AfterTag(std::string_view text,
                                                  std::string_view name) {
    if (!text.starts_with("{%")) return std::nullopt;
    text = TrimLeft(text.substr(OpeningSize(text)), IsSpace);
    if (!text.starts_with(name)) return std::nullopt;
    text = TrimLeft(text.substr(name.size()), IsSpace);
    for (const char* close : {"%}", "-%}", "+%}"}) {
      if (text.starts_with(close)) return text;
    }
    return std::nullopt;
  }

  // Emits the text up to an opening, less the white space which that removes.
  void ReadText(size_t size) {
    const bool starts_line = offset() == 0 || source_[offset() - 1] == '\n';
    std::string_view text = Take(size);
    const std::string_view sign = rest_.empty() ? "+" : rest_.substr(2, 1);
    if (sign == "-") {
      text = TrimRight(text, IsSpace);
    } else if (sign != "+" && rest_[1] != '{') {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) &&
          TrimLeft(text.substr(last_line), IsSpace).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) Emit(kText, text);
  }

  // Takes `close`, with any sign before it and the white space that it removes.
  bool TakeClose(const std::string& close) {
    const bool is_block = close != "}}";
    if (TakeIf("-" + close)) {
      TakeWhile(IsSpace);
    } else if (TakeIf(close)) {
      if (is_block) TakeIf("\n");
    } else {
      return is_block && TakeIf("+" + close);
    }
    return true;
  }

  void SkipComment() {
    Take(OpeningSize(rest_));
    const size_t end = rest_.find("#}");
    if (end == kNone) SyntaxError(line_, "a comment is not closed");
    const bool has_sign =
        end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+');
    Take(has_sign ? end - 1 : end);
    TakeClose("#}");
  }

  void ReadRaw(std::string_view close) {
    Take(rest_.size() - close.size());
    if (!TakeIf("%}")) TakeClose("%}");  // The newline after it stays.
    for (size_t at = 0; (at = rest_.find("{%", at)) != kNone; ++at) {
      if (const auto end = AfterTag(rest_.substr(at), "endraw")) {
        ReadText(at);
        Take(rest_.size() - end->size());
        TakeClose("%}");
        return;
      }
    }
    SyntaxError(line_, "'raw' is not closed");
  }

  void ReadTag() {
    const int first_line = line_;
    const bool prints = rest_[1] == '{';
    const std::string close = prints ? "}}" : "%}";
    Emit(prints ? kBeginPrint : kBeginTag, Take(OpeningSize(rest_)));
    for (int brackets = 0;;) {
      TakeWhile(IsSpace);
      if (rest_.empty()) SyntaxError(first_line, "missing '" + close + "'");
      const int line = line_;
      if (brackets == 0 && TakeClose(close)) {
        tokens_.push_back({kClose, close, line});
        return;
      }
      if (rest_[0] == '"' || rest_[0] == '\'') {
        ReadString();
      } else if (IsDigit(rest_[0])) {
        ReadNumber();
      } else if (const auto name = TakeWhile(IsWordChar); !name.empty()) {
        Emit(kName, name);
      } else {
        brackets += ReadSymbol();
      }
    }
  }

  // Returns 1 for an opening bracket and -1 for a closing one.
  int ReadSymbol() {
    for (const char* pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (!TakeIf(pair)) continue;
      Emit(kSymbol, pair);
      return 0;
    }
    const std::string_view symbol = Take(ByteOffset(rest_, 1));
    const size_t index = std::string_view("([{)]}+-*/%~<>=.:|,").find(symbol);
    if (index == kNone) SyntaxError(line_, fmt::format("stray '{}'", symbol));
    Emit(kSymbol, symbol);
    return index < 3 ? 1 : index < 6 ? -1 : 0;
  }

  void ReadNumber() {
    std::string text;
    // Takes `prefix` and the digits after it, if there are any.
    const auto part = [&](std::string_view prefix) {
      if (!rest_.starts_with(prefix) || rest_.size() == prefix.size() ||
          !IsDigit(rest_[prefix.size()])) {
        return false;
      }
      text += Take(prefix.size());
      text += TakeWhile([](char32_t c) { return IsDigit(c) || c == '_'; });
      return true;
    };
    const bool is_member = source_[offset() - 1] == '.';  // As in rows.0.1
    part("");
    bool is_float = !is_member && part(".");
    if (!is_member) {
      is_float |= part("e") || part("e-") || part("e+") || part("E") ||
                  part("E-") || part("E+");
    }
    std::erase(text, '_');
    Emit(is_float ? kFloat : kInteger, text);
  }

  void ReadString() {
    const int first_line = line_;
    const std::string_view quote = Take(1);
    std::string text;
    while (!TakeIf(quote)) {
      if (rest_.empty()) SyntaxError(first_line, "a string is not closed");
      if (TakeIf("\\")) {
        ReadEscape(text);
      } else {
        text += Take(1);
      }
    }
    tokens_.push_back({kString, std::move(text), first_line});
  }

  void ReadEscape(std::string& text) {
    if (rest_.empty() || TakeIf("\n")) return;
    const char letter = rest_[0];
    const size_t simple = std::string_view("\\'\"abfnrtv").find(letter);
    const size_t hex = std::string_view("xuU").find(letter);
    uint32_t c = 0;
    const auto read = [&](std::string_view digits, int base) -> size_t {
      const char* end = digits.data() + digits.size();
      return std::from_chars(digits.data(), end, c, base).ptr - digits.data();
    };
    if (simple != kNone) {
      c = "\\'\"\a\b\f\n\r\t\v"[simple];
      Take(1);
    } else if (hex != kNone) {
      const size_t size = size_t{2} << hex;
      if (read(Take(1 + size).substr(1), 16) != size || c > 0x10FFFF ||
          (c >= 0xD800 && c <= 0xDFFF)) {
        SyntaxError(line_, fmt::format("a bad \\{} escape", letter));
      }
    } else if (letter == 'N') {
      SyntaxError(line_, "the \\N escape is not supported");
    } else if (Take(read(rest_.substr(0, 3), 8)).empty()) {
      c = '\\';  // No escape, so the backslash stays.
    }
    AppendChar(c, text);
  }

  const std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

void SyntaxError(int line, std::string_view message) {
  Fail("line {}: {}", line, message);
}

std::vector<Token> Tokenize(std::string_view source) {
  std::string text =
      absl::StrReplaceAll(std::string(source), {{"\r\n", "\n"}, {"\r", "\n"}});
  if (const size_t bad = FindInvalidUtf8(text); bad != kNone) {
    const auto newlines = std::ranges::count(text.substr(0, bad), '\n');
    SyntaxError(1 + static_cast<int>(newlines), "not valid UTF-8");
  }
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).Run();
}

}  // namespace baton::text::jinja
