#include "cli/worker_size.h"

#include <algorithm>

#include "engine/step_limits.h"
#include "kernels/collective_ops.h"

namespace baton::cli {

WorkerSize SizeWorker(const Plan& plan, const Card& card) {
  WorkerSize size{.rank = MeasureFootprint(plan, LimitsOf(plan))};
  if (card.bytes == 0) return size;
  const int64_t room = card.bytes - kGpuOverheadBytes - size.rank.working_bytes;
  const auto pages_in = [&](int64_t bytes) {
    return std::max<int64_t>(bytes, 0) / plan.layout.page_bytes;
  };
  const int64_t pages = pages_in(room - size.rank.weight_bytes);
  const int64_t slots_per_page =
      int64_t{plan.layout.page_size} * plan.shard.parallelism.pools();
  size.missing_bytes = std::max<int64_t>(size.rank.weight_bytes - room, 0);
  size.slots = pages * slots_per_page;
  size.slots_without_weights = pages_in(room) * slots_per_page;
  size.holds_request = pages >= plan.PagesToHold(card.request_tokens);
  return size;
}

// Counting a rank's weights takes longer the more it has, so this starts from
// the number that was asked for.
std::optional<int32_t> FewestRanks(const std::string& model_dir,
                                   EngineOptions engine, const Card& card,
                                   const WorkerSize& asked) {
  int32_t& ranks = engine.parallelism.ranks;
  std::optional<int32_t> fewest;
  if (asked.holds_request) fewest = ranks;
  const int32_t step = asked.holds_request ? -1 : 1;
  for (ranks += step; ranks >= 1 && ranks <= kernels::kMaxRanks;
       ranks += step) {
    const absl::StatusOr<Plan> plan =
        MakeCachePlan(model_dir, engine, kernels::DeviceKind::kCuda);
    if (!plan.ok()) continue;
    const bool holds = SizeWorker(*plan, card).holds_request;
    if (holds) fewest = ranks;
    if (holds != asked.holds_request) break;
  }
  return fewest;
}

}  // namespace baton::cli
