#ifndef BATON_COMMON_LIVE_SET_H_
#define BATON_COMMON_LIVE_SET_H_

#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace baton {

// Knows which of the shared objects that it was given still exist, so that a
// shutdown can reach them and wait for them. Any thread may call it. It must
// outlive its objects.
template <typename T>
class LiveSet {
 public:
  std::shared_ptr<T> Add(std::unique_ptr<T> object) {
    const absl::MutexLock lock(&mutex_);
    const auto entry = live_.emplace(live_.end());
    std::shared_ptr<T> shared(object.release(), [this, entry](T* dying) {
      delete dying;  // First: whoever waits may free what the destructor uses.
      const absl::MutexLock erase_lock(&mutex_);
      live_.erase(entry);
    });
    *entry = shared;
    return shared;
  }

  std::vector<std::shared_ptr<T>> Snapshot() const {
    std::vector<std::shared_ptr<T>> objects;
    const absl::MutexLock lock(&mutex_);
    for (const std::weak_ptr<T>& entry : live_) {
      if (auto object = entry.lock()) objects.push_back(std::move(object));
    }
    return objects;
  }

  size_t size() const {
    const absl::MutexLock lock(&mutex_);
    return live_.size();
  }

  // Whether every object was destroyed within `timeout`.
  bool AwaitEmpty(absl::Duration timeout) const {
    const absl::MutexLock lock(&mutex_);
    return mutex_.AwaitWithTimeout(absl::Condition(this, &LiveSet::IsEmpty),
                                   timeout);
  }

 private:
  bool IsEmpty() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return live_.empty();
  }

  mutable absl::Mutex mutex_;
  std::list<std::weak_ptr<T>> live_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton

#endif  // BATON_COMMON_LIVE_SET_H_
