#include "engine/cache/window_pages.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "common/status.h"

namespace baton {

// A digest with a few bits flipped is as hard to collide with as any other.
PrefixKey WindowPages::KeyIn(int32_t table, PrefixKey key) {
  uint32_t word;
  std::memcpy(&word, key.data(), sizeof(word));
  word ^= table + 1;
  std::memcpy(key.data(), &word, sizeof(word));
  return key;
}

bool WindowPages::IsCached(const PagePool& pool, int32_t tables,
                           const PrefixKey& key) {
  for (int32_t table = 0; table < tables; ++table) {
    if (!pool.index_.contains(KeyIn(table, key))) return false;
  }
  return true;
}

WindowPages::WindowPages(PagePool& pool, int32_t tables,
                         std::span<const PrefixKey> keys, PageRange cached)
    : pool_(pool),
      tables_(tables),
      first_(cached.begin),
      published_(cached.end),
      ids_(PinCached(keys, cached)) {}

// What it holds to the last is where the next turn of a conversation, or the
// same request after preemption, goes on from.
WindowPages::~WindowPages() {
  for (const Parked& parked : parked_) {
    if (const auto id = pool_.Reclaim(parked.alias)) pool_.Unpin(*id);
  }
  for (const int32_t id : ids_ | std::views::reverse) {
    pool_.pages_[id].valued = true;
    pool_.Unpin(id);
  }
}

std::span<const int32_t> WindowPages::ids(PageRange range) const {
  BATON_CHECK(range.begin >= first_ && range.end <= end());
  const auto tables = static_cast<size_t>(tables_);
  return std::span(ids_).subspan((range.begin - first_) * tables,
                                 (range.end - range.begin) * tables);
}

int32_t WindowPages::CostOf(int32_t new_end) const {
  return std::max(new_end - end(), 0) * tables_;
}

void WindowPages::Grow(int32_t new_end) {
  for (int32_t left = CostOf(new_end); left > 0; --left) {
    ids_.push_back(pool_.TakeFresh(/*slides=*/true));
  }
}

bool WindowPages::GrowBack(std::span<const PrefixKey> keys, int32_t new_first) {
  if (new_first >= first_) return true;
  for (int32_t index = new_first; index < first_; ++index) {
    if (!IsCached(pool_, tables_, keys[index])) return false;
  }
  const std::vector<int32_t> earlier = PinCached(keys, {new_first, first_});
  ids_.insert(ids_.begin(), earlier.begin(), earlier.end());
  first_ = new_first;
  return true;
}

void WindowPages::Shrink(int32_t new_end) {
  BATON_CHECK(new_end >= published_);
  for (; size() > (new_end - first_) * tables_; ids_.pop_back())
    pool_.Unpin(ids_.back());
}

void WindowPages::Retire(int32_t new_first) {
  BATON_CHECK(new_first <= end());
  auto id = ids_.begin();
  for (; first_ < new_first; ++first_) {
    const bool valued = std::ranges::any_of(valued_, [&](PageRange range) {
      return first_ >= range.begin && first_ < range.end;
    });
    for (int32_t table = 0; table < tables_; ++table, ++id) {
      pool_.pages_[*id].valued |= valued;
      if (first_ >= published_) {
        parked_.push_back({pool_.NewAlias(), first_, table});
        pool_.Offer(*id, parked_.back().alias);
      }
      pool_.Unpin(*id);
    }
  }
  ids_.erase(ids_.begin(), id);
}

void WindowPages::Publish(std::span<const PrefixKey> keys) {
  for (const Parked& parked : parked_) {
    if (const auto id = pool_.Reclaim(parked.alias)) {
      pool_.Offer(*id, KeyIn(parked.table, keys[parked.index]));
      pool_.Unpin(*id);
    }
  }
  parked_.clear();
  published_ = std::max(published_, first_);
  for (; published_ < std::ssize(keys); ++published_) {
    int32_t table = 0;
    for (const int32_t id : ids({published_, published_ + 1}))
      pool_.Offer(id, KeyIn(table++, keys[published_]));
  }
}

// A window that one prompt goes on from is likely to serve another.
std::vector<int32_t> WindowPages::PinCached(std::span<const PrefixKey> keys,
                                            PageRange range) {
  std::vector<int32_t> pinned;
  for (int32_t index = range.begin; index < range.end; ++index) {
    for (int32_t table = 0; table < tables_; ++table) {
      pinned.push_back(pool_.index_.at(KeyIn(table, keys[index])));
      pool_.Pin(pinned.back());
      pool_.pages_[pinned.back()].valued = true;
    }
  }
  return pinned;
}

}  // namespace baton
