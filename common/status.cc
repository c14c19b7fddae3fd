#include "common/status.h"

#include <cstdlib>

#include "common/log.h"

namespace baton {

void CheckFailed(const char* file, int line, const char* text) {
  LogError("{}:{}: check failed: {}", file, line, text);
  std::abort();
}

}  // namespace baton
