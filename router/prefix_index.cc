#include "router/prefix_index.h"

#include <algorithm>

namespace baton::router {
namespace {

template <typename Map, typename Counts>
size_t DepthIn(const Map& map, std::span<const PrefixId> prompt,
               const Counts& counts) {
  size_t low = 0;
  for (size_t high = map.empty() ? 0 : prompt.size(); low < high;) {
    const size_t middle = (low + high) / 2;
    if (const auto found = map.find(prompt[middle]);
        found != map.end() && counts(found->second)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

constexpr auto kAny = [](const auto&) { return true; };

}  // namespace

void PrefixIndex::Add(int worker, std::span<const PrefixId> pages, Tier tier) {
  for (const PrefixId page : pages) {
    Holding& holding = held_[worker][page];
    const bool listed = !holding.empty();
    ++holding.count(tier);
    if (listed) continue;
    auto& holders = holders_[page];
    holding.place = static_cast<int>(holders.size());
    holders.push_back(worker);
  }
}

void PrefixIndex::Remove(int worker, std::span<const PrefixId> pages,
                         Tier tier) {
  auto& held = held_[worker];
  for (const PrefixId page : pages) {
    const auto found = held.find(page);
    if (found == held.end() || found->second.count(tier) == 0) continue;
    --found->second.count(tier);
    if (!found->second.empty()) continue;
    Unlist(page, found->second.place);
    held.erase(found);
  }
}

void PrefixIndex::Clear(int worker) {
  for (const auto& [page, holding] : held_[worker]) Unlist(page, holding.place);
  held_[worker].clear();
}

void PrefixIndex::Unlist(PrefixId page, int place) {
  const auto found = holders_.find(page);
  auto& holders = found->second;
  const int last = holders[place] = holders.back();
  held_[last].find(page)->second.place = place;
  holders.pop_back();
  if (holders.empty()) holders_.erase(found);
}

size_t PrefixIndex::Depth(int worker, std::span<const PrefixId> prompt) const {
  return DepthIn(held_[worker], prompt, kAny);
}

size_t PrefixIndex::Depth(std::span<const PrefixId> prompt) const {
  return DepthIn(holders_, prompt, kAny);
}

size_t PrefixIndex::DepthInPool(int worker,
                                std::span<const PrefixId> prompt) const {
  return DepthIn(held_[worker], prompt,
                 [](const Holding& holding) { return holding.in_pool > 0; });
}

std::span<const int> PrefixIndex::Holders(PrefixId page) const {
  const auto found = holders_.find(page);
  if (found == holders_.end()) return {};
  return {found->second.data(), found->second.size()};
}

}  // namespace baton::router
