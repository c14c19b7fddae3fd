// Logging to standard error, from any thread. A message is always one line.
#ifndef BATON_COMMON_LOG_H_
#define BATON_COMMON_LOG_H_

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace baton {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };

// Names this process in every line. Call it before starting threads. The
// least level shown is BATON_LOG_LEVEL: debug, info (default), warn or error.
void InitLogging(std::string_view process_name);

// `text` with its control characters escaped, so that what a user sent can
// neither forge a line nor steer a terminal.
std::string Printable(std::string_view text);

void LogLine(LogLevel level, std::string_view message);

// Logs at one level from a format string: LogInfo("{} pages", n).
struct Logger {
  LogLevel level;

  template <typename... Args>
  void operator()(fmt::format_string<Args...> format, Args&&... args) const {
    LogLine(level, fmt::format(format, std::forward<Args>(args)...));
  }
};

inline constexpr Logger LogDebug{LogLevel::kDebug};
inline constexpr Logger LogInfo{LogLevel::kInfo};
inline constexpr Logger LogWarning{LogLevel::kWarning};
inline constexpr Logger LogError{LogLevel::kError};

}  // namespace baton

#endif  // BATON_COMMON_LOG_H_
