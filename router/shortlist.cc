#include "router/shortlist.h"

#include <algorithm>

namespace baton::router {
namespace {

constexpr size_t kFew = 16;
constexpr size_t kLeastBusy = 4;
constexpr size_t kHoldersOfAPage = 3;

}  // namespace

void Shortlist::Update(int index, const Candidate& worker) {
  std::optional<double>& delay = delays_[index];
  if (delay) by_delay_.erase({*delay, index});
  delay.reset();
  if (worker.usable) by_delay_.emplace(delay.emplace(Delay(worker)), index);
}

// The best holder may be busy, so those of half as much are tried too.
void Shortlist::AddHolders(const PrefixIndex& index, const PromptPages& prompt,
                           std::vector<int>& chosen) {
  const size_t deepest = index.Depth(prompt.ids);
  for (const size_t depth : {deepest, deepest / 2}) {
    if (depth == 0) break;
    const std::span<const int> holders = index.Holders(prompt.ids[depth - 1]);
    for (size_t i = 0; i < std::min(holders.size(), kHoldersOfAPage); ++i) {
      chosen.push_back(holders[turn_++ % holders.size()]);
    }
  }
}

void Shortlist::Append(const PromptPages& prompt, bool all,
                       std::vector<Option>& options) {
  all = all || by_delay_.size() <= kFew;
  std::vector<int> chosen;
  for (const auto& [delay, index] : by_delay_) {
    if (!all && chosen.size() == kLeastBusy) break;
    chosen.push_back(index);
  }
  if (!all) {
    AddHolders(held_, prompt, chosen);
    AddHolders(coming_, prompt, chosen);
  }
  std::ranges::sort(chosen);
  chosen.erase(std::unique(chosen.begin(), chosen.end()), chosen.end());
  for (const int index : chosen) {
    const size_t coming = coming_.Depth(index, prompt.ids);
    const size_t ready = std::max(held_.DepthInPool(index, prompt.ids), coming);
    const size_t pages = std::max(held_.Depth(index, prompt.ids), ready);
    options.push_back({index, static_cast<int64_t>(pages) * prompt.page_size,
                       static_cast<int64_t>(pages - ready) * prompt.page_size});
  }
}

}  // namespace baton::router
