// What the two roles share: a process's life from starting to drained, and
// the status that it reports.
#ifndef BATON_WORKER_WORKER_H_
#define BATON_WORKER_WORKER_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "baton/v1/types.pb.h"
#include "worker/options.h"
#include "worker/runtime.h"

namespace grpc {
class Service;
}

namespace baton {

// How often a call that is waiting looks whether its client has gone.
inline constexpr std::chrono::milliseconds kCancelCheckInterval(100);

// What makes a worker a prefill or a decode one. Thread-safe.
class Role {
 public:
  virtual ~Role() = default;

  virtual std::vector<grpc::Service*> services() = 0;
  // Adds its own counters.
  virtual void Report(v1::WorkerStatus& status) const = 0;
  // Called many times a second once the worker has loaded.
  virtual void Maintain() {}
  // Ends calls that would otherwise keep the server from stopping.
  virtual void Stop() {}
};

// Thread-safe.
class Worker {
 public:
  // Call BlockStopSignals first, and start no thread before Run.
  Worker(v1::WorkerRole role, WorkerOptions options);

  // Listens, loads, plays `role` until SIGTERM or SIGINT, and drains.
  // Returns the process's exit code. Call it once.
  int Run(Role& role);

  // Begins what a first SIGTERM does. Idempotent.
  void RequestDrain() { drain_requested_ = true; }

  // For a new call: valid while this worker lives. Unavailable unless ready.
  absl::StatusOr<Runtime*> Serving() const;

  // Null until it has loaded; unlike Serving, it stays while the worker drains.
  Runtime* runtime() const;

  const WorkerOptions& options() const { return options_; }
  uint64_t incarnation() const { return incarnation_; }

  v1::WorkerStatus status() const;
  // Returns early if the state is, or becomes, other than `state`.
  void WaitWhile(v1::WorkerState state,
                 std::chrono::milliseconds timeout) const;

 private:
  absl::Status Load();
  absl::Status Serve(const Runtime& runtime,
                     const std::function<void(bool)>& set_ready);
  void SetState(v1::WorkerState state);

  const v1::WorkerRole role_;
  WorkerOptions options_;
  const uint64_t incarnation_;
  std::atomic<bool> drain_requested_ = false;

  mutable absl::Mutex mutex_;
  v1::WorkerState state_ ABSL_GUARDED_BY(mutex_) = v1::WORKER_STATE_STARTING;
  std::unique_ptr<Runtime> runtime_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton

#endif  // BATON_WORKER_WORKER_H_
