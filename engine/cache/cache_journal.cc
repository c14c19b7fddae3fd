#include "engine/cache/cache_journal.h"

#include "absl/container/flat_hash_map.h"

namespace baton {

void CacheJournal::Note(PrefixId page, bool added) {
  if (entries_.size() == capacity_) entries_.pop_front();
  entries_.push_back({page, added});
  ++end_;
}

std::optional<CacheChanges> CacheJournal::Since(int64_t cursor) const {
  const int64_t count = end_ - cursor;
  if (count > std::ssize(entries_)) return std::nullopt;
  absl::flat_hash_map<PrefixId, int> net;
  for (auto entry = entries_.end() - count; entry != entries_.end(); ++entry) {
    net[entry->page] += entry->added ? 1 : -1;
  }
  CacheChanges changes{.cursor = end_};
  for (const auto& [page, change] : net) {
    if (change != 0)
      (change > 0 ? changes.added : changes.removed).push_back(page);
  }
  return changes;
}

}  // namespace baton
