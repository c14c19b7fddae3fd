// Step costs, with where they came from.
#ifndef BATON_CLI_SIZING_COST_SHEET_H_
#define BATON_CLI_SIZING_COST_SHEET_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "cli/router_client.h"
#include "cli/sizing/costs.h"
#include "engine/plan.h"

namespace baton::sizing {

// The card of ReferenceCosts.
inline constexpr double kReferenceGibibytes = 140;

struct CostSheet {
  Costs costs;
  std::string source;  // For people.
  bool extrapolated = false;
  // These are 0 if they are not known.
  int64_t measured_context = 0;  // The longest that was timed.
  int chunk_tokens = 0;
  int64_t pool_tokens = 0;  // A decode worker's.
};

// ReferenceCosts, scaled to the model's size if that differs.
CostSheet BuiltInCosts(const Plan& plan, int64_t weight_bytes);

// docs/autoscaling.md has the format. Errors name the file and the field.
absl::StatusOr<CostSheet> ReadCosts(const std::string& path);
absl::Status WriteCosts(const CostSheet& sheet, const std::string& path);

// Sends requests to an idle server of that model, and reads its workers' own
// timers. Fails if other requests come meanwhile.
absl::StatusOr<CostSheet> MeasureCosts(const cli::RouterClient& admin,
                                       const cli::RouterClient& inference,
                                       const Plan& plan);

}  // namespace baton::sizing

#endif  // BATON_CLI_SIZING_COST_SHEET_H_
