// Errors that blame one field of a request.
#ifndef BATON_ROUTER_FIELD_ERROR_H_
#define BATON_ROUTER_FIELD_ERROR_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/cord.h"
#include "common/status.h"
#include "text/unicode.h"

namespace baton::router {

// Keys of status payloads, for front ends whose errors have such fields.
inline constexpr char kFieldPayload[] = "baton/field";
inline constexpr char kReasonPayload[] = "baton/reason";
// Whole seconds, on a refusal that is worth a retry.
inline constexpr char kRetryAfterPayload[] = "baton/retry-after";

inline absl::Status WithPayload(absl::Status status, const char* key,
                                std::string_view value) {
  status.SetPayload(key, absl::Cord(std::string(value)));
  return status;
}

// InvalidArgument, with a message that starts with the field's name:
// BadField("top_p", "must be at most {}", 1).
template <typename... Args>
absl::Status BadField(std::string_view field,
                      fmt::format_string<Args...> format, Args&&... args) {
  return WithPayload(
      InvalidArgument("{} {}", field,
                      fmt::format(format, std::forward<Args>(args)...)),
      kFieldPayload, field);
}

// The start of a client's text, short enough to quote in an error.
inline std::string Excerpt(std::string_view whole, size_t max_bytes = 100) {
  if (whole.size() <= max_bytes) return std::string(whole);
  while (max_bytes > 0 && text::IsContinuationByte(whole[max_bytes]))
    --max_bytes;
  return std::string(whole.substr(0, max_bytes)) + "...";
}

}  // namespace baton::router

#endif  // BATON_ROUTER_FIELD_ERROR_H_
