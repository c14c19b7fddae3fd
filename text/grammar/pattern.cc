#include "text/grammar/pattern.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "text/error.h"
#include "text/unicode.h"

namespace baton::text {
namespace {

constexpr char32_t kLastChar = 0x10FFFF;
constexpr int kMaxGroupDepth = 32;
constexpr int kMaxRepeats = 100'000;
// Of counts within counts, multiplied. Matching slows steeply with it.
constexpr double kMaxNestedRepeats = 1000;
constexpr double kEndless = std::numeric_limits<double>::infinity();

// Inclusive ranges of characters, in any order.
using Chars = std::vector<std::pair<char32_t, char32_t>>;

// Its ranges are in order, and apart.
Chars Complement(Chars chars) {
  std::ranges::sort(chars);
  Chars others;
  char32_t next = 0;
  for (const auto& [first, last] : chars) {
    if (first > next) others.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastChar) others.emplace_back(next, kLastChar);
  return others;
}

Chars Without(const Chars& chars, const Chars& unwanted) {
  Chars others = Complement(chars);
  others.insert(others.end(), unwanted.begin(), unwanted.end());
  return Complement(std::move(others));
}

bool Has(const Chars& chars, char32_t c) {
  return std::ranges::any_of(
      chars, [c](auto range) { return range.first <= c && c <= range.second; });
}

// XGrammar allows too much for a class that excludes characters beyond ASCII,
// for a range whose characters differ in their UTF-8 length, and for a long one
// that ends within a block of 4,096. So ranges are cut at those places.
std::string ClassOf(const Chars& chars) {
  std::string text = "[";
  const auto add = [&text](uint32_t first, uint32_t last) {
    text += fmt::format("\\u{{{:x}}}", first);
    if (last > first) text += fmt::format("-\\u{{{:x}}}", last);
  };
  for (auto [first, last] : chars) {
    std::array<char32_t, 4> cuts = {0x80, 0x800, 0x10000, last & ~0xFFFU};
    std::ranges::sort(cuts);
    for (const char32_t cut : cuts) {
      if (first < cut && cut <= last) add(std::exchange(first, cut), cut - 1);
    }
    add(first, last);
  }
  return text + "]";
}

// What \d, \w and \s mean in ECMAScript.
std::optional<Chars> Shorthand(char32_t letter) {
  if (letter > 'z') return std::nullopt;
  Chars chars;
  switch (absl::ascii_tolower(letter)) {
    case 'd':
      chars = {{'0', '9'}};
      break;
    case 'w':
      chars = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
      break;
    case 's':
      chars = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},
               {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029},
               {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000},
               {0xFEFF, 0xFEFF}};
      break;
    default:
      return std::nullopt;
  }
  return absl::ascii_isupper(letter) ? Complement(chars) : chars;
}

struct Piece : Translation {
  bool at_start = false;  // It has a ^.
  bool at_end = false;    // It has a $.
  double repeats = 1;     // The largest product of counts within it.

  void Append(const Piece& next) {
    if ((next.at_start && longest > 0) || (at_end && next.longest > 0))
      Fail("has an anchor that is not at its start or end");
    regex += next.regex;
    shortest += next.shortest;
    longest += next.longest;
    TakeIn(next);
  }

  void AddAlternative(const Piece& other) {
    regex += "|" + other.regex;
    shortest = std::min(shortest, other.shortest);
    longest = std::max(longest, other.longest);
    TakeIn(other);
  }

 private:
  void TakeIn(const Piece& part) {
    at_start |= part.at_start;
    at_end |= part.at_end;
    repeats = std::max(repeats, part.repeats);
  }
};

class Translator {
 public:
  // Without `avoided`, it spells for JSON.
  Translator(std::string_view pattern, std::optional<char> avoided)
      : rest_(pattern), avoided_(avoided) {}

  Translation Run() {
    const Piece whole = Alternatives(/*depth=*/0);
    if (!rest_.empty()) Fail("has a ) that closes nothing");
    // XGrammar just puts quotes on either side.
    return {"(" + whole.regex + ")", whole.shortest, whole.longest};
  }

 private:
  bool Take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t Next() {
    if (rest_.empty()) Fail("ends too soon");
    size_t size = 0;
    const char32_t c = NextChar(rest_, size);
    rest_.remove_prefix(size);
    return c;
  }

  bool AtBranchEnd() const {
    return rest_.empty() || rest_[0] == '|' || rest_[0] == ')';
  }

  Piece Alternatives(int depth) {
    if (depth > kMaxGroupDepth) Fail("has groups that nest too deeply");
    Piece all = Branch(depth);
    while (Take("|")) all.AddAlternative(Branch(depth));
    return all;
  }

  Piece Branch(int depth) {
    Piece branch;
    while (!AtBranchEnd()) branch.Append(Repeated(Atom(depth)));
    // A pattern may be found anywhere in a string. But whoever writes [0-9]+ or
    // yes|no means all of it, unlike whoever writes ^https: or a lone @.
    const bool means_a_part =
        branch.at_start || branch.at_end || branch.longest <= 1;
    if (depth > 0 || !means_a_part) return branch;
    const std::string anything = Spell({{0, kLastChar}}) + "*";
    if (!branch.at_start) branch.regex.insert(0, anything);
    if (!branch.at_end) branch.regex += anything;
    if (!branch.at_start || !branch.at_end) branch.longest = kEndless;
    return branch;
  }

  Piece Atom(int depth) {
    const auto one_of = [this](const Chars& chars) {
      return Piece{{Spell(chars), 1, 1}};
    };
    const char32_t c = Next();
    switch (c) {
      case '(': {
        if (!Take("?:") && Take("?"))
          Fail("has a look-around, a flag or a named group");
        Piece inside = Alternatives(depth + 1);
        if (!Take(")")) Fail("has a ( that is never closed");
        inside.regex = "(" + inside.regex + ")";
        return inside;
      }
      case '[':
        return one_of(Class());
      case '.':
        return one_of(
            Complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
      case '\\':
        return one_of(Escape());
      case '^':
      case '$':
        return {.at_start = c == '^', .at_end = c == '$'};
      case '*':
      case '+':
      case '?':
        Fail("has a {} with nothing to repeat", static_cast<char>(c));
      default:
        return one_of({{c, c}});
    }
  }

  std::optional<int> Number(int base, size_t most_digits) {
    const std::string_view digits = rest_.substr(0, most_digits);
    unsigned value = 0;
    const auto [end, error] = std::from_chars(
        digits.data(), digits.data() + digits.size(), value, base);
    if (error != std::errc()) return std::nullopt;
    rest_.remove_prefix(end - digits.data());
    return static_cast<int>(value);
  }

  // `piece` with the quantifier that follows, if one does.
  Piece Repeated(Piece piece) {
    constexpr size_t kDigits = 9;
    int least = 0;
    std::optional<int> most;
    if (Take("+")) {
      least = 1;
    } else if (Take("?")) {
      most = 1;
    } else if (rest_.size() > 1 && rest_[0] == '{' &&
               absl::ascii_isdigit(rest_[1])) {
      Take("{");
      least = Number(10, kDigits).value_or(0);
      most = Take(",") ? Number(10, kDigits) : least;
      if (!Take("}") || least > most.value_or(least) || least > kMaxRepeats)
        Fail("has a count that is malformed, or over {}", kMaxRepeats);
      if (most) most = std::min(*most, kMaxRepeats);
    } else if (!Take("*")) {
      return piece;
    }
    Take("?");  // A lazy one finds the same strings.
    if (piece.longest == 0 || ((piece.at_start || piece.at_end) && most != 1))
      Fail("repeats an anchor, or nothing");
    const int count = std::max(1, most.value_or(least));
    if (piece.repeats > 1 && count > 1 &&
        piece.repeats * count > kMaxNestedRepeats)
      Fail("has counts within counts that make over {}", kMaxNestedRepeats);
    piece.repeats *= count;
    piece.regex += most         ? fmt::format("{{{},{}}}", least, *most)
                   : least <= 1 ? (least == 0 ? "*" : "+")
                                : fmt::format("{{{},}}", least);
    piece.shortest *= least;
    piece.longest = most == 0 ? 0 : piece.longest * (most ? *most : kEndless);
    return piece;
  }

  Chars Escape() {
    char32_t c = Next();
    if (std::optional<Chars> chars = Shorthand(c)) return *std::move(chars);
    if (c == 'x' || c == 'u') {
      const size_t digits = c == 'x' ? 2 : 4;
      const size_t before = rest_.size();
      c = Number(16, digits).value_or(0);
      if (before - rest_.size() != digits) Fail("has a malformed \\x or \\u");
    } else if (c <= 'z' && absl::ascii_isalnum(c)) {
      const size_t index = std::string_view("tnvfr").find(static_cast<char>(c));
      if (index == std::string_view::npos)
        Fail("has the escape \\{}", static_cast<char>(c));
      c = '\t' + index;
    }
    return {{c, c}};
  }

  Chars Class() {
    const auto member = [this]() -> Chars {
      const char32_t c = Next();
      return c == '\\' ? Escape() : Chars{{c, c}};
    };
    const auto is_single = [](const Chars& chars) {
      return chars.size() == 1 && chars[0].first == chars[0].second;
    };
    const bool negated = Take("^");
    Chars all;
    while (!Take("]")) {
      Chars chars = member();
      if (is_single(chars) && !rest_.starts_with("-]") && Take("-")) {
        const Chars last = member();
        if (!is_single(last) || last[0].first < chars[0].first)
          Fail("has a malformed range");
        chars[0].second = last[0].first;
      }
      all.insert(all.end(), chars.begin(), chars.end());
    }
    return negated ? Complement(all) : all;
  }

  // One of `chars`. Control characters are left out, but for the usual three.
  std::string Spell(const Chars& chars) const {
    constexpr std::pair<char, const char*> kEscapes[] = {
        {'"', "\""}, {'\\', R"(\\)"}, {'\n', "n"}, {'\r', "r"}, {'\t', "t"}};
    Chars plain =
        Without(chars, {{0, 8}, {11, 12}, {14, 0x1F}, {0xD800, 0xDFFF}});
    std::string escaped;
    if (avoided_) {
      const Chars rest = Without(plain, {{*avoided_, *avoided_}});
      if (!rest.empty()) plain = rest;
    } else {
      for (const auto& [c, letter] : kEscapes) {
        if (Has(plain, c)) escaped += letter;
        plain = Without(plain, {{c, c}});
      }
    }
    // XGrammar's masks are hundreds of times slower for a counted group than
    // for a counted class.
    if (rest_.starts_with('{') && !plain.empty()) escaped.clear();
    if (escaped.empty()) {
      if (plain.empty()) Fail("asks for a control character, or for none");
      return ClassOf(plain);
    }
    return fmt::format(R"(({}\\[{}]))",
                       plain.empty() ? "" : ClassOf(plain) + "|", escaped);
  }

  std::string_view rest_;
  const std::optional<char> avoided_;
};

}  // namespace

Translation PatternInJson(std::string_view pattern) {
  return Translator(pattern, std::nullopt).Run();
}

Translation PatternInText(std::string_view pattern, char avoided) {
  return Translator(pattern, avoided).Run();
}

}  // namespace baton::text
