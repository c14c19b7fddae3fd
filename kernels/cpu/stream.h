#ifndef BATON_KERNELS_CPU_STREAM_H_
#define BATON_KERNELS_CPU_STREAM_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "kernels/device.h"

namespace baton::kernels::cpu {

// Runs work in order on a thread of its own. Any thread may call it.
class Stream {
 public:
  // Work that throws fails the stream.
  using Work = std::function<void()>;

  Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  // Drops the work that has not started.
  ~Stream();

  // Blocks while the queue is full, as a GPU's launch does.
  void Push(Work work);

  // Names the point after the work pushed so far.
  uint64_t Mark();
  // Unless the result is kPending, no work before `mark` is still running.
  Event::State Wait(uint64_t mark, std::chrono::microseconds timeout);

  // Drops all work that has not started, now or later. Keeps the first cause.
  void Fail(const std::string& cause);
  std::string error() const;

 private:
  // Null work is a mark. Returns the number of marks made so far.
  uint64_t Append(Work work);
  void Serve();
  void Run(const Work& work);

  mutable std::mutex mutex_;  // Guards everything up to `error_`.
  std::condition_variable has_work_;
  std::condition_variable has_room_;
  std::condition_variable reached_mark_;
  std::vector<Work> queue_;
  uint64_t marks_made_ = 0;
  uint64_t marks_reached_ = 0;
  bool stopping_ = false;
  std::string error_;

  std::atomic<bool> dropping_ = false;
  std::thread thread_;
};

}  // namespace baton::kernels::cpu

#endif  // BATON_KERNELS_CPU_STREAM_H_
