#ifndef BATON_CLI_HUB_RETRY_H_
#define BATON_CLI_HUB_RETRY_H_

#include <chrono>
#include <string_view>
#include <thread>

#include "common/log.h"
#include "common/status.h"

namespace baton::cli {

// Paces the attempts at one request.
class Retry {
 public:
  explicit Retry(int attempts = 5) : attempts_(attempts) {}

  // Whether to try again after `status`. If so, it first says why and pauses.
  bool After(const absl::Status& status, std::string_view file) {
    if (!absl::IsUnavailable(status) || ++failures_ >= attempts_) return false;
    LogWarning("{}: {}; trying again", file, MessageOf(status));
    std::this_thread::sleep_for(kFirstPause * (1 << (failures_ - 1)));
    return true;
  }

  // Forgets the failures so far, because the request got further.
  void Reset() { failures_ = 0; }

 private:
  static constexpr std::chrono::milliseconds kFirstPause{250};

  const int attempts_;
  int failures_ = 0;
};

}  // namespace baton::cli

#endif  // BATON_CLI_HUB_RETRY_H_
