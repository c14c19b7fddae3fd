#ifndef BATON_COMMON_WATCHDOG_H_
#define BATON_COMMON_WATCHDOG_H_

#include <chrono>
#include <functional>
#include <optional>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace baton {

// Puts a deadline on a blocking call that has none of its own, such as a read
// from a gRPC stream. Thread-safe.
class Watchdog {
 public:
  // Calls `on_expiry` once, on a thread of its own, if `timeout` ever passes
  // without a Feed. The destructor waits for that call.
  Watchdog(std::chrono::milliseconds timeout, std::function<void()> on_expiry);
  ~Watchdog();

  // With `timeout`, also changes it.
  void Feed(std::optional<std::chrono::milliseconds> timeout = std::nullopt);
  bool expired() const;

 private:
  bool Watch();

  mutable absl::Mutex mutex_;
  absl::Duration timeout_ ABSL_GUARDED_BY(mutex_);
  bool fed_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  bool expired_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace baton

#endif  // BATON_COMMON_WATCHDOG_H_
