// Logs, at the debug level, how long the device ran each step and how long it
// was idle before it. Copies between steps count as idle.
#ifndef BATON_ENGINE_STEP_TIMER_H_
#define BATON_ENGINE_STEP_TIMER_H_

#include <deque>
#include <memory>

#include "kernels/device.h"

namespace baton {

// Used by one thread. At any other level it queues nothing.
class StepTimer {
 public:
  // `device` outlives this.
  explicit StepTimer(kernels::Device& device) : device_(device) {}

  // These two stand around each step's ops.
  void Begin();
  void End();
  // The oldest step has finished.
  void Finish();

 private:
  struct Span {
    std::unique_ptr<kernels::Timestamp> begin;
    std::unique_ptr<kernels::Timestamp> end;
  };

  kernels::Device& device_;
  std::deque<Span> steps_;
  Span last_;
};

}  // namespace baton

#endif  // BATON_ENGINE_STEP_TIMER_H_
