#include "tests/simulation/clock.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "common/status.h"

namespace baton::simulation {

bool Clock::IsLater(const Event& a, const Event& b) {
  return std::tie(a.time, a.number) > std::tie(b.time, b.number);
}

void Clock::After(Duration delay, Action action) {
  BATON_CHECK(delay >= 0us);
  heap_.push_back({now_ + delay, posted_++, std::move(action)});
  std::push_heap(heap_.begin(), heap_.end(), IsLater);
}

void Clock::RunNext() {
  BATON_CHECK(!heap_.empty());
  std::pop_heap(heap_.begin(), heap_.end(), IsLater);
  const Event event = std::move(heap_.back());
  heap_.pop_back();
  now_ = event.time;
  event.action();
}

void Process::Thaw(const std::function<Duration()>& delay) {
  frozen_ = false;
  for (Action& action : std::exchange(overdue_, {})) {
    clock_.After(delay(), std::move(action));
  }
}

void Thread::Run(const std::weak_ptr<Process*>& life, const Action& action) {
  if (life.expired()) return;
  Process& process = **life.lock();
  if (process.frozen_) {
    process.overdue_.emplace_back([life, action] { Run(life, action); });
  } else {
    action();
  }
}

Action Thread::Bind(Action action) const {
  return [life = std::weak_ptr(life_), action = std::move(action)] {
    Run(life, action);
  };
}

void Thread::After(Duration delay, Action action) const {
  process_.clock_.After(delay, Bind(std::move(action)));
}

void Thread::Every(Duration interval, const Action& action) const {
  Repeat(0us, interval, action);
}

void Thread::Repeat(Duration delay, Duration interval,
                    const Action& action) const {
  After(delay, [this, interval, action] {
    Repeat(interval, interval, action);
    action();
  });
}

Watchdog::Watchdog(Process& process, Duration timeout, Action on_expiry)
    : thread_(process), timeout_(timeout), on_expiry_(std::move(on_expiry)) {
  Feed();
}

void Watchdog::Feed() {
  thread_.After(timeout_, [this, feeding = ++feedings_] {
    if (feeding == feedings_ && !std::exchange(expired_, true)) on_expiry_();
  });
}

}  // namespace baton::simulation
