#include "kernels/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <chrono>
#include <system_error>

namespace baton::kernels::cpu {
namespace {

// Bridges the gap between two ops of a step, and is about what it costs to
// sleep and be woken.
constexpr auto kSpin = std::chrono::microseconds(30);

// The least work, in multiply-adds, that is worth a thread: some microseconds.
constexpr int64_t kCostPerThread = 200'000;

}  // namespace

template <typename Condition>
void ThreadPool::Waiters::Await(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  while (!condition()) {
    hwy::Pause();
    if (std::chrono::steady_clock::now() < deadline) continue;
    std::unique_lock lock(mutex_);
    ++asleep_;
    wake_.wait(lock, condition);
    --asleep_;
    return;
  }
}

void ThreadPool::Waiters::Wake(int64_t count) {
  const int asleep = asleep_;
  if (asleep == 0) return;
  // A waiter that has seen the condition false holds the lock until it sleeps.
  mutex_.lock();
  mutex_.unlock();
  if (count >= asleep) return wake_.notify_all();
  for (int64_t i = 0; i < count; ++i) wake_.notify_one();
}

ThreadPool::ThreadPool(int threads) : shares_(2 * std::max(threads, 1)) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      followers_.emplace_back([this, thread] { Follow(thread); });
    }
  } catch (const std::system_error&) {
    // No result depends on the number of threads.
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  for_work_.Wake(threads());
  for (std::thread& follower : followers_) follower.join();
}

void ThreadPool::Run(const Loop& loop, int64_t cost) {
  const int64_t useful = std::min(
      {int64_t{threads()}, loop.tasks, loop.tasks * cost / kCostPerThread});
  if (useful <= 1) {
    for (int64_t task = 0; task < loop.tasks; ++task) {
      loop.call(loop.body, task, 0);
    }
    return;
  }
  loop_ = loop;
  unfinished_ = loop.tasks;
  unclaimed_ = loop.tasks;
  for_work_.Wake(useful - 1);
  RunUnclaimed(0);
  for_completion_.Await([this] { return unfinished_ == 0; });
}

void ThreadPool::Follow(int thread) {
  while (!stopping_) {
    for_work_.Await([this] { return unclaimed_ > 0 || stopping_; });
    RunUnclaimed(thread);
  }
}

void ThreadPool::RunUnclaimed(int thread) {
  for (int64_t left = unclaimed_; left > 0;) {
    // Long runs at first, which read memory in order; short ones at the end,
    // so that the threads finish together.
    const int64_t claim = std::max<int64_t>(left / shares_, 1);
    if (!unclaimed_.compare_exchange_weak(left, left - claim)) continue;
    const int64_t first = loop_.tasks - left;
    for (int64_t task = first; task < first + claim; ++task) {
      loop_.call(loop_.body, task, thread);
    }
    if ((unfinished_ -= claim) == 0) for_completion_.Wake(1);
    left = unclaimed_;
  }
}

}  // namespace baton::kernels::cpu
