// How the lines of common/log.h are written.
#ifndef BATON_COMMON_LOG_FORMAT_H_
#define BATON_COMMON_LOG_FORMAT_H_

#include <string>
#include <string_view>

#include "common/flags.h"

namespace baton {

// "text", which is the default, or "json". Call it before starting threads.
void SetLogFormat(std::string_view format);

inline void AddLogFormatFlag(Flags& flags, std::string& format) {
  flags.AddChoice("--log-format", format, {"text", "json"},
                  "How log lines are written to standard error");
}

}  // namespace baton

#endif  // BATON_COMMON_LOG_FORMAT_H_
