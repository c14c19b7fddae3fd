// Which bytes of a page each of decode's ranks pulls from which of prefill's,
// whatever their numbers. Both workers work out the same plan.
#ifndef BATON_KVTRANSFER_RANKS_RANK_PLAN_H_
#define BATON_KVTRANSFER_RANKS_RANK_PLAN_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvtransfer/pool.h"

namespace baton::kvtransfer {

// A region as every rank of one worker holds it: a series of planes, each
// [the rank's heads][its slots].
struct SplitRegion {
  std::string name;
  int32_t table = 0;   // Whose pages hold it.
  int64_t offset = 0;  // In a rank's page.
  // Of the whole model. Ranks have equal runs of them, or consecutive ranks
  // have copies of one; so a region of one head is replicated.
  int32_t heads = 1;
  std::vector<int32_t> planes;  // The bytes of one head and slot in each.
  // So many consecutive ranks have equal runs of a page's slots, not copies.
  int32_t context_ranks = 1;

  bool operator==(const SplitRegion&) const = default;
};

// The ranks that hold one request: a single one, under data parallelism.
struct SplitCache {
  int32_t ranks = 1;
  int32_t page_size = 0;
  int64_t page_bytes = 0;  // On each rank.
  std::vector<SplitRegion> regions;

  bool operator==(const SplitCache&) const = default;
};

// For each page of `table`. Its runs count from the start of a page on either
// side, and ascend.
struct RankPull {
  int32_t source = 0;
  int32_t destination = 0;
  int32_t table = 0;
  std::vector<ByteRun> runs;
};

// Every byte that a rank of decode's holds is pulled once, and the ranks that
// have copies of it share the work evenly. FailedPrecondition, naming the
// region, if the two do not describe one cache or either is malformed.
absl::StatusOr<std::vector<RankPull>> PlanRankPulls(const SplitCache& prefill,
                                                    const SplitCache& decode);

// As much of `runs` as lies within `slice` of the source's page.
std::vector<ByteRun> RunsWithin(std::span<const ByteRun> runs, Slice slice);

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_RANKS_RANK_PLAN_H_
