// How many workers a steady load needs, from step costs.
#ifndef BATON_CLI_SIZING_RECOMMEND_H_
#define BATON_CLI_SIZING_RECOMMEND_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "cli/sizing/capacity.h"
#include "cli/sizing/costs.h"
#include "cli/sizing/sample.h"

namespace baton::sizing {

// Like requests that come at random, and share no prefix.
struct Workload {
  double rate = 0;  // Requests a second.
  int input_tokens = 0;
  int output_tokens = 0;
};

struct WorkerKind {
  Costs costs;
  int chunk_tokens = 0;
  int max_running = 0;
  int64_t pool_tokens = 0;
};

struct Recommendation {
  Counts split;
  double prompt_seconds = 0;  // Of one alone.
  double prefill_busy = 0;
  // Of a decode worker at a busy moment.
  double between_tokens = 0;
  double cache_used = 0;
  std::string decode_limit;  // What rules out one fewer: itl, cache or seats.

  std::optional<int> combined;  // Empty if no count would do.

  bool combined_is_better() const {
    return combined && *combined < split.prefill + split.decode;
  }
};

// The fewest workers that keep about 95% of requests within the targets. Fails,
// naming the flag, if no count would.
absl::StatusOr<Recommendation> Recommend(const WorkerKind& worker,
                                         const Workload& workload,
                                         const Targets& targets);

}  // namespace baton::sizing

#endif  // BATON_CLI_SIZING_RECOMMEND_H_
