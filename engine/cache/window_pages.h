// The pages of one sequence's sliding layers.
#ifndef BATON_ENGINE_CACHE_WINDOW_PAGES_H_
#define BATON_ENGINE_CACHE_WINDOW_PAGES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "common/prefix_key.h"
#include "engine/cache/page_pool.h"

namespace baton {

// Indices [begin, end) of a block table.
struct PageRange {
  int32_t begin = 0;
  int32_t end = 0;
};

// Pins a page of each window table for a range of indices, which moves forward.
// Pages that it leaves behind stay cached, but are evicted before all others
// unless someone has valued them.
//
// Wherever there are `keys`, they are the sequence's from its first page on.
class WindowPages {
 public:
  // The name that the page of `key` has in window table `table`, from 0.
  static PrefixKey KeyIn(int32_t table, PrefixKey key);
  // Whether the page that `key` names is cached in all of `tables` tables.
  static bool IsCached(const PagePool& pool, int32_t tables,
                       const PrefixKey& key);

  // Pins the range `cached`, which may be empty. `pool` outlives this.
  WindowPages(PagePool& pool, int32_t tables, std::span<const PrefixKey> keys,
              PageRange cached);
  WindowPages(const WindowPages&) = delete;
  WindowPages& operator=(const WindowPages&) = delete;
  ~WindowPages();

  int32_t first() const { return first_; }
  int32_t end() const { return first_ + size() / tables_; }
  // Those before it may be shared, and must not be written.
  int32_t published() const { return published_; }
  int32_t size() const { return static_cast<int32_t>(ids_.size()); }
  // For each index of `range`, a page of each table.
  std::span<const int32_t> ids(PageRange range) const;

  // The fresh pages that Grow would take.
  int32_t CostOf(int32_t new_end) const;
  // The pool has that many available.
  void Grow(int32_t new_end);
  // Takes in the cached pages from `new_first` on; all or nothing.
  bool GrowBack(std::span<const PrefixKey> keys, int32_t new_first);
  // Gives back those from `new_end` on, which are not published.
  void Shrink(int32_t new_end);
  // Unpins those before `new_first`, which are complete. Any that are not yet
  // published wait in the cache, where nobody can find them until they are.
  void Retire(int32_t new_first);

  // A later prompt is likely to go on from the end of `range`.
  void Value(PageRange range) { valued_.push_back(range); }
  // As PageList::Publish.
  void Publish(std::span<const PrefixKey> keys);

 private:
  struct Parked {
    PrefixKey alias;
    int32_t index;
    int32_t table;
  };

  std::vector<int32_t> PinCached(std::span<const PrefixKey> keys,
                                 PageRange range);

  PagePool& pool_;
  const int32_t tables_;
  int32_t first_;
  int32_t published_;
  std::vector<int32_t> ids_;
  std::vector<Parked> parked_;
  std::vector<PageRange> valued_;
};

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_WINDOW_PAGES_H_
