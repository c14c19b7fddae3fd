#include "common/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cstdlib>
#include <memory>

namespace baton {
namespace {

spdlog::logger* MakeLogger(std::string_view name) {
  auto* logger = new spdlog::logger(
      std::string(name), std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_pattern("%Y-%m-%dT%H:%M:%S.%f %n %l: %v");
  if (const char* text = std::getenv("BATON_LOG_LEVEL")) {
    // spdlog reads an unknown name as "off", which would hide errors.
    const auto level = spdlog::level::from_str(text);
    if (level <= spdlog::level::err) logger->set_level(level);
  }
  return logger;
}

// Never destroyed: other threads may log while the process exits.
spdlog::logger*& CurrentLogger() {
  static spdlog::logger* logger = MakeLogger("baton");
  return logger;
}

}  // namespace

void InitLogging(std::string_view process_name) {
  delete std::exchange(CurrentLogger(), MakeLogger(Printable(process_name)));
}

std::string Printable(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      result += fmt::format("\\x{:02x}", byte);
    } else {
      result += c;
    }
  }
  return result;
}

void LogLine(LogLevel level, std::string_view message) {
  constexpr spdlog::level::level_enum kLevels[] = {
      spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
      spdlog::level::err};
  const std::string line = Printable(message);
  CurrentLogger()->log(kLevels[static_cast<int>(level)],
                       spdlog::string_view_t(line));
}

}  // namespace baton
