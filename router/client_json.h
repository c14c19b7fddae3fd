#ifndef BATON_ROUTER_CLIENT_JSON_H_
#define BATON_ROUTER_CLIENT_JSON_H_

#include <string_view>

#include "common/json.h"

namespace baton::router {

inline constexpr int kMaxJsonKeys = 1024;

// Whether an object in `text` has more than kMaxJsonKeys keys.
bool HasWideObject(std::string_view text);

bool IsJson(std::string_view text);

// Parses a JSON object from a client. It keeps the order of keys, which shows
// in rendered prompts. That makes parsing quadratic in an object's size, so one
// of more than kMaxJsonKeys keys is refused.
absl::StatusOr<OrderedJson> ParseClientObject(std::string_view text);

}  // namespace baton::router

#endif  // BATON_ROUTER_CLIENT_JSON_H_
