#include "text/grammar/schema.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "text/error.h"
#include "text/grammar/scalars.h"
#include "text/grammar/schema_logic.h"

namespace baton::text {
namespace {

using Node = OrderedJson;
using Words = std::span<const std::string_view>;

constexpr int kMaxDepth = 100;
constexpr double kMostCost = 60'000;
constexpr size_t kLongestText = 4096;  // Of a property's name or a constant.

constexpr std::string_view kUnenforced[] = {"not",
                                            "if",
                                            "contains",
                                            "dependencies",
                                            "dependentRequired",
                                            "dependentSchemas",
                                            "maxProperties",
                                            "minProperties",
                                            "patternProperties",
                                            "uniqueItems",
                                            "unevaluatedItems",
                                            "unevaluatedProperties",
                                            "$dynamicRef",
                                            "$recursiveRef"};

// The keywords of each type, by which a schema without one is known.
constexpr std::string_view kObjectWords[] = {
    "properties", "required", "additionalProperties", "propertyNames"};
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
  return word == "minProperties" && value == 0;
}

bool IsListOfStrings(const Node& list) {
  return list.is_array() &&
         std::all_of(list.begin(), list.end(),
                     [](const Node& item) { return item.is_string(); });
}

// Zod spells it the second way.
bool FitsNothing(const Node& schema) {
  return schema == false || schema == Node::object({{"not", Node::object()}});
}

// Faults are thrown without a place, which the innermost Visit adds.
struct Placed {
  absl::Status status;
};

class Reducer {
 public:
  Reducer(const Node& root, Terms& terms, std::string_view field)
      : root_(root), logic_(root), terms_(terms), field_(field) {}

  Node Run() {
    Node result = Visit(root_);
    for (size_t i = 0; i < references_.size(); ++i) {
      const Node target_schema = references_[i].second;
      path_ = references_[i].first;
      Node target = Visit(target_schema);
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
      if (terms_.exact || terms_.exhausted() || logic_.exhausted()) {
        throw Placed{InvalidArgument("{} cannot be enforced: at {}, {}", field_,
                                     Place(), MessageOf(error.status))};
      }
    }
    depth_ = depth;
    path_.resize(length);
    return result;
  }

  Node Reduce(const Node& schema) {
    logic_.Spend(schema.size());
    terms_.Charge(Terms::kRule / 2);
    if (++depth_ > kMaxDepth) Fail("the schema nests too deeply");
    if (schema == true) return Node::object();
    if (!schema.is_object()) Fail("a schema must be an object or true");
    for (const std::string_view word : kUnenforced) {
      if (schema.contains(word) && !AsksNothing(word, schema[word]))
        terms_.Unenforced(word);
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

  void ChargeText(const std::string& text) {
    if (text.size() > kLongestText)
      Fail("a name or a constant has over {} bytes", kLongestText);
    terms_.Charge(Terms::kRule / 2 + text.size());
  }

  static const Node& List(const Node& schema, std::string_view word) {
    if (!schema[word].is_array() || schema[word].empty())
      Fail("{} must be an array with something in it", word);
    return schema[word];
  }

  Node Reference(const Node& schema) {
    if (!schema["$ref"].is_string()) Fail("$ref must be a string");
    const auto& uri = schema["$ref"].get_ref<const std::string&>();
    const Node rest = AssertionsOf(schema, "$ref");
    const std::string key = uri + rest.dump();
    if (!numbers_.contains(key))
      references_.emplace_back(uri, logic_.Merge(rest, logic_.Target(uri)));
    const auto entry = numbers_.emplace(key, references_.size() - 1).first;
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
    // Pydantic does not require a tag that has a default, but always reads it.
    Node tagged = Node::object();
    if (const auto tag = "/discriminator/propertyName"_json_pointer;
        schema.contains(tag))
      tagged["required"].push_back(schema[tag]);
    std::vector<Node> given, parts;
    for (const Node& part : List(schema, word)) {
      if (FitsNothing(part)) continue;
      given.push_back(logic_.Merge(rest, part));
      parts.push_back(logic_.Merge(given.back(), tagged));
    }
    if (parts.empty()) Fail("nothing fits {}", word);
    if (word == "oneOf" && terms_.exact && !logic_.AreApart(parts, given))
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
          terms_.Unenforced(fmt::format("{} beside enum or const", word));
      }
    }
    Node values = Node::array();
    for (const Node& value : schema.contains("enum")
                                 ? List(schema, "enum")
                                 : Node::array({schema["const"]})) {
      if (HasType(value, schema) &&
          (!schema.contains("const") || value == schema["const"])) {
        if (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX)
          Fail("an integer of enum or const is beyond 63 bits");
        ChargeText(value.dump());
        values.push_back(value);
      }
    }
    if (values.empty()) Fail("no value of enum or const has the right type");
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
    if (type == "string") return ReduceString(schema, terms_);
    if (type == "integer") return ReduceInteger(schema, terms_);
    if (type == "number") return ReduceNumber(schema, terms_);
    if (type != "boolean" && type != "null") Fail("the type is unknown");
    return Typed(type.get<std::string>());
  }

  Node Object(const Node& schema) {
    const Node declared = schema.value("properties", Node::object());
    const Node required = schema.value("required", Node::array());
    if (!declared.is_object()) Fail("properties must be an object");
    if (!IsListOfStrings(required))
      Fail("required must be an array of strings");
    const Node others = schema.value("additionalProperties", Node(true));
    Node result = Typed("object");
    Node properties = Node::object();
    for (const auto& [name, part] : declared.items()) {
      ChargeText(name);
      if (!FitsNothing(part))
        properties[name] = Visit(part, "properties/" + name);
    }
    const Node names = ListedNames(schema);
    for (const Node* list : {&required, &names}) {
      for (const std::string name : *list) {
        ChargeText(name);
        if (properties.contains(name)) continue;
        if (others == false || declared.contains(name))
          Fail("a property is named that the object may not have");
        properties[name] = Visit(others, "additionalProperties");
      }
    }
    result["properties"] = std::move(properties);
    result["required"] = required;
    // Another key could respell a named one, and so replace its value.
    const bool closed = IsClosed(schema) || !names.empty();
    result["additionalProperties"] =
        closed ? Node(false) : Visit(others, "additionalProperties");
    return result;
  }

  // The only keys that an object may have, if propertyNames lists them.
  Node ListedNames(const Node& schema) {
    Node names = logic_.Resolve(schema.value("propertyNames", Node::object()));
    if (names.is_object() && names.value("type", Node()) == "string")
      names.erase("type");
    if (names == true || (names.is_object() && AssertionsOf(names).empty()))
      return Node::array();
    if (names.is_object() && AssertionsOf(names, "enum").empty() &&
        !IsClosed(schema) && IsListOfStrings(names["enum"]) &&
        !names["enum"].empty()) {
      return names["enum"];
    }
    terms_.Unenforced("propertyNames, but for an enum of a map's keys,");
    return Node::array();
  }

  Node Array(const Node& schema) {
    Node result = Typed("array");
    // Before 2020, a tuple was a list of items, with additionalItems after it.
    const bool is_old = schema.contains("items") && schema["items"].is_array();
    if (is_old && schema.contains("prefixItems"))
      Fail("items must be a schema");
    if (const char* first = is_old ? "items" : "prefixItems";
        schema.contains(first)) {
      for (const Node& part : List(schema, first))
        result["prefixItems"].push_back(Visit(part, first));
    }
    const Node items =
        schema.value(is_old ? "additionalItems" : "items", Node(true));
    result["items"] = items == false ? items : Visit(items, "items");
    for (const std::string_view word : {"minItems", "maxItems"}) {
      if (const auto count = Count(schema, word)) result[word] = *count;
    }
    return result;
  }

  const Node& root_;
  SchemaLogic logic_;
  Terms& terms_;
  const std::string_view field_;
  std::string path_ = "#";
  int depth_ = 0;
  int nodes_ = 0;
  // Each with its target, narrowed by what stood beside it.
  std::vector<std::pair<std::string, Node>> references_;
  std::map<std::string, size_t> numbers_;  // Their places in that list.
};

}  // namespace

void Terms::Unenforced(std::string_view what) const {
  if (exact) Fail("{} is not supported", what);
}

void Terms::Charge(double cost) {
  cost_ += std::max(cost, 0.0);
  if (exhausted()) Fail("the request's schemas are too large to compile");
}

bool Terms::exhausted() const { return cost_ > kMostCost; }

OrderedJson ReduceSchema(const OrderedJson& schema, Terms& terms,
                         std::string_view field) {
  try {
    return Reducer(schema, terms, field).Run();
  } catch (const Placed& fault) {
    throw Error{fault.status};
  }
}

}  // namespace baton::text
