#include "engine/cache/page_pool.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "common/status.h"

namespace baton {

bool PageList::Reserve(PagePool& pool, std::span<const PrefixKey> prefix,
                       int32_t count, int32_t spare) {
  BATON_CHECK(ids_.empty() && prefix.size() <= static_cast<size_t>(count));
  pool_ = &pool;
  // Only a page that someone else has pinned comes for nothing.
  int32_t cost = count;
  for (const PrefixKey& key : prefix) {
    if (pool_->pages_[pool_->index_.at(key)].pins > 0) --cost;
  }
  if (cost + spare > pool_->available()) return false;

  for (const PrefixKey& key : prefix) {
    ids_.push_back(pool_->index_.at(key));
    pool_->Pin(ids_.back());
  }
  published_ = prefix.size();
  BATON_CHECK(Grow(count));
  return true;
}

bool PageList::Grow(int32_t count) {
  if (count - size() > pool_->available()) return false;
  while (size() < count) ids_.push_back(pool_->TakeFresh(/*slides=*/false));
  return true;
}

void PageList::Publish(std::span<const PrefixKey> keys) {
  BATON_CHECK(keys.size() <= ids_.size());
  if (private_) return;
  for (; published_ < keys.size(); ++published_) {
    pool_->Offer(ids_[published_], keys[published_]);
  }
}

void PageList::Shrink(int32_t count) {
  BATON_CHECK(count >= published());
  // Last page first: a prefix is then evicted from its end, and free pages are
  // taken again in ascending runs, which transfer in one operation.
  for (; size() > count; ids_.pop_back()) pool_->Unpin(ids_.back());
}

void PageList::Clear() {
  published_ = 0;
  private_ = false;
  Shrink(0);
}

// Changes that outnumber the pages are no shorter than a fresh start.
PagePool::PagePool(int32_t pages)
    : pages_(pages), free_(pages), journal_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

int32_t PagePool::CountCached(std::span<const PrefixKey> keys) const {
  size_t count = 0;
  while (count < keys.size() && index_.contains(keys[count])) ++count;
  return static_cast<int32_t>(count);
}

int32_t PagePool::Flush() {
  for (const auto& [key, id] : index_) {
    if (!pages_[id].slides) journal_.Note(IdOf(key), /*added=*/false);
    pages_[id].key.reset();
  }
  for (std::list<int32_t>* queue : {&retired_, &saved_, &valued_}) {
    free_.insert(free_.end(), queue->begin(), queue->end());
    queue->clear();
  }
  return static_cast<int32_t>(std::exchange(index_, {}).size());
}

PageCounts PagePool::counts() const {
  const PageCounts counts{.total = static_cast<int32_t>(pages_.size()),
                          .free = static_cast<int32_t>(free_.size()),
                          .cached = static_cast<int32_t>(
                              retired_.size() + saved_.size() + valued_.size()),
                          .pinned = pinned_};
  BATON_CHECK(counts.free + counts.cached + counts.pinned == counts.total);
  return counts;
}

CacheChanges PagePool::ChangesSince(std::optional<int64_t> cursor) const {
  if (auto changes = cursor ? journal_.Since(*cursor) : std::nullopt)
    return *std::move(changes);
  CacheChanges all{.reset = true, .cursor = journal_.cursor()};
  all.added.reserve(index_.size());
  for (const auto& [key, id] : index_) {
    if (!pages_[id].slides) all.added.push_back(IdOf(key));
  }
  return all;
}

int32_t PagePool::TakeFresh(bool slides) {
  int32_t id;
  if (free_.empty()) {
    const auto& older = retired_.empty() ? saved_ : retired_;
    id = (older.empty() ? valued_ : older).front();
    if (LacksBacking(pages_[id])) ++evicted_unsaved_;
    Reclaim(PrefixKey(*pages_[id].key));
  } else {
    id = free_.back();
    free_.pop_back();
    ++pinned_;
  }
  pages_[id] = {.pins = 1, .slides = slides, .valued = !slides};
  return id;
}

void PagePool::Pin(int32_t id) {
  Page& page = pages_[id];
  if (page.pins++ == 0) {
    QueueOf(page).erase(page.place);
    ++pinned_;
  }
  page.saved = false;
}

void PagePool::Unpin(int32_t id) {
  Page& page = pages_[id];
  BATON_CHECK(page.pins > 0);
  if (--page.pins > 0) return;
  --pinned_;
  if (page.key) {
    page.place = QueueOf(page).insert(QueueOf(page).end(), id);
  } else {
    free_.push_back(id);
  }
}

void PagePool::Offer(int32_t id, const PrefixKey& key) {
  Page& page = pages_[id];
  const auto [entry, added] = index_.emplace(key, id);
  if (added) {
    if (!page.slides) journal_.Note(IdOf(key), /*added=*/true);
  } else {
    const int32_t other = entry->second;
    Page& copy = pages_[other];
    if (copy.pins > 0) {
      copy.valued |= page.valued;
      return;
    }
    // The prefix is in use, and this way counts as used.
    page.valued |= copy.valued;
    Pin(other);
    copy.key.reset();
    Unpin(other);
    entry->second = id;
  }
  page.key = key;
}

std::optional<int32_t> PagePool::Reclaim(const PrefixKey& key) {
  const auto entry = index_.find(key);
  if (entry == index_.end()) return std::nullopt;
  const int32_t id = entry->second;
  index_.erase(entry);
  if (!pages_[id].slides) journal_.Note(IdOf(key), /*added=*/false);
  Pin(id);
  pages_[id].key.reset();
  return id;
}

// Nobody can find a prefix whose digest is nearly all zeros.
PrefixKey PagePool::NewAlias() {
  PrefixKey alias = {};
  ++aliases_;
  std::memcpy(alias.data(), &aliases_, sizeof(aliases_));
  return alias;
}

bool PagePool::LacksBacking(const Page& page) const {
  if (backing_ == nullptr || !page.valued || !page.key) return false;
  const bool is_alias =
      std::all_of(page.key->begin() + sizeof(aliases_), page.key->end(),
                  [](uint8_t byte) { return byte == 0; });
  return !is_alias && !backing_->index_.contains(*page.key);
}

}  // namespace baton
