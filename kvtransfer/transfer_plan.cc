#include "kvtransfer/transfer_plan.h"

#include <algorithm>
#include <utility>

namespace baton::kvtransfer {

std::vector<ByteRun> Merged(std::vector<ByteRun> runs) {
  // Eviction hands pages out in descending order, on both sides alike.
  std::ranges::sort(runs, {}, &ByteRun::source);
  std::vector<ByteRun> merged;
  for (const ByteRun& next : runs) {
    if (!merged.empty() &&
        merged.back().source + merged.back().bytes == next.source &&
        merged.back().destination + merged.back().bytes == next.destination) {
      merged.back().bytes += next.bytes;
    } else {
      merged.push_back(next);
    }
  }
  return merged;
}

std::vector<ByteRun> PlanRuns(const Move& move, int64_t source_page_bytes,
                              int64_t destination_page_bytes) {
  std::vector<ByteRun> runs;
  runs.reserve(move.sources.size() * move.runs.size());
  for (size_t i = 0; i < move.sources.size(); ++i) {
    for (const ByteRun& run : move.runs) {
      runs.push_back(
          {move.sources[i] * source_page_bytes + run.source,
           move.destinations[i] * destination_page_bytes + run.destination,
           run.bytes});
    }
  }
  return Merged(std::move(runs));
}

std::vector<Move> PlanPieces(const Move& move, int64_t most_bytes) {
  const auto most = static_cast<size_t>(most_bytes / BytesOf(move.runs));
  std::vector<Move> pieces;
  for (size_t first = 0; first < move.sources.size(); first += most) {
    const size_t count = std::min(most, move.sources.size() - first);
    pieces.push_back({move.sources.subspan(first, count),
                      move.destinations.subspan(first, count), move.runs});
  }
  return pieces;
}

}  // namespace baton::kvtransfer
