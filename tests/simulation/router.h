// router/registry.cc and generation.cc in simulated time, around the real
// Fleet.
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
    std::vector<int> tried;  // Decode workers, the present one last.
    bool has_tokens = false;
    std::optional<Stream> stream;
    // The workers that it counts against.
    std::optional<int> decode;
    std::optional<int> prefill;
  };

  absl::Time Now() const;
  v1::PrefillPeer PeerAt(int node) const;
  void Maintain();
  void ReadStatus(int node);
  void StartLink(const router::LinkAttempt& attempt);
  void CollectLinks();
  // False if no worker can take it.
  bool Place(int64_t number);
  void ReadEvents(int64_t number);
  void Release(std::optional<int>& node);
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
