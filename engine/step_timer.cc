#include "engine/step_timer.h"

#include <utility>

#include "common/log.h"
#include "common/log_level.h"

namespace baton {

void StepTimer::Begin() {
  Span& step = steps_.emplace_back();
  if (ExchangeLogLevel("") == "debug") step.begin = device_.Stamp();
}

void StepTimer::End() {
  if (Span& step = steps_.back(); step.begin) step.end = device_.Stamp();
}

void StepTimer::Finish() {
  Span step = std::move(steps_.front());
  steps_.pop_front();
  if (step.begin && last_.end) {
    LogDebug("the device was idle for {:.1f} us, then ran a step for {:.1f} us",
             1e6 * step.begin->SecondsSince(*last_.end),
             1e6 * step.end->SecondsSince(*step.begin));
  }
  last_ = std::move(step);
}

}  // namespace baton
