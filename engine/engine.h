// The step loop, and the thread-safe door to it.
#ifndef BATON_ENGINE_ENGINE_H_
#define BATON_ENGINE_ENGINE_H_

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "engine/loaded_model.h"
#include "engine/parallel/runners.h"
#include "engine/parallel/schedulers.h"
#include "engine/request.h"
#include "engine/scheduler.h"

namespace baton {

class Engine;

// A submitted request, for one thread to follow. Destroying it cancels the
// request and releases its pages.
class Ticket {
 public:
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket();

  // Empty if nothing happened within `timeout`.
  std::optional<Update> Wait(std::chrono::milliseconds timeout);

  // After an update with a reservation, one of these lets the request go on;
  // Scheduler describes them. Neither they nor the destructor may run while
  // anything can still write to the reserved pages.
  void FinishImport(Continuation continuation);
  void AbandonImport(int32_t pages_filled);

 private:
  friend class Engine;
  Ticket(Engine& engine, Scheduler& scheduler, Scheduler::SequencePtr sequence)
      : engine_(engine),
        scheduler_(scheduler),
        sequence_(std::move(sequence)) {}

  Engine& engine_;
  Scheduler& scheduler_;  // Under the engine's lock.
  const Scheduler::SequencePtr sequence_;
};

// How `model` is served, unless the caller changes it.
SchedulerOptions SchedulerOptionsFor(const LoadedModel& model);

class Engine {
 public:
  // Starts the loop, which has `model`'s runner and `device` to itself from
  // now on. Both outlive the engine, and the engine outlives its tickets. In a
  // group, only rank 0 has one.
  Engine(LoadedModel& model, kernels::Device& device,
         const SchedulerOptions& options);
  ~Engine();

  absl::StatusOr<std::unique_ptr<Ticket>> Submit(Request request,
                                                 HandOff hand_off);

  // Ends every request as Unavailable, and runs nothing more.
  void Abort(const absl::Status& cause);

  // These are the schedulers'.
  int32_t FlushCache();
  SchedulerStats stats() const;
  std::vector<SchedulerStats> StatsOfEach() const;
  std::vector<RequestReport> Report() const;
  // As PagePool::ChangesSince.
  CacheChanges CacheChangesSince(std::optional<int64_t> cursor);
  CacheChanges HostChangesSince(std::optional<int64_t> cursor);
  ImageCounts image_counts() const;
  // An error means that the device has failed for good or is stuck, and that
  // every request has been told. Call it several times a second: the loop
  // cannot watch itself, since a stuck device may block it in any call. It is
  // stuck if it has had work, and finished none, for `step_timeout`, or if one
  // copy to or from host memory has taken that long.
  absl::Status CheckHealth(std::chrono::milliseconds step_timeout);

 private:
  friend class Ticket;

  // Runs `change` under the lock, and has the loop look for work again.
  template <typename Change>
  void Poke(const Change& change);

  absl::Status RunSteps();
  // Between one scheduler's pool and host memory.
  absl::Status RunCopies(int32_t rank);
  absl::Status Mask(int32_t rank,
                    const std::vector<std::vector<int32_t>>& drafts);
  void Stop(const absl::Status& cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Empty when there is nothing to launch. Sleeps until there is, if `idle`.
  absl::StatusOr<std::vector<Step>> NextSteps(bool idle);

  const LoadedModel& model_;
  const Plan& plan_;
  const std::unique_ptr<Runners> runners_;
  StepMasks masks_;  // The loop's own.

  mutable absl::Mutex mutex_;
  Schedulers schedulers_ ABSL_GUARDED_BY(mutex_);
  bool changed_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status health_ ABSL_GUARDED_BY(mutex_);
  // How long the loop has been without progress; empty while it has no work.
  std::optional<std::chrono::nanoseconds> stalled_ ABSL_GUARDED_BY(mutex_);
  // How long each copy under way has taken, by rank.
  std::map<int32_t, std::chrono::nanoseconds> copying_ ABSL_GUARDED_BY(mutex_);
  std::chrono::steady_clock::time_point checked_at_ ABSL_GUARDED_BY(mutex_);

  // These are last, so that they stop first.
  std::jthread loop_;
  std::vector<std::jthread> copiers_;
};

}  // namespace baton

#endif  // BATON_ENGINE_ENGINE_H_
