#include "text/error.h"

#include <string>

namespace baton::text {

void Throw(absl::StatusCode code, fmt::string_view format,
           fmt::format_args args) {
  std::string message = fmt::vformat(format, args);
  if (code == absl::StatusCode::kUnimplemented) message += " is not supported";
  throw Error{absl::Status(code, message)};
}

}  // namespace baton::text
