#ifndef BATON_ENGINE_MAILBOX_H_
#define BATON_ENGINE_MAILBOX_H_

#include <chrono>
#include <functional>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "engine/request.h"

namespace baton {

// Carries one request's news from the step loop to whoever serves it. News
// that is not collected is merged, so a slow reader never holds up a step, and
// what waits is bounded by the request's own length. Thread-safe.
class Mailbox {
 public:
  // Lets `write` add to the waiting update.
  void Post(const std::function<void(Update&)>& write);

  // Empty if nothing came within `timeout`.
  std::optional<Update> Take(std::chrono::milliseconds timeout);

 private:
  absl::Mutex mutex_;
  Update update_ ABSL_GUARDED_BY(mutex_);
  bool has_news_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace baton

#endif  // BATON_ENGINE_MAILBOX_H_
