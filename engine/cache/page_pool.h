// Rule 5: who holds which page. Every page is free, cached (holding a prefix
// that may be evicted) or pinned (held by at least one PageList).
//
// This is bookkeeping only; the memory is the device's. Not thread-safe, and
// that includes destroying a PageList.
#ifndef BATON_ENGINE_CACHE_PAGE_POOL_H_
#define BATON_ENGINE_CACHE_PAGE_POOL_H_

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/prefix_key.h"
#include "engine/cache/cache_journal.h"

namespace baton {

struct PageCounts {
  int32_t total = 0;
  int32_t free = 0;
  int32_t cached = 0;
  int32_t pinned = 0;
};

class PagePool;

// One sequence's pages, in order, pinned for as long as it holds them.
class PageList {
 public:
  PageList() = default;
  PageList(const PageList&) = delete;
  PageList& operator=(const PageList&) = delete;
  ~PageList() { Clear(); }

  std::span<const int32_t> ids() const { return ids_; }
  int32_t published() const { return static_cast<int32_t>(published_); }
  int32_t size() const { return static_cast<int32_t>(ids_.size()); }

  // Fills an empty list with `count` pages of `pool`, which outlives them: the
  // cached ones of `prefix`, all of which CountCached found, then fresh ones.
  // It takes nothing, and returns false, unless `spare` more would be left.
  bool Reserve(PagePool& pool, std::span<const PrefixKey> prefix, int32_t count,
               int32_t spare);

  // After Reserve, adds fresh pages until there are `count`; all or nothing.
  bool Grow(int32_t count);

  // Gives back the pages after the first `count`, which are not published.
  void Shrink(int32_t count);

  // Offers the first keys.size() pages, which are complete and will not be
  // written again, to later requests.
  void Publish(std::span<const PrefixKey> keys);

  // Until Clear, Publish does nothing.
  void KeepPrivate() { private_ = true; }
  bool is_private() const { return private_; }

  void Clear();

 private:
  PagePool* pool_ = nullptr;
  std::vector<int32_t> ids_;
  size_t published_ = 0;
  bool private_ = false;
};

class PagePool {
 public:
  explicit PagePool(int32_t pages);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  // How many leading `keys` are in the cache.
  int32_t CountCached(std::span<const PrefixKey> keys) const;

  // Empties the prefix cache, and returns how many pages it had. Those that are
  // pinned stay their holders'.
  int32_t Flush();

  PageCounts counts() const;

  // Without a cursor, or with one that is too old, all that the cache holds.
  CacheChanges ChangesSince(std::optional<int64_t> cursor) const;

 private:
  friend class PageList;

  struct Page {
    int32_t pins = 0;
    std::optional<PrefixKey> key;
    std::list<int32_t>::iterator place;  // In `evictable_`, if it is there.
  };

  int32_t available() const {
    return static_cast<int32_t>(free_.size() + evictable_.size());
  }
  // Pins a free page, or else the least recently used cached one.
  int32_t TakeFresh();
  void Pin(int32_t id);
  void Unpin(int32_t id);

  std::vector<Page> pages_;
  std::vector<int32_t> free_;
  std::list<int32_t> evictable_;  // Least recently used first.
  absl::flat_hash_map<PrefixKey, int32_t> index_;
  CacheJournal journal_;
  int32_t pinned_ = 0;
};

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_PAGE_POOL_H_
