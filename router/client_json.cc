#include "router/client_json.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "common/status.h"

namespace baton::router {

bool HasWideObject(std::string_view text) {
  std::vector<int> keys;  // Of each open object.
  for (size_t i = 0; i < text.size() && keys.size() <= kMaxJsonDepth; ++i) {
    if (text[i] == '"') {
      while (++i < text.size() && text[i] != '"') i += text[i] == '\\' ? 1 : 0;
    } else if (text[i] == '{') {
      keys.push_back(0);
    } else if (!keys.empty()) {
      if (text[i] == ':' && ++keys.back() > kMaxJsonKeys) return true;
      if (text[i] == '}') keys.pop_back();
    }
  }
  return false;
}

bool IsJson(std::string_view text) { return OrderedJson::accept(text); }

absl::StatusOr<OrderedJson> ParseClientObject(std::string_view text) {
  if (HasWideObject(text)) {
    return InvalidArgument("a JSON object has more than {} keys", kMaxJsonKeys);
  }
  absl::StatusOr<OrderedJson> json = ParseOrderedJson(text);
  if (json.ok() && !json->is_object()) {
    return InvalidArgument("expected a JSON object, not {}", json->type_name());
  }
  return json;
}

}  // namespace baton::router
