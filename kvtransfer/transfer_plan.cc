#include "kvtransfer/transfer_plan.h"

#include <algorithm>

namespace baton::kvtransfer {

std::vector<PageRun> PlanRuns(std::span<const int32_t> sources,
                              std::span<const int32_t> destinations) {
  std::vector<PageRun> moves;
  for (size_t i = 0; i < sources.size(); ++i) {
    moves.push_back({sources[i], destinations[i], 1});
  }
  // Eviction hands pages out in descending order, on both sides alike.
  std::ranges::sort(moves, {}, &PageRun::source);

  std::vector<PageRun> runs;
  for (const PageRun& move : moves) {
    if (!runs.empty() &&
        runs.back().source + runs.back().count == move.source &&
        runs.back().destination + runs.back().count == move.destination) {
      ++runs.back().count;
    } else {
      runs.push_back(move);
    }
  }
  return runs;
}

}  // namespace baton::kvtransfer
