#include "kvtransfer/transfer_plan.h"

#include <algorithm>

namespace baton::kvtransfer {

std::vector<ByteRun> PlanRuns(const Move& move, int64_t page_bytes) {
  std::vector<ByteRun> slices(move.sources.size());
  for (size_t i = 0; i < slices.size(); ++i) {
    slices[i] = {move.sources[i] * page_bytes + move.slice.offset,
                 move.destinations[i] * page_bytes + move.slice.offset,
                 move.slice.bytes};
  }
  // Eviction hands pages out in descending order, on both sides alike.
  std::ranges::sort(slices, {}, &ByteRun::source);

  std::vector<ByteRun> runs;
  for (const ByteRun& next : slices) {
    if (!runs.empty() &&
        runs.back().source + runs.back().bytes == next.source &&
        runs.back().destination + runs.back().bytes == next.destination) {
      runs.back().bytes += next.bytes;
    } else {
      runs.push_back(next);
    }
  }
  return runs;
}

std::vector<Move> PlanPieces(const Move& move, int64_t most_bytes) {
  const auto most = static_cast<size_t>(most_bytes / move.slice.bytes);
  std::vector<Move> pieces;
  for (size_t first = 0; first < move.sources.size(); first += most) {
    const size_t count = std::min(most, move.sources.size() - first);
    pieces.push_back({move.sources.subspan(first, count),
                      move.destinations.subspan(first, count), move.slice});
  }
  return pieces;
}

}  // namespace baton::kvtransfer
