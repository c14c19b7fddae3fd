#include "kernels/cpu/stream.h"

#include <algorithm>
#include <exception>
#include <new>
#include <utility>

namespace baton::kernels::cpu {
namespace {

// Room for several steps of a deep model.
constexpr size_t kMaxQueued = 16384;

// Keeps a deadline within the clock's range.
constexpr std::chrono::microseconds kLongestWait = std::chrono::years(1);

}  // namespace

Stream::Stream() : thread_([this] { Serve(); }) {}

Stream::~Stream() {
  dropping_ = true;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  has_work_.notify_one();
  thread_.join();
}

void Stream::Push(Work work) { Append(std::move(work)); }

uint64_t Stream::Mark() { return Append(nullptr); }

uint64_t Stream::Append(Work work) {
  std::unique_lock lock(mutex_);
  has_room_.wait(lock, [this] { return queue_.size() < kMaxQueued; });
  queue_.push_back(std::move(work));
  if (!queue_.back()) ++marks_made_;
  const uint64_t marks = marks_made_;
  lock.unlock();
  has_work_.notify_one();
  return marks;
}

Event::State Stream::Wait(uint64_t mark, std::chrono::microseconds timeout) {
  std::unique_lock lock(mutex_);
  if (!reached_mark_.wait_for(lock, std::min(timeout, kLongestWait),
                              [&] { return marks_reached_ >= mark; })) {
    return Event::State::kPending;
  }
  return error_.empty() ? Event::State::kDone : Event::State::kFailed;
}

void Stream::Fail(const std::string& cause) {
  const std::lock_guard lock(mutex_);
  if (error_.empty()) error_ = cause;
  dropping_ = true;
}

std::string Stream::error() const {
  const std::lock_guard lock(mutex_);
  return error_;
}

void Stream::Serve() {
  for (std::vector<Work> taken;; taken.clear()) {
    {
      std::unique_lock lock(mutex_);
      has_work_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
      if (stopping_) return;
      taken.swap(queue_);
    }
    has_room_.notify_all();
    for (const Work& work : taken) Run(work);
  }
}

void Stream::Run(const Work& work) {
  if (!work) {
    {
      const std::lock_guard lock(mutex_);
      ++marks_reached_;
    }
    reached_mark_.notify_all();
    return;
  }
  if (dropping_) return;
  try {
    work();
  } catch (const std::bad_alloc&) {
    Fail("the CPU back end ran out of memory");
  } catch (const std::exception& failure) {
    Fail(failure.what());
  }
}

}  // namespace baton::kernels::cpu
