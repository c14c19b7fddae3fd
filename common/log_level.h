// Which lines of common/log.h are written. Any thread may call it.
#ifndef BATON_COMMON_LOG_LEVEL_H_
#define BATON_COMMON_LOG_LEVEL_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace baton {

// InvalidArgument unless `level` is debug, info, warn, error or empty.
absl::Status CheckLogLevel(std::string_view level);

// Sets the least level shown, unless `level` is empty, and returns the one
// before. `level` has passed CheckLogLevel.
std::string ExchangeLogLevel(std::string_view level);

}  // namespace baton

#endif  // BATON_COMMON_LOG_LEVEL_H_
