// Watches the workers, links them in pairs, and assigns them to requests.
#ifndef BATON_ROUTER_REGISTRY_H_
#define BATON_ROUTER_REGISTRY_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "baton/v1/worker.pb.h"
#include "common/live_set.h"
#include "router/fleet.h"

namespace grpc {
class Channel;
}

namespace baton::router {

struct RegistryOptions {
  std::vector<WorkerAddress> workers;
  // A worker that sends no status for this long is down.
  absl::Duration silence_timeout = absl::Seconds(5);
  absl::Duration link_timeout = absl::Seconds(30);
  // For each worker's answer in Describe.
  absl::Duration status_timeout = absl::Seconds(2);
  // How long a request that has lost its worker waits for another.
  absl::Duration failover_timeout = absl::Seconds(60);
  // If set, each of its listings replaces the workers of that role.
  Directory directory;
  absl::Duration directory_interval = absl::Seconds(1);
};

// Counts a request against its workers for as long as a copy exists.
using LoadTicket = std::shared_ptr<void>;

// The workers for one request. It must not outlive its registry.
struct Assignment {
  int decode = 0;  // As Demand::tried names it.
  std::string decode_id;
  std::string prefill_id;  // Empty if the decode worker computes the prompt.
  uint64_t incarnation = 0;
  std::shared_ptr<grpc::Channel> channel;  // To the decode worker.
  v1::ModelInfo model;                     // The decode worker's.
  v1::DecodeRequest call;                  // Lacks only its `request`.
  LoadTicket prompt_ticket;                // To be held until the first token.
  LoadTicket request_ticket;
};

// The fleet at one moment, and how to reach it.
struct Survey {
  v1::GetStatusResponse report;
  std::vector<std::shared_ptr<grpc::Channel>> channels;  // One for each worker.
  std::vector<Pair> pairs;                               // One for each link.
};

// Any thread may call it. It keeps reconnecting until it is destroyed.
class Registry {
 public:
  // `on_health` is told of each change in Fleet::healthy, which starts false.
  // It runs on any thread, and must not call the registry.
  Registry(RegistryOptions options, std::string tokenizer_fingerprint,
           std::function<void(bool healthy)> on_health);
  ~Registry();

  // Unavailable if no decode worker is usable, with a reason payload if that is
  // only for lack of the demand's feature. ResourceExhausted, with a retry
  // hint, if their queues are full and the request was not `admitted` before.
  absl::StatusOr<Assignment> Assign(const Demand& demand, bool admitted);
  bool HasDrained(int index, uint64_t incarnation) const;

  // Runs `task` within about 100 ms, with no lock held. It must not block.
  void Later(std::function<void()> task);

  absl::Duration failover_timeout() const { return options_.failover_timeout; }
  int page_size() const;

  int max_context() const;

  // Fleet::Describe with each worker asked afresh. Blocks for up to
  // status_timeout.
  v1::GetStatusResponse Describe() const;

  Survey TakeSurvey() const;

 private:
  struct Call;
  template <typename Message>
  class Watch;
  struct Watching {
    bool open = false;
    std::weak_ptr<Call> call;
    absl::Time heard_at;
    bool silent = false;  // It was cancelled for that.
  };
  struct CacheWatching {
    bool open = false;
    std::weak_ptr<Call> call;
    absl::Time retry_at = absl::InfinitePast();
  };
  // By the fleet's index.
  struct Contact {
    // Null while the index is vacant. It also tells whom a late answer is from.
    std::shared_ptr<grpc::Channel> channel;
    Watching status;
    CacheWatching cache;
  };
  struct Peer {
    int index = 0;
    std::shared_ptr<grpc::Channel> channel;
  };
  using Actions = std::vector<std::function<void()>>;

  void Maintain();
  void PlanWatches(absl::Time now, Actions& actions)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PlanDepartures(absl::Time now, Actions& actions)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PlanLink(const LinkAttempt& attempt, Actions& actions)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  template <typename Message>
  std::shared_ptr<Call> PlanWatch(int index, Actions& actions)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Connect(int index) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasDeparted(const Peer& peer) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void OnListings(const std::vector<Listing>& listings);
  void OnMessage(const Peer& peer, const v1::WorkerStatus& status);
  void OnMessage(const Peer& peer, const v1::CacheEvents& events);
  void OnStatusEnd(const Peer& peer, const absl::Status& result);
  void OnCacheEnd(const Peer& peer);
  void PublishHealth() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  LoadTicket Ticket(void (Placer::*release)(const Placement&),
                    const Placement& placement);

  const RegistryOptions options_;
  const std::function<void(bool)> on_health_;
  // Of workers that have departed, until nothing else has them: gRPC can hang
  // if a channel is destroyed in one of its callbacks. For the maintainer only.
  std::vector<std::shared_ptr<grpc::Channel>> retired_;
  LiveSet<Call> calls_;

  mutable absl::Mutex mutex_;
  Fleet fleet_ ABSL_GUARDED_BY(mutex_);
  std::vector<Contact> contacts_ ABSL_GUARDED_BY(mutex_);
  Actions later_ ABSL_GUARDED_BY(mutex_);
  bool healthy_ ABSL_GUARDED_BY(mutex_) = false;
  bool wake_ ABSL_GUARDED_BY(mutex_) = true;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread maintainer_;
  std::optional<DirectoryWatch> directory_watch_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_REGISTRY_H_
