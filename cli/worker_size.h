// What `baton plan` says of one kind of worker on cards of one size.
#ifndef BATON_CLI_WORKER_SIZE_H_
#define BATON_CLI_WORKER_SIZE_H_

#include <cstdint>
#include <optional>
#include <string>

#include "engine/footprint.h"
#include "engine/options.h"
#include "engine/plan.h"

namespace baton::cli {

// All but `rank` are 0 without a card.
struct WorkerSize {
  Footprint rank;             // Of rank 0, which holds the most.
  int64_t missing_bytes = 0;  // On each card, before any pool.
  int64_t slots = 0;          // In all of the worker's pools.
  int64_t slots_without_weights = 0;
  bool holds_request = false;
};

struct Card {
  int64_t bytes = 0;  // The share that a rank would use; 0 if not asked.
  int64_t request_tokens = 0;
};

WorkerSize SizeWorker(const Plan& plan, const Card& card);

// The fewest ranks, with engine.parallelism's kind of attention, that can share
// the model and hold a request. Empty if no number can. `asked` is the size
// with engine.parallelism itself.
std::optional<int32_t> FewestRanks(const std::string& model_dir,
                                   EngineOptions engine, const Card& card,
                                   const WorkerSize& asked);

}  // namespace baton::cli

#endif  // BATON_CLI_WORKER_SIZE_H_
