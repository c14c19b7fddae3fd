#include "kernels/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <chrono>
#include <system_error>

namespace baton::kernels::cpu {
namespace {

// Bridges the gap between two ops of a step, even when the other thread has a
// task more or is briefly interrupted. A sleeper is late for the next op.
constexpr auto kSpin = std::chrono::microseconds(200);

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

ThreadPool::ThreadPool(int threads) : hands_(std::max(threads, 1)) {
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
  for (int64_t i = 0; i < useful; ++i) {
    hands_[i].tasks = {static_cast<int32_t>(loop.tasks * i / useful),
                       static_cast<int32_t>(loop.tasks * (i + 1) / useful)};
  }
  ++loops_started_;
  for_work_.Wake(useful - 1);
  RunUnclaimed(0);
  for_completion_.Await([this] { return unfinished_ == 0; });
}

void ThreadPool::Follow(int thread) {
  for (int64_t seen = 0; !stopping_;) {
    for_work_.Await([&] { return loops_started_ != seen || stopping_; });
    seen = loops_started_;
    RunUnclaimed(thread);
  }
}

void ThreadPool::RunUnclaimed(int thread) {
  const int hands = static_cast<int>(hands_.size());
  for (int i = 0; i < hands; ++i) Drain((thread + i) % hands, thread);
}

void ThreadPool::Drain(int owner, int thread) {
  std::atomic<Tasks>& hand = hands_[owner].tasks;
  int64_t done = 0;
  for (Tasks left = hand; left.begin < left.end;) {
    // Claims shrink, so that the threads finish together.
    const int32_t count = std::max((left.end - left.begin) / 4, 1);
    const int32_t first = owner == thread ? left.begin : left.end - count;
    const Tasks rest = owner == thread ? Tasks{first + count, left.end}
                                       : Tasks{left.begin, first};
    if (!hand.compare_exchange_weak(left, rest)) continue;
    for (int64_t task = first; task < first + count; ++task) {
      loop_.call(loop_.body, task, thread);
    }
    done += count;
    left = hand;
  }
  if (done > 0 && (unfinished_ -= done) == 0) for_completion_.Wake(1);
}

}  // namespace baton::kernels::cpu
