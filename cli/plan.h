// `baton plan`.
#ifndef BATON_CLI_PLAN_H_
#define BATON_CLI_PLAN_H_

#include "absl/status/status.h"
#include "cli/server_options.h"
#include "cli/sizing/fleet_plan.h"

namespace baton::cli {

struct PlanOptions {
  double gpu_memory = 0;  // In GiB.
  int prompt_tokens = 0;
  sizing::FleetOptions fleet;
};

void AddPlanFlags(Flags& flags, PlanOptions& options);

// Prints the cache layout that `baton up` would use, from the configs alone,
// and the workers that a load needs if one is given.
absl::Status RunPlan(ServerOptions server, PlanOptions options, bool json);

}  // namespace baton::cli

#endif  // BATON_CLI_PLAN_H_
