#include "router/client_json.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "common/status.h"

namespace baton::router {

namespace {

// A body may be larger for its images, which are strings. Other values take
// many times their length once they are parsed.
constexpr size_t kMaxBytesOutsideStrings = 16 << 20;

struct Shape {
  bool has_wide_object = false;
  size_t bytes_outside_strings = 0;
};

Shape ShapeOf(std::string_view text) {
  Shape shape;
  std::vector<int> keys;  // Of each open object.
  for (size_t i = 0; i < text.size() && keys.size() <= kMaxJsonDepth; ++i) {
    ++shape.bytes_outside_strings;
    if (text[i] == '"') {
      while (++i < text.size() && text[i] != '"') i += text[i] == '\\' ? 1 : 0;
    } else if (text[i] == '{') {
      keys.push_back(0);
    } else if (!keys.empty()) {
      if (text[i] == ':' && ++keys.back() > kMaxJsonKeys)
        return {.has_wide_object = true};
      if (text[i] == '}') keys.pop_back();
    }
  }
  return shape;
}

}  // namespace

bool HasWideObject(std::string_view text) {
  return ShapeOf(text).has_wide_object;
}

bool IsJson(std::string_view text) { return OrderedJson::accept(text); }

absl::StatusOr<OrderedJson> ParseClientObject(std::string_view text) {
  const Shape shape = ShapeOf(text);
  if (shape.has_wide_object) {
    return InvalidArgument("a JSON object has more than {} keys", kMaxJsonKeys);
  }
  if (shape.bytes_outside_strings > kMaxBytesOutsideStrings) {
    return InvalidArgument(
        "it has {} bytes outside its strings; the limit is {}",
        shape.bytes_outside_strings, kMaxBytesOutsideStrings);
  }
  absl::StatusOr<OrderedJson> json = ParseOrderedJson(text);
  if (json.ok() && !json->is_object()) {
    return InvalidArgument("expected a JSON object, not {}", json->type_name());
  }
  return json;
}

}  // namespace baton::router
