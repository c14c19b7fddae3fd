#include "text/chat/kimi_tools.h"

#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "text/jinja/budget.h"
#include "text/json_fields.h"

namespace baton::text {
namespace {

constexpr char kRootName[] = "parameters";

// As Python's json.dumps() spaces it.
std::string SpacedJson(const Json& value) {
  if (!value.is_structured()) return value.dump();
  std::vector<std::string> members;
  for (const auto& member : value.items()) {
    members.push_back(
        (value.is_object() ? Json(member.key()).dump() + ": " : "") +
        SpacedJson(member.value()));
  }
  const std::string all = absl::StrJoin(members, ", ");
  return value.is_object() ? "{" + all + "}" : "[" + all + "]";
}

// Python's own spelling of constants is what the model has seen.
std::string Spelled(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  if (value.is_null()) return "None";
  return value.is_string() ? value.get<std::string>() : SpacedJson(value);
}

// The keyword that decides how a schema is written, or null.
const char* KeywordOf(const Json& schema) {
  for (const char* keyword : {"$ref", "anyOf", "enum", "type"}) {
    if (schema.contains(keyword)) return keyword;
  }
  return nullptr;
}

// The limits that a comment mentions, as "maximum: 9, minimum: 1".
std::string LimitsOf(const Json& schema) {
  const char* keyword = KeywordOf(schema);
  if (keyword == nullptr || std::string_view(keyword) != "type") return "";
  const Json& type = Field(schema, "type");
  std::vector<const char*> keys;
  if (type == "string") keys = {"maxLength", "minLength", "pattern"};
  if (type == "number" || type == "integer") keys = {"maximum", "minimum"};
  if (type == "array") keys = {"maxItems", "minItems"};
  std::vector<std::string> limits;
  for (const char* key : keys) {
    if (schema.contains(key))
      limits.push_back(fmt::format("{}: {}", key, Spelled(schema.at(key))));
  }
  return absl::StrJoin(limits, ", ");
}

// Writes one function. Throws.
class Declaration {
 public:
  explicit Declaration(const Json& function) {
    const Json& parameters = ObjectField(function, "parameters");
    Object(parameters, 0);
    std::string argument = std::exchange(text_, {});
    if (refers_to_root_) {
      argument = kRootName;
      const char* line =
          ObjectField(parameters, "properties").empty() ? "" : "\n";
      Write(fmt::format("interface {} {{{}", kRootName, line));
      Members(parameters, /*required_first=*/false, 1);
      Write(fmt::format("{}}}\n", line));
    }
    // Writing one may bring up more, which are not written.
    const auto definitions = definitions_;
    for (const auto& [name, schema] : definitions) {
      Description(*schema, 0);
      Write(fmt::format("interface {} ", name));
      Type(*schema, 0);
      Write("\n");
    }
    Description(function, 0);
    Write(fmt::format("type {} = (_: {}) => any;\n",
                      StringField(function, "name"), argument));
  }

  const std::string& text() const { return text_; }

 private:
  // Indentation makes the text longer than its schema, by far.
  void Write(std::string_view text, int depth = 0) {
    text_.append(size_t{2} * depth, ' ').append(text);
    jinja::CheckSize(text_.size());
  }

  void Comment(std::string_view line, int depth) {
    if (!line.empty()) Write(fmt::format("// {}\n", line), depth);
  }

  void Description(const Json& schema, int depth) {
    const std::string description = StringField(schema, "description", "");
    if (description.empty()) return;
    for (const absl::string_view line : absl::StrSplit(description, '\n')) {
      if (line.empty()) Write("\n");
      Comment({line.data(), line.size()}, depth);
    }
  }

  template <typename WriteOne>
  void Alternatives(const Json& list, const WriteOne& write) {
    const char* separator = "";
    for (const Json& each : list) {
      Write(std::exchange(separator, " | "));
      write(each);
    }
  }

  // Returns whether there were any.
  bool Members(const Json& schema, bool required_first, int depth) {
    std::set<std::string> required;
    for (const Json& name : ArrayField(schema, "required"))
      required.insert(AsString(name, "required"));
    const Json& properties = ObjectField(schema, "properties");
    const char* separator = "";
    for (const bool early : {true, false}) {
      for (const auto& [name, member] : properties.items()) {
        const bool optional = !required.contains(name);
        if (early == (optional && required_first)) continue;
        Write(std::exchange(separator, ",\n"));
        Description(member, depth);
        Comment(LimitsOf(member), depth);
        if (const Json& usual = Field(member, "default"); !usual.is_null()) {
          Comment(
              "Default: " + (usual.is_string() ? usual.dump() : Spelled(usual)),
              depth);
        }
        Write(name + (optional ? "?: " : ": "), depth);
        Type(member, depth);
      }
    }
    return !properties.empty();
  }

  void Object(const Json& schema, int depth) {
    for (const auto& [name, body] : ObjectField(schema, "$defs").items())
      definitions_[name] = &body;
    const Json& others = Field(schema, "additionalProperties");
    if (others.is_null() && ObjectField(schema, "properties").empty())
      return Write("{}");
    Write("{\n");
    const bool any = Members(schema, /*required_first=*/true, depth + 1);
    if (!others.is_null()) {
      if (any) Write(",\n");
      Write("[k: string]: ", depth + 1);
      others == false ? Write("never") : Type(others, depth + 1);
    }
    Write("\n");
    Write("}", depth);
  }

  void Array(const Json& items, int depth) {
    if (items.empty() || items == false) return Write("Array<any>");
    const std::string limits = LimitsOf(items);
    if (limits.empty() && StringField(items, "description", "").empty()) {
      Write("Array<");
      Type(items, depth);
      return Write(">");
    }
    Write("Array<\n");
    Description(items, depth + 1);
    Comment(limits, depth + 1);
    Write("", depth + 1);
    Type(items, depth + 1);
    Write("\n");
    Write(">", depth);
  }

  void Reference(const std::string& pointer) {
    if (pointer == "#") {
      refers_to_root_ = true;
      return Write(kRootName);
    }
    const std::string name = pointer.substr(pointer.rfind('/') + 1);
    if (!pointer.starts_with("#/$defs/") || !definitions_.contains(name))
      Fail("{} names no definition", pointer);
    Write(name);
  }

  void TypeName(const std::string& name) {
    if (name == "object") return Write("{}");
    if (name == "array") return Write("Array<any>");
    Write(name == "integer" ? "number" : name);
  }

  void Type(const Json& schema, int depth) {
    if (schema == false) return Write("null");
    if (schema == true || schema == Json::object()) return Write("any");
    const char* keyword = KeywordOf(schema);
    if (keyword == nullptr) Fail("a schema has no type");
    const std::string_view kind = keyword;
    const Json& value = schema.at(keyword);
    if (kind == "$ref") {
      Reference(AsString(value, keyword));
    } else if (kind == "anyOf") {
      Alternatives(ArrayField(schema, keyword),
                   [&](const Json& each) { Type(each, depth); });
    } else if (kind == "enum") {
      Alternatives(ArrayField(schema, keyword), [&](const Json& each) {
        Write(each.is_string() ? '"' + Spelled(each) + '"' : Spelled(each));
      });
    } else if (value == "object") {
      Object(schema, depth);
    } else if (value == "array") {
      Array(Field(schema, "items"), depth);
    } else if (value.is_array()) {
      Alternatives(
          value, [&](const Json& each) { TypeName(AsString(each, keyword)); });
    } else {
      TypeName(AsString(value, keyword));
    }
  }

  std::string text_;
  std::map<std::string, const Json*> definitions_;
  bool refers_to_root_ = false;
};

}  // namespace

std::optional<std::string> DeclareKimiTools(const Json& tools) {
  absl::StatusOr<std::string> text = Catch([&] {
    std::string all = "# Tools\n\n## functions\nnamespace functions {\n";
    for (const Json& tool : tools) {
      all += Declaration(Field(tool, "function")).text();
      jinja::CheckSize(all.size());
    }
    return all + "}\n";
  });
  if (!text.ok()) return std::nullopt;
  return *std::move(text);
}

}  // namespace baton::text
