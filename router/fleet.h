// What a router knows of its workers and of the links between them.
#ifndef BATON_ROUTER_FLEET_H_
#define BATON_ROUTER_FLEET_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "baton/v1/admin.pb.h"
#include "router/directory.h"
#include "router/placer.h"

namespace baton::router {

struct WorkerAddress {
  std::string address;
  v1::WorkerRole role;  // The one it was listed under.
};

struct Pair {
  int prefill;
  int decode;
};

// One call of Decode.Link that is to be made.
struct LinkAttempt {
  int decode;
  int prefill;
  uint64_t prefill_incarnation;
  uint64_t serial;
};

// A state machine with no clock, lock or RPC of its own; Registry drives it.
// Workers are named by an index: at first their place in the list given. That
// of one that has departed is given to another after a while.
class Fleet {
 public:
  // Workers with another tokenizer are not used.
  Fleet(std::span<const WorkerAddress> workers,
        std::string tokenizer_fingerprint);

  // Returns the workers that are new. One that is left out gets no more
  // requests. A failed lookup changes nothing, and an empty one, which is also
  // how some resolvers fail, leaves out only those that cannot be reached.
  std::vector<int> OnListing(const Listing& listing, absl::Time now);
  // Forgets the workers that are neither listed nor in use, and returns them.
  std::vector<int> TakeDeparted(absl::Time now);

  void OnStatus(int index, const v1::WorkerStatus& status, absl::Time now);
  // The worker could not be reached, or no longer can be.
  void OnLost(int index, const std::string& cause);

  // Each attempt is returned once, and must be answered with OnLinkResult.
  std::vector<LinkAttempt> TakeDueLinks(absl::Time now);
  void OnLinkResult(const LinkAttempt& attempt,
                    const absl::StatusOr<v1::LinkPath>& result, absl::Time now);

  // It is told of every status and link. Requests and cache events go to it.
  Placer& placer() { return placer_; }
  const Placer& placer() const { return placer_; }

  // Whether a decode worker is usable, once the fleet has been warm. The
  // workers given at first are warm when all are ready, with every link ready
  // or refused. A listing may hold some that never will be, so each of its
  // workers and links need only have been tried.
  bool healthy() const;
  // Whether some decode workers are usable, but none supports `feature`.
  bool Lacks(const Feature& feature) const;
  // The largest among usable decode workers; 0 if there is none.
  int max_context() const;
  const std::string& address(int index) const {
    return workers_[index].entry.address;
  }
  bool connected(int index) const { return workers_[index].connected; }
  // Whether that process, the worker's latest or not, was asked to stop.
  bool HasDrained(int index, uint64_t incarnation) const {
    return workers_[index].drained_incarnation == incarnation;
  }
  const v1::WorkerStatus& status(int index) const {
    return workers_[index].status;
  }
  // All but the model's name. Workers are in the order of Shown.
  v1::GetStatusResponse Describe() const;
  std::vector<int> Shown() const;
  // The two ends of each link of Describe, as places among its workers.
  std::vector<Pair> Pairs() const;

 private:
  struct Link {
    v1::GetStatusResponse::Link::State state =
        v1::GetStatusResponse::Link::STATE_CONNECTING;
    std::string problem;
    v1::LinkPath path;  // These two hold while it is ready.
    absl::Time ready_at;
    uint64_t serial = 0;  // Of the attempt under way, or 0.
    absl::Time retry_at = absl::InfinitePast();
    absl::Duration back_off;  // Zero until it has failed.

    // Whether no further attempt is wanted.
    bool settled() const;
  };
  struct Worker {
    WorkerAddress entry;
    bool given = false;  // At first, rather than by a listing.
    bool listed = true;
    std::optional<absl::Time> departed_at;  // Set while the index is vacant.
    bool tried = false;
    bool alias = false;  // It is another address of another worker.
    v1::WorkerStatus status;
    bool connected = false;
    std::string problem;
    std::optional<uint64_t> drained_incarnation;
    // Decode only, by prefill worker. A link exists while both are usable.
    std::map<int, Link> links;
  };

  int Add(const WorkerAddress& entry, absl::Time now);
  void NoteLookup(const Listing& listing);
  bool IsAlias(int index) const;
  std::string Objection(const Worker& worker) const;
  // Decides whether a connected worker is usable.
  void Judge(int index, bool restarted);
  void SetUsable(int index, bool usable);
  void NoteBrokenLinks(int decode, absl::Time now);
  void Break(int decode, int prefill, std::string_view problem, absl::Time now);
  // Undoes what the link's present state counts for, or else counts it.
  void CountLink(int decode, int prefill, int sign);
  void SetLinkState(int decode, int prefill,
                    v1::GetStatusResponse::Link::State state);
  void NoteIfWarm();
  void AddWarnings(v1::GetStatusResponse& response) const;

  std::string tokenizer_fingerprint_;
  std::map<bool, std::string> lookup_problems_;  // By Listing::prefill.
  std::vector<Worker> workers_;
  Placer placer_;
  int unsettled_links_ = 0;
  int usable_decodes_ = 0;
  uint64_t last_serial_ = 0;
  bool warm_ = false;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_FLEET_H_
