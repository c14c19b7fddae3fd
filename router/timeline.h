// What has happened to one request, for `baton requests` and `baton trace`.
#ifndef BATON_ROUTER_TIMELINE_H_
#define BATON_ROUTER_TIMELINE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "baton/v1/admin.pb.h"
#include "baton/v1/inference.pb.h"
#include "router/caller.h"
#include "router/request_phase.h"

namespace baton::router {

// A request at one moment. While it is live, its phase is PhaseOf's to give.
struct RequestView {
  bool live() const { return trace.result().empty(); }

  v1::RequestTrace trace;
  std::vector<ChoiceProgress> choices;  // Empty once it has ended.
};

// It is told of changes of state, never of single tokens, and keeps nothing of
// the prompt or the reply. After OnEnd it does not change. Any thread may call
// it, with any lock held.
class Timeline {
 public:
  // Beyond these, the events in the middle give way to the latest.
  static constexpr int kMaxEvents = 64;

  Timeline(const std::string& id, const Caller& caller);

  // Before any call that names a choice.
  void OnTokenized(int prompt_tokens, int choices, int priority, uint64_t seed);
  // The first choice's settings, with the worker's defaults filled in.
  void SetSampling(const v1::Sampling& sampling);

  // `resumed_tokens` are the output of earlier workers.
  void OnPlaced(int choice, const std::string& decode_id,
                const std::string& prefill_id, int resumed_tokens);
  // It is a `failover` if an earlier worker had accepted the choice too.
  void OnAccepted(int choice, bool failover);
  // The first from the present worker.
  void OnFirstToken(int choice, int cached_tokens,
                    const v1::FirstTokenTimes& times);
  // The choice is to be placed again.
  void OnLost(int choice, const absl::Status& failure);
  // It waits for a worker. Repeats are not recorded.
  void OnNoWorker(int choice, const absl::Status& refusal);
  void OnFinished(int choice, v1::FinishReason reason,
                  absl::Duration longest_gap);
  void OnEnd(const absl::Status& outcome, const v1::Usage& usage);

  RequestView View(bool with_events) const;
  // Whether it lost a worker, or failed by no doing of its client.
  bool troubled() const;

 private:
  using Stage = ChoiceProgress::Stage;

  // Returns whether the request is still live, and so the event was added.
  bool Advance(int choice, Stage stage, const char* kind, std::string detail)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Add(int choice, const char* kind, const std::string& worker_id,
           std::string detail) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  double Age() const;

  const absl::Time arrived_at_;
  const absl::Time arrived_by_wall_clock_;

  mutable absl::Mutex mutex_;
  v1::RequestTrace trace_ ABSL_GUARDED_BY(mutex_);  // Without its events.
  std::vector<v1::RequestTrace::Event> events_ ABSL_GUARDED_BY(mutex_);
  bool troubled_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t omitted_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<ChoiceProgress> choices_ ABSL_GUARDED_BY(mutex_);
  // For each choice, whether its present wait for a worker is recorded.
  std::vector<bool> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::router

#endif  // BATON_ROUTER_TIMELINE_H_
