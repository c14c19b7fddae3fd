#include "engine/parallel/joint_cache.h"

#include <utility>

namespace baton {

// Beyond that many changes, the whole index is the shorter message.
JointCache::JointCache(int32_t ranks, int32_t pages)
    : copies_(ranks), journal_(size_t{1} * ranks * pages) {}

void JointCache::CatchUp(int32_t rank, const PagePool& pool) {
  Copy& copy = copies_[rank];
  CacheChanges changes = pool.ChangesSince(copy.cursor);
  copy.cursor = changes.cursor;
  if (changes.reset)
    changes.removed.assign(copy.pages.begin(), copy.pages.end());
  for (const PrefixId page : changes.removed) {
    if (copy.pages.erase(page) == 0 || --holders_[page] > 0) continue;
    holders_.erase(page);
    journal_.Note(page, /*added=*/false);
  }
  for (const PrefixId page : changes.added) {
    if (copy.pages.insert(page).second && ++holders_[page] == 1)
      journal_.Note(page, /*added=*/true);
  }
}

CacheChanges JointCache::ChangesSince(std::optional<int64_t> cursor) const {
  if (cursor) {
    std::optional<CacheChanges> changes = journal_.Since(*cursor);
    if (changes) return *std::move(changes);
  }
  CacheChanges all{.reset = true, .cursor = journal_.cursor()};
  for (const auto& [page, holders] : holders_) all.added.push_back(page);
  return all;
}

}  // namespace baton
