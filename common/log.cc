#include "common/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "common/headers.h"
#include "common/log_format.h"
#include "common/log_level.h"
#include "common/log_scope.h"
#include "common/status.h"
#include "common/utf8.h"

namespace baton {
namespace {

// In the order of LogLevel.
constexpr std::string_view kLevelNames[] = {"debug", "info", "warn", "error"};
constexpr spdlog::level::level_enum kLevels[] = {
    spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
    spdlog::level::err};

bool log_json = false;

spdlog::logger* MakeLogger(std::string_view name) {
  auto* logger = new spdlog::logger(
      std::string(name), std::make_shared<spdlog::sinks::stderr_sink_mt>());
  if (log_json) {
    logger->set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%fZ","level":"%l"%v})",
                        spdlog::pattern_time_type::utc);
  } else {
    logger->set_pattern("%Y-%m-%dT%H:%M:%S.%f %n %l: %v");
  }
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

void AddMember(std::string& json, const char* name, std::string_view value) {
  json += fmt::format(R"(,"{}":")", name);
  for (const char c : WithValidUtf8(value)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      json += fmt::format("\\u{:04x}", byte);
      continue;
    }
    if (c == '"' || c == '\\') json += '\\';
    json += c;
  }
  json += '"';
}

std::string JsonMembers(std::string_view message, const LogScope* scope) {
  std::string json;
  AddMember(json, "process", CurrentLogger()->name());
  AddMember(json, "message", message);
  if (scope == nullptr) return json;
  AddMember(json, "request_id", scope->request_id());
  const std::string_view trace = TraceIdOf(scope->traceparent());
  if (!trace.empty()) AddMember(json, "trace_id", trace);
  return json;
}

std::string Text(std::string_view message, const LogScope* scope) {
  if (scope == nullptr) return Printable(message);
  return Printable(fmt::format("request {}: {}", scope->request_id(), message));
}

}  // namespace

void InitLogging(std::string_view process_name) {
  delete std::exchange(CurrentLogger(), MakeLogger(Printable(process_name)));
}

void SetLogFormat(std::string_view format) {
  log_json = format == "json";
  delete std::exchange(CurrentLogger(), MakeLogger(CurrentLogger()->name()));
}

absl::Status CheckLogLevel(std::string_view level) {
  if (level.empty() || std::ranges::count(kLevelNames, level) > 0)
    return absl::OkStatus();
  return InvalidArgument("the log level must be debug, info, warn or error");
}

std::string ExchangeLogLevel(std::string_view level) {
  spdlog::logger& logger = *CurrentLogger();
  const auto old = std::ranges::lower_bound(kLevels, logger.level()) - kLevels;
  if (!level.empty() && level != kLevelNames[old]) {
    const auto chosen = std::ranges::find(kLevelNames, level) - kLevelNames;
    // The change is logged under whichever of the two shows more.
    logger.set_level(kLevels[std::min(old, chosen)]);
    LogInfo("the log level changes from {} to {}", kLevelNames[old], level);
    logger.set_level(kLevels[chosen]);
  }
  return std::string(kLevelNames[old]);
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
  const spdlog::level::level_enum severity = kLevels[static_cast<int>(level)];
  if (!CurrentLogger()->should_log(severity)) return;
  const std::string line =
      (log_json ? JsonMembers : Text)(message, LogScope::current());
  CurrentLogger()->log(severity, spdlog::string_view_t(line));
}

}  // namespace baton
