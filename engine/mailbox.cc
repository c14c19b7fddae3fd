#include "engine/mailbox.h"

#include <utility>

namespace baton {

void Mailbox::Post(const std::function<void(Update&)>& write) {
  const absl::MutexLock lock(&mutex_);
  write(update_);
  has_news_ = true;
}

std::optional<Update> Mailbox::Take(std::chrono::milliseconds timeout) {
  const absl::MutexLock lock(&mutex_);
  if (!mutex_.AwaitWithTimeout(absl::Condition(&has_news_),
                               absl::FromChrono(timeout))) {
    return std::nullopt;
  }
  has_news_ = false;
  return std::exchange(update_, {});
}

}  // namespace baton
