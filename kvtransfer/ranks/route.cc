#include "kvtransfer/ranks/route.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/status.h"
#include "kernels/collective_ops.h"

namespace baton::kvtransfer {
namespace {

int32_t OwnersOf(const v1::Split& split) {
  return split.data_parallel() ? split.ranks() : 1;
}

SplitCache CacheOf(const v1::Split& split) {
  SplitCache cache{.ranks = split.ranks() / OwnersOf(split),
                   .page_size = split.page_size(),
                   .page_bytes = split.page_bytes()};
  for (const v1::Split::Region& region : split.regions()) {
    cache.regions.push_back(
        {.name = region.name(),
         .table = region.table(),
         .offset = region.offset(),
         .heads = region.heads(),
         .planes = {region.planes().begin(), region.planes().end()},
         .context_ranks = region.context_ranks()});
  }
  return cache;
}

}  // namespace

std::vector<int32_t> Share::Pick(std::span<const int32_t> all) const {
  std::vector<int32_t> picked;
  picked.reserve(places.size());
  for (const int32_t place : places) picked.push_back(all[place]);
  return picked;
}

absl::StatusOr<Route> Route::Between(const v1::Split& prefill,
                                     const v1::Split& decode) {
  // Far above any real page, and low enough that no pool's size overflows.
  constexpr int64_t kMostPageBytes = int64_t{1} << 31;
  for (const v1::Split* side : {&prefill, &decode}) {
    if (side->ranks() < 1 || side->ranks() > kernels::kMaxRanks ||
        side->page_bytes() < 1 || side->page_bytes() > kMostPageBytes ||
        side->page_bytes() % 16 != 0) {
      return FailedPrecondition(
          "a worker claims {} ranks and pages of {} bytes", side->ranks(),
          side->page_bytes());
    }
  }
  Route route;
  route.prefill_owners_ = OwnersOf(prefill);
  route.decode_owners_ = OwnersOf(decode);
  const SplitCache from = CacheOf(prefill);
  const SplitCache to = CacheOf(decode);
  if (from == to) {
    // Whole pages move, whatever their table.
    for (int32_t rank = 0; rank < to.ranks; ++rank) {
      route.pulls_.push_back({rank, rank, 0, {{0, 0, to.page_bytes}}});
    }
    return route;
  }
  BATON_ASSIGN_OR_RETURN(route.pulls_, PlanRankPulls(from, to));
  for (const RankPull& pull : route.pulls_) {
    route.tables_ = std::max(route.tables_, pull.table + 1);
  }
  return route;
}

std::vector<int32_t> Route::SourcesOf(int32_t rank) const {
  std::set<int32_t> sources;
  for (const RankPull& pull : pulls_) {
    if (decode_owners_ == 1 && pull.destination != rank) continue;
    for (int32_t owner = 0; owner < prefill_owners_; ++owner) {
      sources.insert(owner + pull.source);
    }
  }
  return {sources.begin(), sources.end()};
}

absl::StatusOr<std::vector<Share>> Route::SharesOf(
    const v1::PrefillNotice& notice, int32_t owner) const {
  BATON_CHECK(owner >= 0 && owner < decode_owners_);
  if (notice.rank() < 0 || notice.rank() >= prefill_owners_) {
    return InvalidArgument("prefill announced pages of a rank {}",
                           notice.rank());
  }
  const auto known = [&](int32_t table) {
    return table >= 0 && table < tables_;
  };
  if (needs_tables() && (notice.tables_size() != notice.pages_size() ||
                         !std::ranges::all_of(notice.tables(), known))) {
    return InvalidArgument("prefill announced pages of no known block table");
  }
  std::vector<Share> shares;
  for (const RankPull& pull : pulls_) {
    Share share{
        .source = notice.rank() + pull.source,
        .destination = owner + pull.destination,
        .runs = RunsWithin(pull.runs, {notice.offset(), notice.bytes()})};
    for (int32_t place = 0; place < notice.pages_size(); ++place) {
      if (!needs_tables() || notice.tables(place) == pull.table)
        share.places.push_back(place);
    }
    if (!share.runs.empty() && !share.places.empty())
      shares.push_back(std::move(share));
  }
  return shares;
}

}  // namespace baton::kvtransfer
