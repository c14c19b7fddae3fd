// Turns a move into few, large operations: each costs about 8 microseconds
// whatever its size.
#ifndef BATON_KVTRANSFER_TRANSFER_PLAN_H_
#define BATON_KVTRANSFER_TRANSFER_PLAN_H_

#include <cstdint>
#include <vector>

#include "kvtransfer/pool.h"

namespace baton::kvtransfer {

// In order of source, with those that are neighbours on both sides merged.
std::vector<ByteRun> Merged(std::vector<ByteRun> runs);

// For reading in place: runs that count from the start of either pool.
std::vector<ByteRun> PlanRuns(const Move& move, int64_t source_page_bytes,
                              int64_t destination_page_bytes);

// For gathering first: parts of `move`, in order, of at most `most_bytes`,
// which is at least what it takes of one page.
std::vector<Move> PlanPieces(const Move& move, int64_t most_bytes);

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_TRANSFER_PLAN_H_
