// The index of several ranks' prefix caches, as routers see it: one.
#ifndef BATON_ENGINE_PARALLEL_JOINT_CACHE_H_
#define BATON_ENGINE_PARALLEL_JOINT_CACHE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "engine/cache/cache_journal.h"
#include "engine/cache/page_pool.h"

namespace baton {

// Not thread-safe.
class JointCache {
 public:
  // Each rank's pool has `pages`.
  JointCache(int32_t ranks, int32_t pages);

  void CatchUp(int32_t rank, const PagePool& pool);
  // As PagePool::ChangesSince.
  CacheChanges ChangesSince(std::optional<int64_t> cursor) const;

 private:
  struct Copy {
    absl::flat_hash_set<PrefixId> pages;
    std::optional<int64_t> cursor;
  };

  std::vector<Copy> copies_;  // By rank.
  absl::flat_hash_map<PrefixId, int32_t> holders_;
  CacheJournal journal_;
};

}  // namespace baton

#endif  // BATON_ENGINE_PARALLEL_JOINT_CACHE_H_
