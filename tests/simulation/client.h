// Sends requests, and holds every answer to rule 3.
#ifndef BATON_TESTS_SIMULATION_CLIENT_H_
#define BATON_TESTS_SIMULATION_CLIENT_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "tests/simulation/cluster.h"

namespace baton::simulation {

class Clients {
 public:
  Clients(Context& context, Cluster& cluster)
      : context_(context), cluster_(cluster) {}

  // The client hangs up after `patience`, if it has one.
  void Send(const v1::TokenRequest& request, std::optional<Duration> patience);

  size_t waiting() const { return waiting_.size(); }

 private:
  struct Client {
    Time sent_at;
    std::vector<int32_t> right_output;
    size_t received = 0;
  };

  void OnToken(int64_t id, int32_t token);
  void OnEnd(int64_t id, const absl::Status& status,
             std::span<const int> tried);
  bool MayFail(const Client& client, std::span<const int> tried) const;

  Context& context_;
  Cluster& cluster_;
  std::map<int64_t, Client> waiting_;
  int64_t sent_ = 0;
};

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_CLIENT_H_
