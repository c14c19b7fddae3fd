#include "text/reply/arguments.h"

#include <nlohmann/json.hpp>

#include "common/status.h"
#include "text/reply/scanner.h"

namespace baton::text {
namespace {

// References may form a cycle.
constexpr size_t kMaxAlternatives = 64;

const Json* Member(const Json* json, const std::string& key) {
  if (json == nullptr) return nullptr;
  const auto found = json->find(key);
  return found == json->end() ? nullptr : &*found;
}

// Follows a reference of the form #/$defs/Name.
const Json* Resolve(const Json* root, const Json* reference) {
  if (reference == nullptr || !reference->is_string()) return nullptr;
  Scanner path(reference->get_ref<const std::string&>(), /*at_end=*/true);
  if (path.Take("#") != Match::kYes) return nullptr;
  while (root != nullptr && path.Take("/") == Match::kYes) {
    root = Member(root, std::string(path.TakeNoneOf("/")));
  }
  return root;
}

Types TypeOfValue(const Json& value) {
  if (value.is_string()) return kStringType;
  if (value.is_number()) return kNumberType;
  if (value.is_boolean()) return kBooleanType;
  if (value.is_null()) return kNullType;
  return value.is_array() ? kArrayType : kObjectType;
}

Types TypeNamed(const Json& json) {
  if (!json.is_string()) return 0;
  const auto& name = json.get_ref<const std::string&>();
  if (name == "string") return kStringType;
  if (name == "number" || name == "integer") return kNumberType;
  if (name == "boolean") return kBooleanType;
  if (name == "null") return kNullType;
  if (name == "array") return kArrayType;
  return name == "object" ? kObjectType : 0;
}

// The JSON for `text`, unless it is better read as a string.
std::optional<std::string_view> AsNonString(std::string_view text,
                                            Types types) {
  text = WithoutTrailingBlanks(WithoutLeadingBlanks(text));
  const bool may_be_string = types == 0 || (types & kStringType) != 0;
  if (!may_be_string) {
    // Templates print these as Python does, and an empty container as nothing.
    if (text == "True") return "true";
    if (text == "False") return "false";
    if (text == "None") return "null";
    if (text.empty() && (types & kArrayType) != 0) return "[]";
    if (text.empty() && (types & kObjectType) != 0) return "{}";
    if (text.empty() && (types & kNullType) != 0) return "null";
  }
  // The parser would overlook a byte-order mark, and all that follows a NUL.
  if (text.starts_with('\xEF') || text.find('\0') != text.npos) return {};
  const absl::StatusOr<Json> value = ParseJson(text);
  if (!value.ok()) return {};
  if (!may_be_string) return text;
  const Types allowed = (types == 0 ? kAllTypes : types) & ~kStringType;
  if ((TypeOfValue(*value) & allowed) == 0) return {};
  return text;
}

}  // namespace

std::optional<Schema> Schema::OfTool(const Json& tools,
                                     const std::string& name) {
  const Json* root = Member(&tools, name);
  if (root == nullptr) return std::nullopt;
  return Schema(root, root);
}

Schema::Schema(const Json* root, const Json* node) : root_(root) {
  const auto add = [&](const Json* more) {
    if (more == nullptr || nodes_.size() == kMaxAlternatives) return false;
    nodes_.push_back(more);
    return true;
  };
  add(node);
  for (size_t i = 0; i < nodes_.size(); ++i) {
    add(Resolve(root, Member(nodes_[i], "$ref")));
    for (const char* key : {"anyOf", "oneOf", "allOf"}) {
      const Json* list = Member(nodes_[i], key);
      if (list == nullptr) continue;
      for (const Json& alternative : *list) {
        if (!add(&alternative)) return;
      }
    }
  }
}

Types Schema::types() const {
  Types types = 0;
  for (const Json* node : nodes_) {
    // A lone name iterates as a list of itself.
    if (const Json* names = Member(node, "type")) {
      for (const Json& name : *names) types |= TypeNamed(name);
    } else if (const Json* values = Member(node, "enum")) {
      for (const Json& value : *values) types |= TypeOfValue(value);
    } else if (const Json* value = Member(node, "const")) {
      types |= TypeOfValue(*value);
    }
  }
  return types;
}

Schema Schema::Property(const std::string& key) const {
  const Json* fallback = nullptr;
  for (const Json* node : nodes_) {
    if (const Json* found = Member(Member(node, "properties"), key)) {
      return {root_, found};
    }
    if (fallback == nullptr) fallback = Member(node, "additionalProperties");
  }
  return {root_, fallback};
}

Schema Schema::Items() const {
  for (const Json* node : nodes_) {
    if (const Json* found = Member(node, "items")) return {root_, found};
  }
  return {};
}

void ValueWriter::Add(std::string_view text, std::string& json) {
  if (types_ != kStringType) {
    held_ += text;
  } else if (!text.empty()) {
    if (!std::exchange(opened_, true)) json += '"';
    AppendEscaped(text, json);
  }
}

void ValueWriter::End(std::string& json) {
  if (const auto other = AsNonString(held_, types_)) {
    json += *other;
    return;
  }
  if (!opened_) json += '"';
  AppendEscaped(held_, json);
  json += '"';
}

bool ValueWriter::blank() const {
  return !opened_ && WithoutLeadingBlanks(held_).empty();
}

void AppendEscaped(std::string_view text, std::string& json) {
  for (const char c : text) {
    if (const size_t at = std::string_view("\"\\\n\r\t").find(c);
        at != text.npos) {
      json += '\\';
      json += "\"\\nrt"[at];
    } else if (static_cast<uint8_t>(c) < 0x20) {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      json += c;
    }
  }
}

void AppendKey(std::string_view key, std::string& json) {
  json += json.ends_with('{') ? "\"" : ", \"";
  AppendEscaped(key, json);
  json += "\": ";
}

bool IsJsonObject(std::string_view text) {
  return text.starts_with('{') && text.find('\0') == text.npos &&
         ParseJson(text).ok();
}

std::optional<std::string> ParseJsonString(std::string_view text) {
  const absl::StatusOr<Json> value = ParseJson(text);
  if (!value.ok() || !value->is_string()) return std::nullopt;
  return value->get<std::string>();
}

}  // namespace baton::text
