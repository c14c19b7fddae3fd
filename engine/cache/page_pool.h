// Rule 5: who holds which page. Every page is free, cached (holding a prefix
// that may be evicted) or pinned (held by at least one sequence).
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

// The pages of one sequence's first block table, in order, pinned for as long
// as it holds them.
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
  // Free or cached.
  int32_t available() const {
    return static_cast<int32_t>(pages_.size()) - pinned_;
  }

  // Without a cursor, or with one that is too old, all that the cache holds.
  // The pages of window tables are left out: no router knows their keys.
  CacheChanges ChangesSince(std::optional<int64_t> cursor) const;

 private:
  friend class HostTier;
  friend class PageList;
  friend class WindowPages;

  struct Page {
    int32_t pins = 0;
    bool slides = false;  // It is a window table's.
    bool valued = false;  // Changes only while it is pinned.
    bool saved = false;   // A host tier has seen to it since its last use.
    std::optional<PrefixKey> key;
    std::list<int32_t>::iterator place;  // In its queue, if it is cached.
  };

  std::list<int32_t>& QueueOf(const Page& page) {
    if (page.saved) return saved_;
    return page.valued ? valued_ : retired_;
  }
  // Whether there is a host tier that should have this cached page, and has
  // not.
  bool LacksBacking(const Page& page) const;
  // Pins a free page, or else evicts one.
  int32_t TakeFresh(bool slides);
  void Pin(int32_t id);
  void Unpin(int32_t id);
  // Enters a pinned page in the index. It replaces a copy that is only cached,
  // but stays private if another sequence has pinned one.
  void Offer(int32_t id, const PrefixKey& key);
  // Pins the page that `key` names, if any, and takes it out of the index.
  std::optional<int32_t> Reclaim(const PrefixKey& key);
  // A key that names no prefix.
  PrefixKey NewAlias();

  std::vector<Page> pages_;
  std::vector<int32_t> free_;
  // The cached pages, least recently used first. They are evicted in the order
  // of these queues; the saved ones were the oldest of the valued.
  std::list<int32_t> retired_;
  std::list<int32_t> saved_;
  std::list<int32_t> valued_;
  absl::flat_hash_map<PrefixKey, int32_t> index_;
  CacheJournal journal_;
  int32_t pinned_ = 0;
  uint64_t aliases_ = 0;
  const PagePool* backing_ = nullptr;  // The host tier's pages.
  int64_t evicted_unsaved_ = 0;
};

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_PAGE_POOL_H_
