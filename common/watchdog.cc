#include "common/watchdog.h"

#include <utility>

namespace baton {

Watchdog::Watchdog(std::chrono::milliseconds timeout,
                   std::function<void()> on_expiry)
    : timeout_(absl::FromChrono(timeout)),
      thread_([this, on_expiry = std::move(on_expiry)] {
        if (Watch()) on_expiry();
      }) {}

Watchdog::~Watchdog() {
  const absl::MutexLock lock(&mutex_);
  stopped_ = fed_ = true;
}

void Watchdog::Feed(std::optional<std::chrono::milliseconds> timeout) {
  const absl::MutexLock lock(&mutex_);
  if (timeout) timeout_ = absl::FromChrono(*timeout);
  fed_ = true;
}

bool Watchdog::expired() const {
  const absl::MutexLock lock(&mutex_);
  return expired_;
}

bool Watchdog::Watch() {
  const absl::MutexLock lock(&mutex_);
  while (!stopped_ && !expired_) {
    expired_ = !mutex_.AwaitWithTimeout(absl::Condition(&fed_), timeout_);
    fed_ = false;
  }
  return expired_;
}

}  // namespace baton
