#include "text/reply/arguments.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "common/status.h"
#include "text/reply/scanner.h"
#include "text/uri.h"

namespace baton::text {
namespace {

// References may form a cycle.
constexpr size_t kMaxAlternatives = 64;

const Json* Member(const Json* json, const std::string& key) {
  if (json == nullptr) return nullptr;
  const auto found = json->find(key);
  return found == json->end() ? nullptr : &*found;
}

// Follows a reference within the schema.
const Json* Resolve(const Json* root, const Json* reference) {
  if (reference == nullptr || !reference->is_string()) return nullptr;
  const auto& uri = reference->get_ref<const std::string&>();
  if (!uri.starts_with('#')) return nullptr;
  try {
    return &root->at(Json::json_pointer(PercentDecoded(uri.substr(1))));
  } catch (const Json::exception&) {
    return nullptr;
  }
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

// Respells Python's quotes and constants as JSON's, and leaves the rest.
std::string FromPython(std::string_view text) {
  std::string json;
  char quote = 0;
  const auto respell = [&](Scanner& in, std::string_view from, const char* to) {
    if (in.Take(from) != Match::kYes) return false;
    json += to;
    return true;
  };
  for (Scanner in(text, /*at_end=*/true); !in.rest().empty();) {
    if (quote == 0
            ? respell(in, "True", "true") || respell(in, "False", "false") ||
                  respell(in, "None", "null")
            : respell(in, "\\'", "'") || respell(in, "\\x", "\\u00")) {
      continue;
    }
    const char c = in.TakeBytes(1)[0];
    if (quote == 0 ? c == '\'' || c == '"' : c == quote) {
      quote = quote == 0 ? c : 0;
      json += '"';
      continue;
    }
    if (c == '"') json += '\\';
    json += c;
    if (c == '\\') json += in.TakeBytes(1);
  }
  return json;
}

// The JSON for `text`, unless it is better read as a string.
std::optional<std::string> AsNonString(std::string_view text, Types types) {
  text = WithoutTrailingBlanks(WithoutLeadingBlanks(text));
  const bool may_be_string = types == 0 || (types & kStringType) != 0;
  // Some templates print values as Python does, and empty ones as nothing.
  std::string json = may_be_string ? std::string(text) : FromPython(text);
  if (!may_be_string && json.empty()) {
    if ((types & kArrayType) != 0) return "[]";
    if ((types & kObjectType) != 0) return "{}";
    if ((types & kNullType) != 0) return "null";
  }
  // The parser would overlook a byte-order mark, and all that follows a NUL.
  if (json.starts_with('\xEF') || json.find('\0') != json.npos) return {};
  const absl::StatusOr<Json> value = ParseJson(json);
  if (!value.ok()) return {};
  const Types allowed = (types == 0 ? kAllTypes : types) & ~kStringType;
  if (may_be_string && (TypeOfValue(*value) & allowed) == 0) return {};
  return json;
}

}  // namespace

std::optional<Schema> Schema::OfTool(const Json& tools,
                                     const std::string& name) {
  const Json* root = Member(&tools, name);
  if (root == nullptr) return std::nullopt;
  return Schema(root, {root});
}

Schema::Schema(const Json* root, std::vector<const Json*> nodes)
    : root_(root), nodes_(std::move(nodes)) {
  const auto add = [&](const Json* more) {
    if (more == nullptr || nodes_.size() >= kMaxAlternatives) return false;
    nodes_.push_back(more);
    return true;
  };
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

// The parts of a union may give one key different types.
Schema Schema::Property(const std::string& key) const {
  std::vector<const Json*> named, others;
  for (const Json* node : nodes_) {
    if (const Json* found = Member(Member(node, "properties"), key)) {
      named.push_back(found);
    } else if (const Json* rest = Member(node, "additionalProperties")) {
      others.push_back(rest);
    }
  }
  return {root_, named.empty() ? std::move(others) : std::move(named)};
}

Schema Schema::Items() const {
  std::vector<const Json*> items;
  for (const Json* node : nodes_) {
    if (const Json* found = Member(node, "items")) items.push_back(found);
  }
  return {root_, std::move(items)};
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
