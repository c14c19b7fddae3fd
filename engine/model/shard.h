// How a model is divided among a worker's ranks. The loader, the cache's layout
// and `baton plan` all ask here.
#ifndef BATON_ENGINE_MODEL_SHARD_H_
#define BATON_ENGINE_MODEL_SHARD_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "kernels/host_matrix.h"

namespace baton {

struct ModelConfig;

struct Parallelism {
  int32_t ranks = 1;
  // Each rank has its own requests, and all of the model but the routed
  // experts. Otherwise every rank runs every request.
  bool data_parallel = false;
  // So many consecutive ranks, which would hold copies of the same KV heads,
  // each hold a part of every page instead (kernels/dealt_slots.h).
  int32_t context_ranks = 1;

  // Those that share a request's heads and dense layers.
  int32_t tensor_ranks() const { return data_parallel ? 1 : ranks; }
  // Each has requests and pages of its own.
  int32_t pools() const { return data_parallel ? ranks : 1; }
  // Those that deal out the slots of a cache of so many KV heads: the context
  // ranks if they would all hold the same head, or else 1.
  int32_t ContextRanksFor(int32_t kv_heads) const {
    return ranks % (context_ranks * kv_heads) == 0 ? context_ranks : 1;
  }
  // "tp 4", "tp 4 cp 2" or "dp 4"; empty for one rank. Workers that agree on it
  // round alike.
  std::string Describe() const;

  bool operator==(const Parallelism&) const = default;
};

// Fails, naming the key and its value, unless `parallelism` divides `config`.
absl::Status CheckParallelism(const ModelConfig& config,
                              const Parallelism& parallelism);
// Only its heads, widths and experts. That is all a drafter needs: it is
// divided as its target is, as far as its own attention allows.
absl::Status CheckDivides(const ModelConfig& config,
                          const Parallelism& parallelism);

// One rank's share of a model that has passed those checks. No rank's is larger
// than rank 0's.
struct Shard {
  Parallelism parallelism;
  int32_t rank = 0;

  int32_t tensor_rank() const { return parallelism.data_parallel ? 0 : rank; }
  // Whether a block's outputs are only parts of a sum.
  bool splits() const { return parallelism.tensor_ranks() > 1; }

  // As if the ranks that deal out a cache of so many KV heads were one, with
  // all of their heads.
  Shard OfTeam(int32_t kv_heads) const;

  // Of query, KV or index heads. If there are fewer than ranks, consecutive
  // ranks have copies of one.
  kernels::Range Heads(int32_t heads) const;
  // Of an MLP's width. It is cut between the blocks of quantised weights if
  // there are enough of them, so shares may differ by a block.
  kernels::Range Width(int32_t width) const;
  kernels::Range Experts(int32_t experts) const;

  // Of columns that Communicator::AllGather puts together, such as logits:
  // every rank's are ColumnStep wide, but for the last. All of them, and a step
  // of `cols`, if that would leave some rank none.
  kernels::Range Columns(int32_t cols) const;
  int32_t ColumnStep(int32_t cols) const;
};

// The rows or columns of a matrix that belong to `heads` of `size` each.
constexpr kernels::Range Times(kernels::Range heads, int32_t size) {
  return {heads.first * size, heads.count * size};
}

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_SHARD_H_
