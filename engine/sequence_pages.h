// All the pages that one sequence holds, in every block table.
#ifndef BATON_ENGINE_SEQUENCE_PAGES_H_
#define BATON_ENGINE_SEQUENCE_PAGES_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/prefix_key.h"
#include "engine/cache/bound.h"
#include "engine/cache/layout.h"
#include "engine/cache/page_pool.h"
#include "engine/cache/window_pages.h"
#include "engine/step.h"

namespace baton {

// Where a hand-off begins, in the first block table and in the window tables.
struct FirstPages {
  int32_t full = 0;
  int32_t window = 0;
};

// Counts are indices of a block table, unless they are said to be of all
// tables. Wherever there are `keys`, they are the sequence's from its first
// page on. Not thread-safe, like the pool.
//
// The first table holds a whole prompt from the start. The window tables hold
// as many unshared pages as the prompt's next step can need, and take a new one
// for each that they retire. So a prompt that has been admitted can be finished
// whatever else runs.
class SequencePages {
 public:
  struct Claim {
    int32_t count = 0;  // For the whole prompt.
    // What is to come from the cache, which has it.
    int32_t cached = 0;
    PageRange cached_window;
    // Windows that a later prompt is likely to go on from.
    std::vector<PageRange> valued;
    StepReach step;
    int32_t spare = 0;  // Pages of all tables that must be left.
  };

  // All or nothing. `pool` and `layout` outlive what is held.
  bool Reserve(PagePool& pool, const CacheLayout& layout,
               std::span<const PrefixKey> keys, const Claim& claim);
  void Clear();

  // These need a reservation.
  bool Holds(int32_t count) const;
  // Adds fresh pages until it holds `count`; all or nothing.
  bool Grow(int32_t count);
  // Gives back those after the first `count`, which are not published.
  void Shrink(int32_t count);
  // No step, in flight or to come, starts before `length`.
  void Slide(int32_t length);

  // As PageList's.
  void Publish(std::span<const PrefixKey> keys);
  void KeepPrivate() { full_.KeepPrivate(); }
  bool is_private() const { return full_.is_private(); }
  int32_t published() const { return full_.published(); }

  // Of all tables.
  int32_t size() const;
  std::vector<int32_t> ids() const;

  // What a hand-off that begins at `first` moves of `range`, in its order.
  std::vector<int32_t> HandedOff(FirstPages first, PageRange range) const;
  // The block table of each of those.
  std::vector<int32_t> TablesHandedOff(FirstPages first, PageRange range) const;
  // Before anything is written: the first that did not come from the cache.
  FirstPages first_lacking() const;
  // How far every table is filled once `pages` of the lacking ones have come.
  int32_t FilledAfter(int32_t pages) const;
  // Whether steps can go on from `length`, which is within what is filled. They
  // must write no shared page, and the window before them must be held or
  // cached.
  bool ResumeAt(std::span<const PrefixKey> keys, int32_t length);

  // Whether Describe has been called since Reserve.
  bool on_device() const { return described_ > 0; }
  // Gives `entry` the pages that the device's block tables lack.
  void Describe(StepEntry& entry);

 private:
  // Where the window tables end when they are assured of the next step.
  int32_t AssuredEnd(int32_t count) const;

  PagePool* pool_ = nullptr;
  const CacheLayout* layout_ = nullptr;
  PageList full_;
  std::optional<WindowPages> window_;  // If the layout has one.
  int32_t first_unshared_ = 0;         // Of the window tables.
  int32_t to_run_ = 0;
  int32_t described_ = 0;
  int32_t window_described_ = 0;
};

}  // namespace baton

#endif  // BATON_ENGINE_SEQUENCE_PAGES_H_
