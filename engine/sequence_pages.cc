#include "engine/sequence_pages.h"

#include <algorithm>
#include <utility>

namespace baton {

bool SequencePages::Reserve(PagePool& pool, const CacheLayout& layout,
                            std::span<const PrefixKey> keys,
                            const Claim& claim) {
  pool_ = &pool;
  layout_ = &layout;
  int32_t spare = claim.spare;
  if (layout.window_tables > 0) {
    // Pinned first, or the fresh pages might evict them.
    window_.emplace(pool, layout.window_tables, keys, claim.cached_window);
    first_unshared_ = claim.cached_window.end;
    to_run_ = WindowPagesToRun(layout, claim.step);
    spare += window_->CostOf(AssuredEnd(claim.count));
  }
  if (!full_.Reserve(pool, keys.first(claim.cached), claim.count, spare)) {
    window_.reset();
    return false;
  }
  if (window_) {
    window_->Grow(AssuredEnd(claim.count));
    for (const PageRange range : claim.valued) window_->Value(range);
  }
  return true;
}

// The window is to be evicted first: an import can use the rest without it.
void SequencePages::Clear() {
  window_.reset();
  full_.Clear();
  described_ = window_described_ = 0;
}

int32_t SequencePages::AssuredEnd(int32_t count) const {
  return std::min(count, std::max(window_->first(), first_unshared_) + to_run_);
}

bool SequencePages::Holds(int32_t count) const {
  return full_.size() >= count && (!window_ || window_->end() >= count);
}

bool SequencePages::Grow(int32_t count) {
  if (!window_) return full_.Grow(count);
  if (std::max(count - full_.size(), 0) + window_->CostOf(count) >
      pool_->available()) {
    return false;
  }
  const bool grown = full_.Grow(count);
  window_->Grow(count);
  return grown;
}

void SequencePages::Shrink(int32_t count) {
  if (window_) window_->Shrink(count);
  full_.Shrink(count);
  described_ = std::min(described_, count);
  window_described_ = std::min(window_described_, count);
}

void SequencePages::Slide(int32_t length) {
  if (!window_) return;
  window_->Retire(layout_->FirstPageKept(length));
  // A prompt's pages are unshared until it is finished, so those just retired
  // pay for these.
  Grow(AssuredEnd(full_.size()));
}

void SequencePages::Publish(std::span<const PrefixKey> keys) {
  full_.Publish(keys);
  if (window_ && !is_private()) window_->Publish(keys);
}

int32_t SequencePages::size() const {
  return full_.size() + (window_ ? window_->size() : 0);
}

std::vector<int32_t> SequencePages::ids() const {
  std::vector<int32_t> all(full_.ids().begin(), full_.ids().end());
  if (window_) {
    const auto ids = window_->ids({window_->first(), window_->end()});
    all.insert(all.end(), ids.begin(), ids.end());
  }
  return all;
}

std::vector<int32_t> SequencePages::HandedOff(FirstPages first,
                                              PageRange range) const {
  std::vector<int32_t> pages;
  for (int32_t index = range.begin; index < range.end; ++index) {
    if (index >= first.full) pages.push_back(full_.ids()[index]);
    if (!window_ || index < first.window) continue;
    const auto ids = window_->ids({index, index + 1});
    pages.insert(pages.end(), ids.begin(), ids.end());
  }
  return pages;
}

std::vector<int32_t> SequencePages::TablesHandedOff(FirstPages first,
                                                    PageRange range) const {
  std::vector<int32_t> tables;
  for (int32_t index = range.begin; index < range.end; ++index) {
    for (int32_t table = 0; table < layout_->tables(); ++table) {
      if (index >= (table == 0 ? first.full : first.window))
        tables.push_back(table);
    }
  }
  return tables;
}

FirstPages SequencePages::first_lacking() const {
  return {full_.published(), window_ ? window_->published() : 0};
}

int32_t SequencePages::FilledAfter(int32_t pages) const {
  const FirstPages first = first_lacking();
  int32_t index = 0;
  for (; index < full_.size(); ++index) {
    if (index >= first.full) --pages;
    if (index >= first.window) pages -= layout_->window_tables;
    if (pages < 0) break;
  }
  return index;
}

bool SequencePages::ResumeAt(std::span<const PrefixKey> keys, int32_t length) {
  const FirstPages first = first_lacking();
  if (length < std::max(first.full, first.window) * layout_->page_size)
    return false;
  return !window_ || window_->GrowBack(keys, layout_->FirstPageRead(length));
}

void SequencePages::Describe(StepEntry& entry) {
  entry.first_new_page = std::exchange(described_, full_.size());
  const auto pages = full_.ids().subspan(entry.first_new_page);
  entry.new_pages.assign(pages.begin(), pages.end());
  if (!window_) return;
  entry.first_new_window_page = std::max(
      std::exchange(window_described_, window_->end()), window_->first());
  const auto ids = window_->ids({entry.first_new_window_page, window_->end()});
  entry.new_window_pages.assign(ids.begin(), ids.end());
}

}  // namespace baton
