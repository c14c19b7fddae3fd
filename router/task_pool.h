#ifndef BATON_ROUTER_TASK_POOL_H_
#define BATON_ROUTER_TASK_POOL_H_

#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace baton::router {

// Threads for work that would hold up an I/O thread, such as parsing and
// tokenizing. Any thread may post.
class TaskPool {
 public:
  TaskPool(int threads, size_t max_queued);
  // Runs what is queued, then joins the threads.
  ~TaskPool();

  // ResourceExhausted if the queue is full; the task is then dropped.
  absl::Status Post(std::function<void()> task);

 private:
  bool HasWork() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Empty when it is time to stop.
  std::function<void()> Take();

  const size_t max_queued_;
  absl::Mutex mutex_;
  std::deque<std::function<void()>> queue_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_TASK_POOL_H_
