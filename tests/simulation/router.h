// router/registry.cc and relay.cc in simulated time, around the real
// Fleet and FailoverPolicy.
#ifndef BATON_TESTS_SIMULATION_ROUTER_H_
#define BATON_TESTS_SIMULATION_ROUTER_H_

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "router/failover.h"
#include "router/fleet.h"
#include "tests/simulation/network.h"

namespace baton::simulation {

class Router {
 public:
  struct Listener {
    std::function<void(int32_t)> on_token;
    // Not called after Cancel. `tried` are the decode workers that it went to.
    std::function<void(const absl::Status&, std::span<const int> tried)> on_end;
  };

  Router(Context& context, Network& network);

  // Returns a number for Cancel, which does nothing if the request has ended.
  int64_t Generate(v1::TokenRequest request, Listener listener);
  void Cancel(int64_t number);

  const router::Fleet& fleet() const { return fleet_; }

 private:
  struct Watch {
    std::optional<Stream> stream;
    Time heard_at{};
  };
  struct LinkCall {
    router::LinkAttempt attempt;
    Stream stream;
    Time deadline;
  };
  struct Generation {
    v1::TokenRequest request;
    Listener listener;
    router::FailoverPolicy policy;
    router::Demand demand;
    std::vector<int> visited;  // Decode workers, the present one last.
    std::optional<Stream> stream;
    bool taken = false;
    // What it counts against: until its first token, and until its end.
    std::optional<router::Placement> prompt_placement;
    std::optional<router::Placement> placement;
  };

  absl::Time Now() const;
  v1::PrefillPeer PeerAt(int node) const;
  void Maintain();
  void ReadStatus(int node);
  void StartLink(const router::LinkAttempt& attempt);
  void CollectLinks();
  void Place(int64_t number);
  void ReadEvents(int64_t number);
  void ReleasePrompt(Generation& generation);
  void Release(Generation& generation);
  void End(int64_t number, const absl::Status& status);

  Context& context_;
  Network& network_;
  const int node_;
  Process process_;
  Thread thread_;
  router::Fleet fleet_;
  std::vector<Watch> watches_;
  std::list<LinkCall> link_calls_;
  std::map<int64_t, Generation> generations_;
  int64_t last_number_ = 0;
};

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_ROUTER_H_
