// How failures travel inside this library. Its parsers and its interpreter
// recurse deeply and nearly every step can fail, so they throw; each public
// function catches, and no exception leaves the library.
#ifndef BATON_TEXT_ERROR_H_
#define BATON_TEXT_ERROR_H_

#include <type_traits>
#include <utility>

#include "common/status.h"

namespace baton::text {

struct Error {
  absl::Status status;
};

[[noreturn]] void Throw(absl::StatusCode code, fmt::string_view format,
                        fmt::format_args args);

// The input is wrong.
template <typename... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  Throw(absl::StatusCode::kInvalidArgument, format,
        fmt::make_format_args(args...));
}

// The input may be right, but the feature that `format` names is missing.
template <typename... Args>
[[noreturn]] void Unsupported(fmt::format_string<Args...> format,
                              Args&&... args) {
  Throw(absl::StatusCode::kUnimplemented, format,
        fmt::make_format_args(args...));
}

template <typename T>
T ValueOrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) throw Error{std::move(result).status()};
  return *std::move(result);
}

template <typename Function>
absl::StatusOr<std::invoke_result_t<Function>> Catch(Function function) {
  try {
    return function();
  } catch (const Error& error) {
    return error.status;
  }
}

}  // namespace baton::text

#endif  // BATON_TEXT_ERROR_H_
