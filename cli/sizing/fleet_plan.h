// The part of `baton plan` that recommends workers for a load.
#ifndef BATON_CLI_SIZING_FLEET_PLAN_H_
#define BATON_CLI_SIZING_FLEET_PLAN_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/router_client.h"
#include "cli/server_options.h"
#include "cli/sizing/cost_sheet.h"
#include "cli/sizing/recommend.h"
#include "common/flags.h"

namespace baton::sizing {

struct FleetOptions {
  // As text, since their variables are also `baton bench`'s, which takes lists
  // and ranges.
  std::string rate;
  std::string input_tokens;
  std::string output_tokens;
  Workload workload;  // Resolve makes it of those.
  Targets targets;
  std::string costs;
  // --router alone does not ask for it: that may come from the environment.
  bool measure = false;
  cli::RouterOptions router;
  std::string save_costs;

  bool wanted() const { return workload.rate > 0; }
  bool uses_built_in_costs() const {
    return wanted() && costs.empty() && !measure;
  }
};

void AddFleetFlags(Flags& flags, FleetOptions& options);

// Fails, naming the flags, if they are wrong, incomplete or at odds. The
// environment may complete a load, but does not ask for a recommendation.
absl::Status Resolve(FleetOptions& options);

struct FleetPlan {
  CostSheet sheet;
  int64_t pool_tokens = 0;
  Recommendation recommendation;
  double link_bytes_per_second = 0;  // Out of each prefill worker.
  std::vector<std::string> caveats;
};

// `pool_tokens` is empty if the flags leave it to the costs.
absl::StatusOr<FleetPlan> PlanFleet(const FleetOptions& options,
                                    const cli::ServerOptions& server,
                                    const Plan& plan, int64_t weight_bytes,
                                    std::optional<int64_t> pool_tokens);

std::string Describe(const FleetOptions& options, const FleetPlan& fleet);

}  // namespace baton::sizing

#endif  // BATON_CLI_SIZING_FLEET_PLAN_H_
