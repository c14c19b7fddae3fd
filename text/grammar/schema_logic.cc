#include "text/grammar/schema_logic.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "text/error.h"
#include "text/uri.h"

namespace baton::text {
namespace {

using Node = OrderedJson;

constexpr size_t kMostWork = 2'000'000;
constexpr int kMaxDepth = 32;

// Those that ReduceSchema enforces or refuses.
constexpr std::string_view kAssertions =
    " $dynamicRef $recursiveRef $ref additionalItems additionalProperties allOf"
    " anyOf const contains dependencies dependentRequired dependentSchemas enum"
    " exclusiveMaximum exclusiveMinimum format if items maxItems maxLength"
    " maxProperties maximum minItems minLength minProperties minimum multipleOf"
    " not oneOf pattern patternProperties prefixItems properties propertyNames"
    " required type unevaluatedItems unevaluatedProperties uniqueItems ";

const Node& Member(const Node& node, std::string_view key) {
  static const Node* const kNull = new Node();
  return node.is_object() && node.contains(key) ? node[key] : *kNull;
}

bool Holds(const Node& list, const Node& value) {
  return list.is_array() &&
         std::find(list.begin(), list.end(), value) != list.end();
}

// Null if it does not list them.
Node ValuesOf(const Node& schema) {
  if (schema.contains("const")) return Node::array({schema["const"]});
  const Node& values = Member(schema, "enum");
  return values.is_array() ? values : Node();
}

Node TypesOf(const Node& schema) {
  const Node& type = Member(schema, "type");
  return type.is_string() ? Node::array({type}) : type;
}

// Both must be lists.
Node CommonTypes(const Node& a, const Node& b) {
  Node common = Node::array();
  for (const Node& type : a) {
    if (Holds(b, type)) {
      common.push_back(type);
    } else if ((type == "integer" && Holds(b, "number")) ||
               (type == "number" && Holds(b, "integer"))) {
      common.push_back("integer");
    }
  }
  return common;
}

size_t Weight(const Node& node) {
  size_t weight =
      1 +
      (node.is_string() ? node.get_ref<const std::string&>().size() / 64 : 0);
  if (!node.is_structured()) return weight;
  for (const Node& part : node) weight += Weight(part);
  return weight;
}

// These two apply to whatever their own schema's `named` leaves out, so they
// would mean something else beside another's.
bool Interferes(const Node& a, const Node& b, std::string_view rest,
                std::string_view named) {
  return a.contains(rest) && a[rest] != true && b.contains(named) &&
         Member(a, named) != b[named];
}

}  // namespace

Node AssertionsOf(const Node& schema, std::string_view but) {
  Node kept = Node::object();
  for (const auto& [word, value] : schema.items()) {
    if (word != but && word.find(' ') == word.npos &&
        kAssertions.find(" " + word + " ") != kAssertions.npos) {
      kept[word] = value;
    }
  }
  return kept;
}

bool HasType(const Node& value, const Node& schema) {
  const Node types = TypesOf(schema);
  return types.is_null() || Holds(types, value.type_name()) ||
         (value.is_number() && Holds(types, "integer") &&
          value.get<double>() == std::floor(value.get<double>()));
}

bool IsClosed(const Node& schema) {
  return Member(schema, "additionalProperties") == false ||
         !Member(schema, "properties").empty() ||
         !Member(schema, "required").empty();
}

void SchemaLogic::Spend(size_t work) {
  work_ += 1 + work;
  if (exhausted()) Fail("the schema is too complex");
}

bool SchemaLogic::exhausted() const { return work_ > kMostWork; }

const Node& SchemaLogic::Target(const std::string& reference) const {
  try {
    if (reference.starts_with('#'))
      return root_.at(Node::json_pointer(PercentDecoded(reference.substr(1))));
  } catch (const Node::exception&) {
    Fail("$ref leads to nothing in this schema");
  }
  Fail("$ref must begin with #: other documents are not fetched");
}

Node SchemaLogic::Merge(const Node& a, const Node& b, int depth) {
  Spend(Weight(a) + Weight(b));
  if (depth > kMaxDepth) Fail("the schema nests too deeply");
  if (a == true || b == true) return a == true ? b : a;
  if (!a.is_object() || !b.is_object())
    Fail("a schema must be an object or true");
  Node merged = AssertionsOf(a);
  const Node added = AssertionsOf(b);
  if (merged.empty() || added.empty()) return merged.empty() ? added : merged;
  // Otherwise a $ref stays, so that a recursive schema does not unroll.
  if (merged.contains("$ref") && added.contains("$ref"))
    return Merge(Resolve(std::move(merged)), added, depth + 1);
  for (const auto& [one, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    if (Interferes(*one, *other, "additionalProperties", "properties") ||
        Interferes(*one, *other, "items", "prefixItems")) {
      Fail("additionalProperties and items cannot be combined with others'");
    }
  }
  for (const auto& [word, value] : added.items()) {
    if (!merged.contains(word)) {
      merged[word] = value;
      continue;
    }
    Node& own = merged[word];
    if (own == value) continue;
    if (word == "type") {
      own = CommonTypes(TypesOf(a), TypesOf(b));
    } else if (word == "required" && own.is_array() && value.is_array()) {
      own.insert(own.end(), value.begin(), value.end());
    } else if (word == "properties" && own.is_object() && value.is_object()) {
      for (const auto& [name, part] : value.items())
        own[name] =
            own.contains(name) ? Merge(own[name], part, depth + 1) : part;
    } else {
      Fail("two different values of {} cannot be combined", word);
    }
  }
  return merged;
}

Node SchemaLogic::Resolve(Node schema) {
  for (int depth = 0; schema.contains("$ref"); ++depth) {
    if (!schema["$ref"].is_string()) Fail("$ref must be a string");
    schema = Merge(AssertionsOf(schema, "$ref"), Target(schema["$ref"]), depth);
  }
  return schema;
}

bool SchemaLogic::AreApart(std::span<const Node> made,
                           std::span<const Node> parts) {
  for (size_t i = 0; i < made.size(); ++i) {
    for (size_t j = 0; j < parts.size(); ++j) {
      if (i != j && !Excludes(made[i], parts[j], /*depth=*/0)) return false;
    }
  }
  return true;
}

bool SchemaLogic::Excludes(const Node& made, const Node& other, int depth) {
  Spend((Weight(made) + Weight(other)) / 8);
  const Node a = Resolve(made);
  const Node b = Resolve(other);
  if (depth > kMaxDepth || !a.is_object() || !b.is_object()) return false;
  if (const Node values = ValuesOf(a); !values.is_null()) {
    const Node allowed = ValuesOf(b);
    Spend(values.size() * (1 + allowed.size()));
    return std::none_of(values.begin(), values.end(), [&](const Node& value) {
      // Objects are equal in any order, but not to this comparison.
      return HasType(value, b) && (allowed.is_null() || value.is_structured() ||
                                   Holds(allowed, value));
    });
  }
  const Node types = TypesOf(a);
  if (!types.is_array()) return false;
  if (const Node allowed = ValuesOf(b); !allowed.is_null()) {
    Spend(allowed.size());
    return std::none_of(allowed.begin(), allowed.end(),
                        [&](const Node& value) { return HasType(value, a); });
  }
  if (TypesOf(b).is_array() && CommonTypes(types, TypesOf(b)).empty())
    return true;
  if (types != Node::array({"object"})) return false;
  const Node& own = Member(a, "properties");
  const Node& others = Member(b, "properties");
  for (const Node& name : Member(a, "required")) {
    if (name.is_string() &&
        Excludes(Member(own, name.get<std::string>()),
                 Member(others, name.get<std::string>()), depth + 1)) {
      return true;
    }
  }
  // A key that the other needs, and that this one never has.
  const Node& needed = Member(b, "required");
  return IsClosed(a) && !a.contains("allOf") && !a.contains("anyOf") &&
         !a.contains("oneOf") &&
         std::any_of(needed.begin(), needed.end(), [&](const Node& name) {
           return name.is_string() && !own.contains(name.get<std::string>()) &&
                  !Holds(Member(a, "required"), name);
         });
}

}  // namespace baton::text
