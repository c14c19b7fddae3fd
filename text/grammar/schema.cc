#include "text/grammar/schema.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "text/error.h"
#include "text/grammar/pattern.h"
#include "text/grammar/schema_logic.h"

namespace baton::text {
namespace {

using Node = OrderedJson;
using Words = std::span<const std::string_view>;

constexpr int kMaxDepth = 100;
// Larger bounds are narrowed to these.
constexpr double kLargestNumber = 1e15;
constexpr int64_t kLargestInteger = (int64_t{1} << 53) - 1;
constexpr int64_t kLargestCount = 100'000;
// XGrammar's limits for multipleOf, alone and within a range.
constexpr int64_t kLargestDivisor = 1024;
constexpr int64_t kWidestDividedRange = 10'000;

constexpr std::string_view kUnenforced[] = {"not",
                                            "if",
                                            "contains",
                                            "dependencies",
                                            "dependentRequired",
                                            "dependentSchemas",
                                            "maxProperties",
                                            "minProperties",
                                            "patternProperties",
                                            "propertyNames",
                                            "uniqueItems",
                                            "unevaluatedItems",
                                            "unevaluatedProperties",
                                            "additionalItems",
                                            "$dynamicRef",
                                            "$recursiveRef"};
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

// The keywords of each type, by which a schema without one is known.
constexpr std::string_view kObjectWords[] = {"properties", "required",
                                             "additionalProperties"};
constexpr std::string_view kArrayWords[] = {"items", "prefixItems", "minItems",
                                            "maxItems"};
constexpr std::string_view kStringWords[] = {"pattern", "minLength",
                                             "maxLength"};
constexpr std::string_view kNumberWords[] = {
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"};
constexpr std::pair<std::string_view, Words> kWordsByType[] = {
    {"object", kObjectWords},
    {"array", kArrayWords},
    {"string", kStringWords},
    {"number", kNumberWords}};

Node Typed(std::string_view type) { return Node::object({{"type", type}}); }

bool AsksNothing(std::string_view word, const Node& value) {
  if (word == "uniqueItems") return value == false;
  if (word == "minProperties") return value == 0;
  return word == "propertyNames" && value == Typed("string");
}

// Faults are thrown without a place, which the innermost Visit adds.
struct Placed {
  absl::Status status;
};

class Reducer {
 public:
  Reducer(const Node& root, Rigor rigor, std::string_view field)
      : root_(root), logic_(root), rigor_(rigor), field_(field) {}

  Node Run() {
    Node result = Visit(root_);
    for (size_t i = 0; i < references_.size(); ++i) {
      path_ = references_[i];
      Node target = Visit(logic_.Target(path_));
      result["$defs"][fmt::format("d{}", i)] = std::move(target);
    }
    return result;
  }

 private:
  std::string Place() const {
    constexpr size_t kLongest = 150;
    if (path_.size() <= kLongest) return path_;
    return "..." + path_.substr(std::min(
                       path_.size(), path_.find('/', path_.size() - kLongest)));
  }

  Node Visit(const Node& schema, std::string_view step = {}) {
    const size_t length = path_.size();
    if (!step.empty()) path_.append("/").append(step);
    const int depth = depth_;
    Node result = Node::object();
    try {
      result = Reduce(schema);
    } catch (const Error& error) {
      if (rigor_ == Rigor::kExact || logic_.exhausted()) {
        throw Placed{InvalidArgument("{} cannot be enforced: at {}, {}", field_,
                                     Place(), MessageOf(error.status))};
      }
    }
    depth_ = depth;
    path_.resize(length);
    return result;
  }

  void Unenforced(std::string_view what) const {
    if (rigor_ == Rigor::kExact) Fail("{} is not supported", what);
  }

  Node Reduce(const Node& schema) {
    logic_.Spend(schema.size());
    if (++depth_ > kMaxDepth) Fail("the schema nests too deeply");
    if (schema == true) return Node::object();
    if (!schema.is_object()) Fail("a schema must be an object or true");
    for (const std::string_view word : kUnenforced) {
      if (schema.contains(word) && !AsksNothing(word, schema[word]))
        Unenforced(word);
    }
    if (schema.contains("$ref")) return Reference(schema);
    if (schema.contains("allOf")) return Intersection(schema);
    for (const std::string_view word : {"anyOf", "oneOf"}) {
      if (schema.contains(word)) return Union(schema, word);
    }
    if (schema.contains("const") || schema.contains("enum"))
      return Values(schema);
    return OfItsTypes(schema);
  }

  // XGrammar shares the rules of nodes that look alike, and overlooks keys such
  // as "title" wherever they stand: even as a property's name.
  Node Distinct(Node node) {
    node["x-node"] = ++nodes_;
    return node;
  }

  static const Node& List(const Node& schema, std::string_view word) {
    if (!schema[word].is_array() || schema[word].empty())
      Fail("{} must be an array with something in it", word);
    return schema[word];
  }

  Node Reference(const Node& schema) {
    if (!schema["$ref"].is_string()) Fail("$ref must be a string");
    const auto& uri = schema["$ref"].get_ref<const std::string&>();
    const Node& target = logic_.Target(uri);
    const Node rest = AssertionsOf(schema, "$ref");
    if (!rest.empty()) return Reduce(logic_.Merge(rest, target));
    const auto [entry, is_new] = numbers_.emplace(uri, references_.size());
    if (is_new) references_.push_back(uri);
    return Node::object({{"$ref", fmt::format("#/$defs/d{}", entry->second)}});
  }

  Node Intersection(const Node& schema) {
    Node merged = AssertionsOf(schema, "allOf");
    for (const Node& part : List(schema, "allOf"))
      merged = logic_.Merge(merged, part);
    return Reduce(merged);
  }

  Node Union(const Node& schema, std::string_view word) {
    const Node rest = AssertionsOf(schema, word);
    std::vector<Node> parts;
    for (const Node& part : List(schema, word))
      parts.push_back(logic_.Merge(rest, part));
    if (word == "oneOf" && rigor_ == Rigor::kExact && !logic_.AreApart(parts))
      Fail("a value might fit several parts of oneOf; use anyOf");
    Node result = Node::object();
    for (size_t i = 0; i < parts.size(); ++i)
      result["anyOf"].push_back(Visit(parts[i], fmt::format("{}/{}", word, i)));
    return result;
  }

  Node Values(const Node& schema) {
    for (const auto& [type, words] : kWordsByType) {
      for (const std::string_view word : words) {
        if (schema.contains(word))
          Unenforced(fmt::format("{} beside enum or const", word));
      }
    }
    Node values = Node::array();
    for (const Node& value : schema.contains("enum")
                                 ? List(schema, "enum")
                                 : Node::array({schema["const"]})) {
      if (HasType(value, schema) &&
          (!schema.contains("const") || value == schema["const"])) {
        values.push_back(value);
      }
    }
    if (values.empty()) Fail("no value of enum or const has the right type");
    logic_.Spend(values.size());
    return Distinct(Node::object({{"enum", std::move(values)}}));
  }

  Node OfItsTypes(const Node& schema) {
    if (!schema.contains("type")) {
      for (const auto& [type, words] : kWordsByType) {
        for (const std::string_view word : words) {
          if (schema.contains(word)) return OfType(schema, type);
        }
      }
      return Node::object();
    }
    if (!schema["type"].is_array()) return OfType(schema, schema["type"]);
    Node result = Node::object();
    for (const Node& type : List(schema, "type"))
      result["anyOf"].push_back(OfType(schema, type));
    return result;
  }

  Node OfType(const Node& schema, const Node& type) {
    if (type == "object") return Distinct(Object(schema));
    if (type == "array") return Array(schema);
    if (type == "string") return String(schema);
    if (type == "integer") return Integer(schema);
    if (type == "number") return Number(schema);
    if (type != "boolean" && type != "null") Fail("the type is unknown");
    return Typed(type.get<std::string>());
  }

  Node Object(const Node& schema) {
    const Node declared = schema.value("properties", Node::object());
    const Node required = schema.value("required", Node::array());
    if (!declared.is_object()) Fail("properties must be an object");
    if (!required.is_array() ||
        !std::all_of(required.begin(), required.end(),
                     [](const Node& name) { return name.is_string(); })) {
      Fail("required must be an array of strings");
    }
    const Node others = schema.value("additionalProperties", Node(true));
    Node result = Typed("object");
    Node properties = Node::object();
    for (const auto& [name, part] : declared.items())
      properties[name] = Visit(part, "properties/" + name);
    logic_.Spend(required.size());
    for (const std::string name : required) {
      if (properties.contains(name)) continue;
      if (others == false) Fail("a required property is not among properties");
      properties[name] = Visit(others, "additionalProperties");
    }
    result["properties"] = std::move(properties);
    result["required"] = required;
    // A model that may invent keys tends to, so only leave to do so counts.
    result["additionalProperties"] =
        IsClosed(schema) ? Node(false) : Visit(others, "additionalProperties");
    return result;
  }

  static std::optional<int64_t> Count(const Node& schema,
                                      std::string_view word) {
    if (!schema.contains(word)) return std::nullopt;
    const double count =
        schema[word].is_number() ? schema[word].get<double>() : -1;
    if (count < 0 || count != std::floor(count))
      Fail("{} must be a whole number", word);
    if (count > kLargestCount && word.starts_with("min"))
      Fail("{} is over {}", word, kLargestCount);
    return static_cast<int64_t>(std::min<double>(count, kLargestCount));
  }

  Node Array(const Node& schema) {
    Node result = Typed("array");
    if (schema.contains("prefixItems")) {
      for (const Node& part : List(schema, "prefixItems"))
        result["prefixItems"].push_back(Visit(part, "prefixItems"));
    }
    const Node items = schema.value("items", Node(true));
    result["items"] = items == false ? items : Visit(items, "items");
    for (const std::string_view word : {"minItems", "maxItems"}) {
      if (const auto count = Count(schema, word)) result[word] = *count;
    }
    return result;
  }

  Node String(const Node& schema) {
    const int64_t least = Count(schema, "minLength").value_or(0);
    const std::optional<int64_t> most = Count(schema, "maxLength");
    const Node format = schema.value("format", Node());
    Node result = Typed("string");
    std::string pattern;
    if (schema.contains("pattern")) {
      if (!schema["pattern"].is_string()) Fail("pattern must be a string");
      if (least > 0 || most) Unenforced("pattern beside a length");
      pattern = schema["pattern"];
    } else if (least <= 1 && !most && format.is_string()) {
      if (std::ranges::count(kFormats, format.get<std::string>()) > 0)
        return Node::object({{"type", "string"}, {"format", format}});
      pattern = PatternOfFormat(format);
    }
    if (pattern.empty() && (least > 0 || most)) {
      if (least > most.value_or(least)) Fail("minLength is over maxLength");
      pattern = fmt::format(R"([\s\S]{{{},{}}})", least,
                            most ? std::to_string(*most) : "");
    }
    if (pattern.empty()) return result;
    const auto translated = Catch([&] { return PatternInJson(pattern); });
    if (translated.ok()) {
      result["pattern"] = *translated;
      result["x-pattern"] = pattern;
    } else {
      Unenforced(
          fmt::format("a pattern that {}", MessageOf(translated.status())));
    }
    return result;
  }

  static std::optional<double> Bound(const Node& schema, std::string_view word,
                                     double largest) {
    if (!schema.contains(word)) return std::nullopt;
    if (!schema[word].is_number()) Fail("{} must be a number", word);
    const double bound = schema[word];
    const bool is_upper = word.ends_with("aximum");
    if ((is_upper ? -bound : bound) >= largest)
      Fail("{} is beyond {}", word, largest);
    return std::clamp(bound, -largest, largest);
  }

  Node Number(const Node& schema) const {
    if (schema.contains("multipleOf")) Unenforced("multipleOf for a number");
    Node result = Typed("number");
    for (const std::string_view word : Words(kNumberWords).first(4)) {
      if (const auto bound = Bound(schema, word, kLargestNumber))
        result[word] = *bound;
    }
    return result;
  }

  Node Integer(const Node& schema) const {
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
    Node result = Typed("integer");
    if (least) result["minimum"] = static_cast<int64_t>(*least);
    if (most) result["maximum"] = static_cast<int64_t>(*most);
    if (!schema.contains("multipleOf")) return result;
    const Node& divisor = schema["multipleOf"];
    const bool narrow = least && most && *most - *least < kWidestDividedRange;
    if (divisor.is_number_integer() && divisor > 0 &&
        divisor <= kLargestDivisor && (narrow || (!least && !most))) {
      result["multipleOf"] = divisor;
    } else {
      Unenforced("this multipleOf");
    }
    return result;
  }

  const Node& root_;
  SchemaLogic logic_;
  const Rigor rigor_;
  const std::string_view field_;
  std::string path_ = "#";
  int depth_ = 0;
  int nodes_ = 0;
  std::vector<std::string> references_;
  std::map<std::string, size_t> numbers_;  // Their places in that list.
};

}  // namespace

OrderedJson ReduceSchema(const OrderedJson& schema, Rigor rigor,
                         std::string_view field) {
  try {
    return Reducer(schema, rigor, field).Run();
  } catch (const Placed& fault) {
    throw Error{fault.status};
  }
}

}  // namespace baton::text
