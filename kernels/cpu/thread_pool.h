#ifndef BATON_KERNELS_CPU_THREAD_POOL_H_
#define BATON_KERNELS_CPU_THREAD_POOL_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace baton::kernels::cpu {

// Spreads loops over the calling thread, the leader, and some followers. One
// thread at a time may lead.
//
// Each thread is dealt a run of consecutive tasks, so that it reads memory in
// order. Cores may be shared with other processes, so nothing waits for a
// follower to turn up: a thread that has finished its own run takes tasks from
// the ends of the others. Idle threads sleep.
class ThreadPool {
 public:
  // `threads` counts the leader. Runs with fewer if the system refuses more.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(followers_.size()) + 1; }

  // Calls body(task, thread) for each task in [0, tasks), of which there are
  // fewer than 2^31, and waits for all. `thread` is below threads(), and no two
  // calls at once share it. `cost` is a task's rough size in multiply-adds: a
  // small loop stays on the leader. `body` must not throw.
  template <typename Body>
  void For(int64_t tasks, int64_t cost, const Body& body) {
    Run({tasks, &body,
         [](const void* erased, int64_t task, int thread) {
           (*static_cast<const Body*>(erased))(task, thread);
         }},
        cost);
  }

 private:
  struct Loop {
    int64_t tasks = 0;
    const void* body = nullptr;
    void (*call)(const void* body, int64_t task, int thread) = nullptr;
  };

  // Tasks that nobody has claimed. Aligned so that it is swapped in one step.
  struct alignas(8) Tasks {
    int32_t begin = 0;
    int32_t end = 0;
  };
  struct alignas(64) Hand {
    std::atomic<Tasks> tasks = Tasks{};
  };

  // A place to wait for a condition on sequentially consistent atomics. Waking
  // costs no system call unless somebody is asleep.
  class Waiters {
   public:
    template <typename Condition>
    void Await(const Condition& condition);
    void Wake(int64_t count);

   private:
    std::mutex mutex_;
    std::condition_variable wake_;
    std::atomic<int> asleep_ = 0;
  };

  void Run(const Loop& loop, int64_t cost);
  void Follow(int thread);
  void RunUnclaimed(int thread);
  void Drain(int owner, int thread);

  std::vector<Hand> hands_;  // For each thread.
  // A follower reads this only while it holds a claim, which keeps the leader
  // from moving on to the next loop.
  Loop loop_;
  alignas(64) std::atomic<int64_t> loops_started_ = 0;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  std::atomic<bool> stopping_ = false;
  Waiters for_work_;
  Waiters for_completion_;
  std::vector<std::thread> followers_;
};

}  // namespace baton::kernels::cpu

#endif  // BATON_KERNELS_CPU_THREAD_POOL_H_
