#include "router/task_pool.h"

#include <utility>

#include "common/status.h"

namespace baton::router {

TaskPool::TaskPool(int threads, size_t max_queued) : max_queued_(max_queued) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this] {
      while (const std::function<void()> task = Take()) task();
    });
  }
}

TaskPool::~TaskPool() {
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
  }
  for (std::thread& thread : threads_) thread.join();
}

absl::Status TaskPool::Post(std::function<void()> task) {
  const absl::MutexLock lock(&mutex_);
  if (queue_.size() >= max_queued_) {
    return ResourceExhausted("the router is overloaded: {} requests are queued",
                             queue_.size());
  }
  queue_.push_back(std::move(task));
  return absl::OkStatus();
}

bool TaskPool::HasWork() const { return stopping_ || !queue_.empty(); }

std::function<void()> TaskPool::Take() {
  const absl::MutexLock lock(&mutex_,
                             absl::Condition(this, &TaskPool::HasWork));
  if (queue_.empty()) return nullptr;
  std::function<void()> task = std::move(queue_.front());
  queue_.pop_front();
  return task;
}

}  // namespace baton::router
