// Parsing JSON without exceptions. Headers that only name the type include
// this file; sources that use it add <nlohmann/json.hpp>.
#ifndef BATON_COMMON_JSON_H_
#define BATON_COMMON_JSON_H_

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton {

// Objects sorted by key, with logarithmic look-up.
using Json = nlohmann::json;
// Objects in the order written, with linear look-up: for small documents.
using OrderedJson = nlohmann::ordered_json;

// Deeper documents are refused, because walking them recurses.
inline constexpr int kMaxJsonDepth = 64;

// InvalidArgument says where the text is broken. A byte-order mark is skipped.
absl::StatusOr<Json> ParseJson(std::string_view text);
absl::StatusOr<OrderedJson> ParseOrderedJson(std::string_view text);

// Reads a file that holds one JSON object. Errors name the file.
absl::StatusOr<Json> ReadJsonObject(const std::string& path);

}  // namespace baton

#endif  // BATON_COMMON_JSON_H_
