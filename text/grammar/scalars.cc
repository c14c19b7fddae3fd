#include "text/grammar/scalars.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <string>

#include "text/error.h"
#include "text/grammar/pattern.h"

namespace baton::text {
namespace {

using Node = OrderedJson;

// Larger bounds are narrowed to these.
constexpr double kLargestNumber = 1e15;
constexpr int64_t kLargestInteger = (int64_t{1} << 53) - 1;
constexpr int64_t kLargestCount = 100'000;
// XGrammar's limits for multipleOf, alone and within a range.
constexpr int64_t kLargestDivisor = 1024;
constexpr int64_t kWidestDividedRange = 10'000;
// XGrammar writes six decimals, and nothing at all if no such number fits.
constexpr double kNarrowestRange = 4e-6;
constexpr size_t kLongestPattern = 1000;

// Formats that XGrammar has a pattern for, and those for which its pattern is
// too wide. Others are annotations, as JSON Schema allows.
constexpr std::string_view kFormats[] = {"duration", "email", "hostname",
                                         "ipv6",     "uri",   "uuid"};
constexpr std::string_view kDate =
    R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
    R"(|(0[13578]|1[02])-31)|([1-9]\d(0[48]|[2468][048]|[13579][26]))"
    R"(|([2468][048]|[13579][26])00)-02-29))";
constexpr std::string_view kTime =
    R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?)"
    R"((Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
constexpr std::string_view kOctet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";

std::string PatternOfFormat(const OrderedJson& format) {
  if (format == "date") return std::string(kDate);
  if (format == "time") return std::string(kTime);
  if (format == "date-time") return fmt::format("{}T{}", kDate, kTime);
  return format == "ipv4" ? fmt::format(R"({0}(\.{0}){{3}})", kOctet) : "";
}

std::optional<double> Bound(const Node& schema, std::string_view word,
                            double largest) {
  if (!schema.contains(word)) return std::nullopt;
  if (!schema[word].is_number()) Fail("{} must be a number", word);
  const double bound = schema[word];
  const bool is_upper = word.ends_with("aximum");
  if ((is_upper ? -bound : bound) >= largest)
    Fail("{} is beyond {}", word, largest);
  return std::clamp(bound, -largest, largest);
}

}  // namespace

std::optional<int64_t> Count(const Node& schema, std::string_view word) {
  if (!schema.contains(word)) return std::nullopt;
  const double count =
      schema[word].is_number() ? schema[word].get<double>() : -1;
  if (count < 0 || count != std::floor(count))
    Fail("{} must be a whole number", word);
  if (count > kLargestCount && word.starts_with("min"))
    Fail("{} is over {}", word, kLargestCount);
  return static_cast<int64_t>(std::min<double>(count, kLargestCount));
}

Node ReduceString(const Node& schema, Terms& terms) {
  const int64_t least = Count(schema, "minLength").value_or(0);
  const std::optional<int64_t> most = Count(schema, "maxLength");
  if (least > most.value_or(least)) Fail("minLength is over maxLength");
  const Node format = schema.value("format", Node());
  Node result = Node::object({{"type", "string"}});
  std::string pattern;
  if (schema.contains("pattern")) {
    if (!schema["pattern"].is_string()) Fail("pattern must be a string");
    pattern = schema["pattern"];
  } else if (least <= 1 && !most && format.is_string()) {
    if (std::ranges::count(kFormats, format.get<std::string>()) > 0) {
      terms.Charge(20 * Terms::kRule);
      result["format"] = format;
      return result;
    }
    pattern = PatternOfFormat(format);
  }
  if (pattern.empty() && (least > 0 || most)) {
    pattern = fmt::format(R"(^[\s\S]{{{},{}}}$)", least,
                          most ? std::to_string(*most) : "");
  }
  if (pattern.empty()) return result;
  const absl::StatusOr<Translation> translated = Catch([&] {
    if (pattern.size() > kLongestPattern)
      Fail("has over {} bytes", kLongestPattern);
    return PatternInJson(pattern);
  });
  if (!translated.ok()) {
    terms.Unenforced(
        fmt::format("a pattern that {}", MessageOf(translated.status())));
    return result;
  }
  if (translated->shortest < least || (most && translated->longest > *most))
    terms.Unenforced("a length that narrows a pattern");
  terms.Charge(Terms::kRule * pattern.size() / 2);
  result["pattern"] = translated->regex;
  result["x-pattern"] = pattern;
  return result;
}

Node ReduceNumber(const Node& schema, const Terms& terms) {
  if (schema.contains("multipleOf"))
    terms.Unenforced("multipleOf for a number");
  const Node any = Node::object({{"type", "number"}});
  Node result = any;
  double least = -kLargestNumber, most = kLargestNumber;
  for (const std::string_view word :
       {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) {
    const std::optional<double> bound = Bound(schema, word, kLargestNumber);
    if (!bound) continue;
    result[word] = *bound;
    if (word.ends_with("aximum")) {
      most = std::min(most, *bound);
    } else {
      least = std::max(least, *bound);
    }
  }
  if (most - least >= kNarrowestRange) return result;
  if (least == most && !schema.contains("exclusiveMinimum") &&
      !schema.contains("exclusiveMaximum")) {
    return Node::object({{"enum", Node::array({least})}});
  }
  terms.Unenforced(fmt::format("a range narrower than {}", kNarrowestRange));
  return any;
}

Node ReduceInteger(const Node& schema, Terms& terms) {
  std::optional<double> least, most;
  const auto bound = [&](std::string_view word) {
    return Bound(schema, word, kLargestInteger);
  };
  if (const auto x = bound("minimum")) least = std::ceil(*x);
  if (const auto x = bound("maximum")) most = std::floor(*x);
  if (const auto x = bound("exclusiveMinimum"))
    least = std::max(least.value_or(*x), std::floor(*x) + 1);
  if (const auto x = bound("exclusiveMaximum"))
    most = std::min(most.value_or(*x), std::ceil(*x) - 1);
  Node result = Node::object({{"type", "integer"}});
  if (least) result["minimum"] = static_cast<int64_t>(*least);
  if (most) result["maximum"] = static_cast<int64_t>(*most);
  if (!schema.contains("multipleOf")) return result;
  const Node& divisor = schema["multipleOf"];
  const bool narrow = least && most && *most - *least < kWidestDividedRange;
  if (divisor.is_number_integer() && divisor > 0 &&
      divisor <= kLargestDivisor && (narrow || (!least && !most))) {
    terms.Charge(Terms::kRule * (narrow
                                     ? (*most - *least) / divisor.get<double>()
                                     : divisor.get<double>()));
    result["multipleOf"] = divisor;
  } else {
    terms.Unenforced("this multipleOf");
  }
  return result;
}

}  // namespace baton::text
