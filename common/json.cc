#include "common/json.h"

#include <nlohmann/json.hpp>

#include "common/files.h"
#include "common/status.h"

namespace baton {
namespace {

bool TooDeep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) return true;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return false;
}

template <typename Document>
absl::StatusOr<Document> Parse(std::string_view text) {
  if (TooDeep(text)) {
    return InvalidArgument("JSON is nested more than {} deep", kMaxJsonDepth);
  }
  try {
    return absl::StatusOr<Document>(absl::in_place, Document::parse(text));
  } catch (const nlohmann::json::exception& error) {
    // Drop the library's "[json.exception...] " label, and its quotation of
    // the input, which may be huge or not UTF-8.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    return InvalidArgument(
        "invalid JSON: {}",
        cause.substr(0, cause.find("; last read")).substr(0, 200));
  }
}

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  return Parse<Json>(text);
}

absl::StatusOr<OrderedJson> ParseOrderedJson(std::string_view text) {
  return Parse<OrderedJson>(text);
}

absl::StatusOr<Json> ReadJsonObject(const std::string& path) {
  BATON_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  absl::StatusOr<Json> json = ParseJson(text);
  if (!json.ok()) return Annotate(json.status(), path);
  if (!json->is_object()) return InvalidArgument("{}: not a JSON object", path);
  return json;
}

}  // namespace baton
