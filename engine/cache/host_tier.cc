#include "engine/cache/host_tier.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "common/status.h"

namespace baton {
namespace {

// Pages saved ahead are in both places, so they may fill one part in so many of
// the tier. That is also the longest prompt whose admission loses nothing.
constexpr size_t kPartsForOneAhead = 4;

}  // namespace

HostTier::HostTier(PagePool& pool, int32_t pages) : pool_(pool), host_(pages) {
  if (enabled()) pool_.backing_ = &host_;
}

HostTier::~HostTier() { pool_.backing_ = nullptr; }

bool HostTier::Reaches(const PrefixKey& key) const {
  return pool_.index_.contains(key) || host_.index_.contains(key);
}

int32_t HostTier::CountReached(std::span<const PrefixKey> keys) const {
  size_t count = 0;
  while (count < keys.size() && Reaches(keys[count])) ++count;
  return static_cast<int32_t>(count);
}

HostTier::Start HostTier::Restore(Owner owner, const Wanted& wanted) {
  const auto count = static_cast<int32_t>(wanted.keys.size());
  Job job{.owner = owner, .promised = std::max(wanted.total - count, 0)};
  int32_t cost = count + job.promised;
  for (const PrefixKey& key : wanted.keys) {
    if (const auto found = pool_.index_.find(key);
        found != pool_.index_.end()) {
      if (pool_.pages_[found->second].pins > 0) --cost;
      job.pool_pages.push_back(found->second);
    } else if (host_.pages_[host_.index_.at(key)].pins > 0) {
      return Start::kBeingRestored;
    } else {
      job.pool_pages.push_back(-1);
    }
  }
  if (cost + wanted.spare > pool_.available()) return Start::kNoRoom;

  // These first, or the fresh pages might evict them.
  for (const int32_t id : job.pool_pages) {
    if (id >= 0) pool_.Pin(id);
  }
  for (size_t i = 0; i < wanted.keys.size(); ++i) {
    int32_t& id = job.pool_pages[i];
    if (id < 0) {
      id = pool_.TakeFresh(/*slides=*/i >= wanted.first_window_key);
      job.lacking.push_back({id, host_.index_.at(wanted.keys[i])});
      host_.Pin(job.lacking.back().host_page);
    }
    pool_.pages_[id].valued = true;
  }
  BATON_CHECK(!job.lacking.empty());
  restores_.push_back(std::move(job));
  return Start::kBegun;
}

bool HostTier::IsRestoring(Owner owner) const {
  return std::ranges::find(restores_, owner, &Job::owner) != restores_.end();
}

void HostTier::Cancel(Owner owner) {
  const auto job = std::ranges::find(restores_, owner, &Job::owner);
  if (job == restores_.end()) return;
  job->owner = nullptr;
  Sweep();
}

int32_t HostTier::restores() const {
  return static_cast<int32_t>(std::ranges::count_if(
      restores_, [](const Job& job) { return job.owner != nullptr; }));
}

int32_t HostTier::pages_promised() const {
  int32_t pages = 0;
  for (const Job& job : restores_) {
    if (job.owner != nullptr) pages += job.promised;
  }
  return pages;
}

bool HostTier::has_work() const {
  return !copying_ && (!restores_.empty() || ShouldSave());
}

bool HostTier::ShouldSave() const {
  const size_t ready = pool_.free_.size() + pool_.retired_.size() +
                       pool_.saved_.size() + batch_.size();
  return ready * kPartsForOneAhead < host_.pages_.size() &&
         !pool_.valued_.empty() && host_.available() > 0;
}

PageCopy HostTier::BeginCopy(int32_t most_pages) {
  BATON_CHECK(has_work() && most_pages > 0);
  copying_ = true;
  restoring_ = !restores_.empty();
  if (restoring_) {
    const Job& job = restores_.front();
    const auto left = std::span(job.lacking).subspan(job.done);
    const auto next = left.first(std::min<size_t>(left.size(), most_pages));
    batch_.assign(next.begin(), next.end());
  } else {
    BeginSave(most_pages);
  }
  PageCopy copy{.restores = restoring_};
  for (const Pair& pair : batch_) {
    copy.pool_pages.push_back(pair.pool_page);
    copy.host_pages.push_back(pair.host_page);
  }
  return copy;
}

// Pages arrive in the order of their eviction, so this tier too loses a prefix
// from its end.
void HostTier::BeginSave(int32_t most_pages) {
  // Running requests may want a page before this copy has finished.
  most_pages = std::min(most_pages, (pool_.available() + 1) / 2);
  for (; most_pages > 0 && ShouldSave(); --most_pages) {
    const int32_t id = pool_.valued_.front();
    PagePool::Page& page = pool_.pages_[id];
    pool_.Pin(id);
    page.saved = true;
    if (pool_.LacksBacking(page)) {
      batch_.push_back({id, host_.TakeFresh(page.slides)});
      host_.pages_[batch_.back().host_page].valued = true;
      continue;
    }
    if (const auto kept = host_.index_.find(*page.key);
        kept != host_.index_.end()) {
      host_.Pin(kept->second);  // It counts as used.
      host_.Unpin(kept->second);
    }
    pool_.Unpin(id);
  }
}

void HostTier::FinishCopy(double seconds) {
  BATON_CHECK(copying_);
  copying_ = false;
  if (restoring_) {
    FinishRestore(seconds);
  } else {
    FinishSave();
  }
  batch_.clear();
}

// A page that has lost its key on the way, here and below, was flushed.
void HostTier::FinishSave() {
  for (const auto [pool_page, host_page] : batch_) {
    if (const std::optional<PrefixKey>& key = pool_.pages_[pool_page].key) {
      host_.Offer(host_page, *key);
      ++stats_.saved;
    }
    host_.Unpin(host_page);
    pool_.Unpin(pool_page);
  }
}

void HostTier::FinishRestore(double seconds) {
  for (const auto [pool_page, host_page] : batch_) {
    if (const std::optional<PrefixKey>& key = host_.pages_[host_page].key)
      pool_.Offer(pool_page, *key);
  }
  stats_.restored += std::ssize(batch_);
  stats_.restore_seconds += seconds;
  Job& job = restores_.front();
  job.done += batch_.size();
  if (job.done == job.lacking.size()) job.owner = nullptr;
  Sweep();
}

void HostTier::Sweep() {
  auto job = restores_.begin();
  if (copying_ && restoring_) ++job;
  while (job != restores_.end()) {
    job = job->owner == nullptr ? Release(job) : std::next(job);
  }
}

// Last page first, as a sequence gives them back.
std::list<HostTier::Job>::iterator HostTier::Release(
    std::list<Job>::iterator job) {
  for (const int32_t id : job->pool_pages | std::views::reverse)
    pool_.Unpin(id);
  for (const Pair& pair : job->lacking | std::views::reverse)
    host_.Unpin(pair.host_page);
  return restores_.erase(job);
}

int32_t HostTier::Flush() {
  for (Job& job : restores_) job.owner = nullptr;
  Sweep();
  int32_t only_here = 0;
  for (const auto& [key, id] : host_.index_) {
    if (!pool_.index_.contains(key)) ++only_here;
  }
  host_.Flush();
  return only_here;
}

HostTierStats HostTier::stats() const {
  HostTierStats stats = stats_;
  stats.pages = host_.counts();
  stats.missed = pool_.evicted_unsaved_;
  return stats;
}

}  // namespace baton
