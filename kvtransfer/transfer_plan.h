// Turns a move into few, large operations: each costs about 8 microseconds
// whatever its size.
#ifndef BATON_KVTRANSFER_TRANSFER_PLAN_H_
#define BATON_KVTRANSFER_TRANSFER_PLAN_H_

#include <cstdint>
#include <vector>

#include "kvtransfer/pool.h"

namespace baton::kvtransfer {

// Contiguous bytes, as offsets into the peer's memory and ours.
struct ByteRun {
  int64_t source = 0;
  int64_t destination = 0;
  int64_t bytes = 0;

  bool operator==(const ByteRun&) const = default;
};

// For reading in place: merges slices that are neighbours on both sides.
std::vector<ByteRun> PlanRuns(const Move& move, int64_t page_bytes);

// For gathering first: parts of `move`, in order, of at most `most_bytes`,
// which is at least one slice.
std::vector<Move> PlanPieces(const Move& move, int64_t most_bytes);

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_TRANSFER_PLAN_H_
