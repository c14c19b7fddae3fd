// Simulated time, and the processes and threads that act in it.
#ifndef BATON_TESTS_SIMULATION_CLOCK_H_
#define BATON_TESTS_SIMULATION_CLOCK_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace baton::simulation {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

using Duration = std::chrono::microseconds;
using Time = Duration;  // Since the run began.
using Action = std::function<void()>;

// Runs actions in the order of their times, and of their posting within one.
class Clock {
 public:
  Time now() const { return now_; }
  void After(Duration delay, Action action);
  // Moves to the next action, which must exist, and runs it.
  void RunNext();

 private:
  struct Event {
    Time time;
    uint64_t number;
    Action action;
  };
  static bool IsLater(const Event& a, const Event& b);

  Time now_{};
  uint64_t posted_ = 0;
  std::vector<Event> heap_;
};

// What SIGSTOP acts on. It outlives its threads.
class Process {
 public:
  explicit Process(Clock& clock) : clock_(clock) {}

  bool frozen() const { return frozen_; }
  void Freeze() { frozen_ = true; }
  // What fell due meanwhile runs after a `delay` each, and so in any order.
  void Thaw(const std::function<Duration()>& delay);

 private:
  friend class Thread;

  Clock& clock_;
  bool frozen_ = false;
  std::vector<Action> overdue_;
};

// Runs actions in a process. They wait while it is frozen, and are dropped once
// the thread is stopped or destroyed, so they may refer to its owner.
class Thread {
 public:
  explicit Thread(Process& process)
      : process_(process), life_(std::make_shared<Process*>(&process)) {}
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;

  // `action` under those rules, for anyone to call at any time.
  Action Bind(Action action) const;
  void After(Duration delay, Action action) const;
  // At once, and then after each `interval`.
  void Every(Duration interval, const Action& action) const;
  void Stop() { life_.reset(); }

 private:
  static void Run(const std::weak_ptr<Process*>& life, const Action& action);
  void Repeat(Duration delay, Duration interval, const Action& action) const;

  Process& process_;
  std::shared_ptr<Process*> life_;
};

// common/watchdog.h in simulated time.
class Watchdog {
 public:
  Watchdog(Process& process, Duration timeout, Action on_expiry);

  void Feed();
  bool expired() const { return expired_; }

 private:
  Thread thread_;
  const Duration timeout_;
  const Action on_expiry_;
  int64_t feedings_ = 0;
  bool expired_ = false;
};

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_CLOCK_H_
