// engine/engine.h in simulated time: the real scheduler, and a step loop that
// keeps two steps in flight on a model device.
#ifndef BATON_TESTS_SIMULATION_ENGINE_H_
#define BATON_TESTS_SIMULATION_ENGINE_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/scheduler.h"
#include "tests/simulation/context.h"
#include "tests/simulation/model_device.h"

namespace baton::simulation {

class Engine;

// Destroying it cancels the request. Its engine outlives it.
class Ticket {
 public:
  Ticket(Engine& engine, Scheduler::SequencePtr sequence, Action wake);
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket();

  std::optional<Update> Take();
  void FinishImport(Continuation continuation);
  void AbandonImport(int32_t pages_filled);

 private:
  friend class Engine;
  // Waiting on an empty mailbox takes real time, however short the timeout. A
  // sequence has news only if one of these has changed.
  using Marks = std::tuple<Sequence::State, size_t, int32_t, int64_t>;
  void WakeIfChanged();

  Engine& engine_;
  const Scheduler::SequencePtr sequence_;
  const Action wake_;
  Marks marks_;
  bool changed_ = false;
};

class Engine {
 public:
  Engine(Context& context, int node, Process& process,
         const SchedulerOptions& options);

  // `wake` is called when the ticket may have an update.
  absl::StatusOr<std::unique_ptr<Ticket>> Submit(Request request,
                                                 HandOff hand_off, Action wake);

  SchedulerStats stats() const { return scheduler_.stats(); }
  const SchedulerOptions& options() const { return options_; }
  // Its pool has a spare page at the end. Peers that map it share it.
  const std::shared_ptr<ModelDevice>& device() const { return device_; }

  // Rule 5, by a count of its own: the pinned pages are exactly those that
  // sequences hold.
  void CheckPages();

 private:
  friend class Ticket;

  void Poke();
  void Launch();
  void AwaitLayer();
  void OnLayer();

  Context& context_;
  const int node_;
  const SchedulerOptions options_;
  Thread loop_;
  Scheduler scheduler_;
  const std::shared_ptr<ModelDevice> device_;
  std::deque<Step> steps_;
  bool poked_ = false;
  std::vector<Ticket*> tickets_;
  std::vector<std::weak_ptr<const Sequence>> sequences_;
  std::vector<bool> held_;  // For CheckPages.
};

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_ENGINE_H_
