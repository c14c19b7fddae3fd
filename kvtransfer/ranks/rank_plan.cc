#include "kvtransfer/ranks/rank_plan.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "common/status.h"
#include "kernels/collective_ops.h"
#include "kvtransfer/transfer_plan.h"

namespace baton::kvtransfer {
namespace {

// Pages are copied in pieces of this many bytes, and so of this many slots.
constexpr int32_t kAlignment = 16;
// Far above any model's, and low enough that no product overflows.
constexpr int32_t kMostHeads = 1 << 10;
constexpr int32_t kMostSlots = 1 << 20;

// How one side holds a region.
struct Holding {
  Holding(const SplitCache& cache, const SplitRegion& region)
      : heads(std::max(region.heads / cache.ranks, 1)),
        copies(std::max(cache.ranks / region.heads, 1)),
        slots(cache.page_size / region.context_ranks) {}

  int32_t heads;   // On each rank.
  int32_t copies;  // The ranks that have any one head.
  int32_t slots;   // Of a page, on each rank.
};

bool IsSound(const SplitCache& cache, const SplitRegion& region) {
  if (region.heads < 1 || region.heads > kMostHeads ||
      region.context_ranks < 1 || region.context_ranks > cache.ranks ||
      region.offset < 0 || region.offset > cache.page_bytes ||
      region.offset % kAlignment != 0 ||
      (region.heads % cache.ranks != 0 && cache.ranks % region.heads != 0)) {
    return false;
  }
  const Holding holding(cache, region);
  if (holding.copies % region.context_ranks != 0 ||
      cache.page_size % (region.context_ranks * kAlignment) != 0) {
    return false;
  }
  int64_t room = cache.page_bytes - region.offset;
  for (const int64_t plane : region.planes) {
    room -= plane * holding.heads * holding.slots;
    if (plane < 1 || room < 0) return false;
  }
  return true;
}

absl::Status Check(const SplitCache& prefill, const SplitCache& decode) {
  for (const SplitCache* side : {&prefill, &decode}) {
    if (side->ranks < 1 || side->ranks > kernels::kMaxRanks ||
        side->page_size < 1 || side->page_size > kMostSlots ||
        side->page_size != decode.page_size ||
        side->regions.size() != decode.regions.size()) {
      return FailedPrecondition("the workers' ranks describe different caches");
    }
  }
  for (size_t i = 0; i < decode.regions.size(); ++i) {
    const SplitRegion& from = prefill.regions[i];
    const SplitRegion& to = decode.regions[i];
    if (std::tie(from.name, from.table, from.heads, from.planes) !=
            std::tie(to.name, to.table, to.heads, to.planes) ||
        from.context_ranks != 1 || !IsSound(prefill, from) ||
        !IsSound(decode, to)) {
      return FailedPrecondition(
          "region {} cannot be mapped from prefill's {} ranks to decode's {}",
          to.name, prefill.ranks, decode.ranks);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<RankPull>> PlanRankPulls(const SplitCache& prefill,
                                                    const SplitCache& decode) {
  BATON_RETURN_IF_ERROR(Check(prefill, decode));
  // By destination, source and table.
  std::map<std::tuple<int32_t, int32_t, int32_t>, std::vector<ByteRun>> pieces;
  const int64_t regions = std::ssize(decode.regions);
  for (int64_t index = 0; index < regions; ++index) {
    const SplitRegion& source = prefill.regions[index];
    const SplitRegion& region = decode.regions[index];
    const Holding from(prefill, source);
    const Holding to(decode, region);
    for (int32_t rank = 0; rank < decode.ranks; ++rank) {
      // Takers and their regions are laid end to end, and each holder serves an
      // equal stretch. So neighbouring regions mostly come in one run.
      const auto copy =
          static_cast<int32_t>((rank % to.copies * regions + index) *
                               from.copies / (to.copies * regions));
      const int32_t first_slot = rank % region.context_ranks * to.slots;
      for (int32_t own = 0; own < to.heads; ++own) {
        const int32_t head = rank / to.copies * to.heads + own;
        const int32_t holder = head / from.heads * from.copies + copy;
        std::vector<ByteRun>& list = pieces[{rank, holder, region.table}];
        int64_t before = 0;  // The bytes of a head and slot in earlier planes.
        for (const int64_t plane : region.planes) {
          list.push_back(
              {.source = source.offset + before * from.heads * from.slots +
                         plane * (head % from.heads * from.slots + first_slot),
               .destination = region.offset + before * to.heads * to.slots +
                              plane * own * to.slots,
               .bytes = plane * to.slots});
          before += plane;
        }
      }
    }
  }
  std::vector<RankPull> pulls;
  for (auto& [key, list] : pieces) {
    const auto [destination, source, table] = key;
    pulls.push_back({source, destination, table, Merged(std::move(list))});
  }
  return pulls;
}

std::vector<ByteRun> RunsWithin(std::span<const ByteRun> runs, Slice slice) {
  std::vector<ByteRun> within;
  for (const ByteRun& run : runs) {
    const int64_t begin = std::max(run.source, slice.offset);
    const int64_t end = std::min(run.source + run.bytes, slice.end());
    if (begin >= end) continue;
    within.push_back(
        {begin, run.destination + begin - run.source, end - begin});
  }
  return within;
}

}  // namespace baton::kvtransfer
