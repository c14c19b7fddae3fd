#ifndef BATON_WORKER_FIRST_TOKEN_TIMER_H_
#define BATON_WORKER_FIRST_TOKEN_TIMER_H_

#include <algorithm>
#include <chrono>
#include <optional>

#include "baton/v1/types.pb.h"
#include "engine/request.h"

namespace baton {

// Splits the time from its own making to a request's first token.
class FirstTokenTimer {
 public:
  void See(const Update& update) {
    if (update.admitted && !queue_) queue_ = Elapsed();
  }
  // Another worker computed the prompt, in these times.
  void SetRemote(const v1::FirstTokenTimes& times) { remote_ = times; }

  v1::FirstTokenTimes Finish() const {
    const v1::FirstTokenTimes remote = remote_.value_or(v1::FirstTokenTimes());
    v1::FirstTokenTimes times;
    times.set_queue(queue_.value_or(0) + remote.queue());
    const double rest = std::max(0.0, Elapsed() - times.queue());
    times.set_prefill(remote_ ? std::min(rest, remote.prefill()) : rest);
    times.set_transfer(rest - times.prefill());
    return times;
  }

 private:
  using Clock = std::chrono::steady_clock;

  double Elapsed() const {
    return std::chrono::duration<double>(Clock::now() - start_).count();
  }

  const Clock::time_point start_ = Clock::now();
  std::optional<double> queue_;
  std::optional<v1::FirstTokenTimes> remote_;
};

}  // namespace baton

#endif  // BATON_WORKER_FIRST_TOKEN_TIMER_H_
