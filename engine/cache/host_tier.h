// Decides which prefix pages are copied between a pool and host memory.
//
// Eviction never waits for a copy. The pages that are next to go are saved
// ahead of time, and one that is evicted sooner is lost. A restore puts pages
// back in the pool's prefix cache, where admission finds them like any others.
//
// This is bookkeeping only; host_memory.h has the bytes. Both ends of a copy
// are pinned until it has finished. Not thread-safe, like the pool.
#ifndef BATON_ENGINE_CACHE_HOST_TIER_H_
#define BATON_ENGINE_CACHE_HOST_TIER_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "common/prefix_key.h"
#include "engine/cache/page_copy.h"
#include "engine/cache/page_pool.h"

namespace baton {

struct HostTierStats {
  PageCounts pages;
  int64_t saved = 0;
  int64_t restored = 0;
  int64_t missed = 0;  // Evicted from the pool before they were saved.
  double restore_seconds = 0;
};

class HostTier {
 public:
  // Names whoever waits for a restore.
  using Owner = const void*;

  struct Wanted {
    // Each is in the pool or here. The first table's come first, in order.
    std::vector<PrefixKey> keys;
    size_t first_window_key = 0;
    int32_t total = 0;  // The pages that the owner will need, those included.
    int32_t spare = 0;  // That must be left besides.
  };
  enum class Start : uint8_t { kBegun, kNoRoom, kBeingRestored };

  // `pool` outlives it. With no pages it does nothing.
  HostTier(PagePool& pool, int32_t pages);
  HostTier(const HostTier&) = delete;
  HostTier& operator=(const HostTier&) = delete;
  ~HostTier();

  bool enabled() const { return !host_.pages_.empty(); }
  // Whether the page is here or in the pool, and how many leading `keys` are.
  bool Reaches(const PrefixKey& key) const;
  int32_t CountReached(std::span<const PrefixKey> keys) const;

  // Pins all of `wanted.keys` in the pool until those that it lacks have come.
  Start Restore(Owner owner, const Wanted& wanted);
  bool IsRestoring(Owner owner) const;
  void Cancel(Owner owner);
  // The restores that someone waits for, and the pages that their owners will
  // need on top of those pinned.
  int32_t restores() const;
  int32_t pages_promised() const;
  // Whether it pins pages of the pool, all of which copies will release.
  bool holds_pages() const { return !batch_.empty() || !restores_.empty(); }

  // One copy at a time: each BeginCopy needs has_work, and is followed by a
  // FinishCopy. Restores come first. The copy may be of no pages.
  bool has_work() const;
  PageCopy BeginCopy(int32_t most_pages);
  void FinishCopy(double seconds);

  // Forgets every page, and what the copy under way would add. Call it before
  // the pool's Flush. Returns how many pages were only here.
  int32_t Flush();

  HostTierStats stats() const;
  const PagePool& index() const { return host_; }

 private:
  struct Pair {
    int32_t pool_page = 0;
    int32_t host_page = 0;
  };
  struct Job {
    Owner owner = nullptr;  // Null once cancelled.
    int32_t promised = 0;
    std::vector<int32_t> pool_pages;  // Of all its keys.
    std::vector<Pair> lacking;
    size_t done = 0;
  };

  bool ShouldSave() const;
  void BeginSave(int32_t most_pages);
  void FinishSave();
  void FinishRestore(double seconds);
  std::list<Job>::iterator Release(std::list<Job>::iterator job);
  // Releases the cancelled ones, but for one whose pages are being copied.
  void Sweep();

  PagePool& pool_;
  PagePool host_;
  std::list<Job> restores_;  // Oldest first; only that one is being copied.
  bool copying_ = false;
  bool restoring_ = false;  // The copy under way is no save.
  std::vector<Pair> batch_;
  HostTierStats stats_;
};

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_HOST_TIER_H_
