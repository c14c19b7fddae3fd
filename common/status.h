// Short ways to make and pass on absl::Status.
#ifndef BATON_COMMON_STATUS_H_
#define BATON_COMMON_STATUS_H_

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton {

// Builds a status of one code from a format string: InvalidArgument("{}", x).
struct ErrorMaker {
  absl::StatusCode code;

  template <typename... Args>
  absl::Status operator()(fmt::format_string<Args...> format,
                          Args&&... args) const {
    return {code, fmt::format(format, std::forward<Args>(args)...)};
  }
};

inline constexpr ErrorMaker Cancelled{absl::StatusCode::kCancelled};
inline constexpr ErrorMaker DataLoss{absl::StatusCode::kDataLoss};
inline constexpr ErrorMaker DeadlineExceeded{
    absl::StatusCode::kDeadlineExceeded};
inline constexpr ErrorMaker FailedPrecondition{
    absl::StatusCode::kFailedPrecondition};
inline constexpr ErrorMaker Internal{absl::StatusCode::kInternal};
inline constexpr ErrorMaker InvalidArgument{absl::StatusCode::kInvalidArgument};
inline constexpr ErrorMaker NotFound{absl::StatusCode::kNotFound};
inline constexpr ErrorMaker ResourceExhausted{
    absl::StatusCode::kResourceExhausted};
inline constexpr ErrorMaker Unauthenticated{absl::StatusCode::kUnauthenticated};
inline constexpr ErrorMaker Unavailable{absl::StatusCode::kUnavailable};
inline constexpr ErrorMaker Unimplemented{absl::StatusCode::kUnimplemented};

// Distributions build abseil with a string_view of its own.
inline std::string_view MessageOf(const absl::Status& status) {
  return {status.message().data(), status.message().size()};
}

// The same code, with "context: " before the message. OK stays OK.
inline absl::Status Annotate(const absl::Status& status,
                             std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}: {}", context, MessageOf(status))};
}

[[noreturn]] void CheckFailed(const char* file, int line, const char* text);

}  // namespace baton

// For what only a bug can cause. Active in every build.
#define BATON_CHECK(condition)  \
  (static_cast<bool>(condition) \
       ? void()                 \
       : ::baton::CheckFailed(__FILE__, __LINE__, #condition))

#define BATON_RETURN_IF_ERROR(expression)                               \
  do {                                                                  \
    if (absl::Status baton_status = (expression); !baton_status.ok()) { \
      return baton_status;                                              \
    }                                                                   \
  } while (false)

#define BATON_CONCAT_INNER(a, b) a##b
#define BATON_CONCAT(a, b) BATON_CONCAT_INNER(a, b)
#define BATON_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                    \
  if (!result.ok()) return std::move(result).status();           \
  target = *std::move(result)
#define BATON_ASSIGN_OR_RETURN(target, expression)                         \
  BATON_ASSIGN_OR_RETURN_INNER(BATON_CONCAT(result_, __COUNTER__), target, \
                               expression)

#endif  // BATON_COMMON_STATUS_H_
