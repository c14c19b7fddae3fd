// What the two roles share: a process's life from starting to drained, and
// the status that it reports.
#ifndef BATON_WORKER_WORKER_H_
#define BATON_WORKER_WORKER_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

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

// Thread-safe.
class Worker {
 public:
  struct Counters {
    std::atomic<int64_t> kv_bytes_sent = 0;
    std::atomic<int64_t> kv_bytes_received = 0;
    std::atomic<int64_t> local_fallbacks = 0;
  };

  // Call BlockStopSignals first.
  Worker(v1::WorkerRole role, WorkerOptions options);

  // Listens, loads, serves `role_service` until SIGTERM or SIGINT, and drains.
  // Returns the process's exit code. Call it once.
  int Run(grpc::Service& role_service);

  // For a new call: valid while this worker lives. Unavailable unless ready.
  absl::StatusOr<Runtime*> Serving() const;

  const WorkerOptions& options() const { return options_; }
  uint64_t incarnation() const { return incarnation_; }
  Counters& counters() { return counters_; }

  v1::WorkerStatus status() const;
  // Returns early if the state is, or becomes, other than `state`.
  void WaitWhile(v1::WorkerState state,
                 std::chrono::milliseconds timeout) const;

 private:
  absl::Status Load();
  absl::Status ServeUntilStopped(const Engine& engine) const;
  void Drain(const Engine& engine);
  void SetState(v1::WorkerState state);

  const v1::WorkerRole role_;
  WorkerOptions options_;
  const uint64_t incarnation_;
  Counters counters_;

  mutable absl::Mutex mutex_;
  v1::WorkerState state_ ABSL_GUARDED_BY(mutex_) = v1::WORKER_STATE_STARTING;
  std::unique_ptr<Runtime> runtime_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton

#endif  // BATON_WORKER_WORKER_H_
