#include "engine/parallel/schedulers.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "common/status.h"

namespace baton {
namespace {

// Computing a token again weighs as much as holding so many. A popular prefix
// still spreads, once its rank has that many more requests than another.
constexpr int64_t kUncachedWeight = 4;

void AddTo(SpeculationStats& sum, const SpeculationStats& more) {
  auto& [proposed, accepted, request_steps, attempts, latest] = more;
  for (size_t i = 0; i < proposed.size(); ++i) {
    sum.proposed[i] += proposed[i];
    sum.accepted[i] += accepted[i];
  }
  sum.request_steps += request_steps;
  sum.attempts += attempts;
  if (latest.requests > sum.latest.requests) sum.latest = latest;
}

void AddTo(PageCounts& sum, const PageCounts& more) {
  sum.total += more.total;
  sum.free += more.free;
  sum.cached += more.cached;
  sum.pinned += more.pinned;
}

void AddTo(HostTierStats& sum, const HostTierStats& more) {
  auto& [pages, saved, restored, missed, restore_seconds] = more;
  AddTo(sum.pages, pages);
  sum.saved += saved;
  sum.restored += restored;
  sum.missed += missed;
  sum.restore_seconds += restore_seconds;
}

// It binds every member by name, so that a new one cannot be left behind.
void AddTo(SchedulerStats& sum, const SchedulerStats& more) {
  auto& [requests, waiting, pages, received, tokens_received, computed, queued,
         speed, generated, preemptions, non_finite, busy, generating,
         speculation, host] = more;
  sum.requests += requests;
  sum.requests_waiting += waiting;
  AddTo(sum.pages, pages);
  sum.requests_received += received;
  sum.prompt_tokens_received += tokens_received;
  sum.prompt_tokens_computed += computed;
  sum.prompt_tokens_queued += queued;
  sum.prompt_tokens_per_second += speed;
  sum.tokens_generated += generated;
  sum.preemptions += preemptions;
  sum.non_finite_logits += non_finite;
  sum.busy_seconds += busy;
  sum.generating_seconds += generating;
  AddTo(sum.speculation, speculation);
  AddTo(sum.host, host);
}

}  // namespace

Schedulers::Schedulers(const SchedulerOptions& options, int32_t count)
    : max_waiting_(options.max_waiting),
      last_turns_(count),
      cache_(count, options.pool_pages),
      host_cache_(count, options.host_pages) {
  for (int32_t rank = 0; rank < count; ++rank) {
    SchedulerOptions own = options;
    own.rank = rank;
    schedulers_.emplace_back(std::move(own));
  }
}

absl::StatusOr<Scheduler*> Schedulers::Add(
    const Scheduler::SequencePtr& sequence) {
  int32_t waiting = 0;
  for (const Scheduler& scheduler : schedulers_) waiting += scheduler.waiting();
  BATON_RETURN_IF_ERROR(CheckQueue(sequence->request, waiting, max_waiting_));
  Scheduler& scheduler = Choose(*sequence);
  BATON_RETURN_IF_ERROR(scheduler.Add(sequence));
  return &scheduler;
}

// At a tie the ranks take turns, so that all the caches are used.
Scheduler& Schedulers::Choose(const Sequence& sequence) {
  if (schedulers_.size() == 1) return schedulers_.front();
  std::vector<std::tuple<bool, int64_t, int64_t>> costs(schedulers_.size());
  for (size_t rank = 0; rank < costs.size(); ++rank) {
    const Scheduler::Prospect prospect = schedulers_[rank].ProspectOf(sequence);
    costs[rank] = {
        !prospect.has_room,
        prospect.live_tokens + kUncachedWeight * prospect.uncached_tokens,
        last_turns_[rank]};
  }
  const auto rank = std::ranges::min_element(costs) - costs.begin();
  last_turns_[rank] = std::ranges::max(last_turns_) + 1;
  return schedulers_[rank];
}

std::vector<Step> Schedulers::Schedule() {
  std::vector<Step> steps;
  for (size_t rank = 0; rank < schedulers_.size(); ++rank) {
    std::optional<Step> step = schedulers_[rank].Schedule();
    if (!step) continue;
    steps.resize(schedulers_.size());
    steps[rank] = *std::move(step);
  }
  return steps;
}

void Schedulers::FailAll(const absl::Status& status) {
  for (Scheduler& scheduler : schedulers_) scheduler.FailAll(status);
}

int32_t Schedulers::FlushCache() {
  int32_t pages = 0;
  for (Scheduler& scheduler : schedulers_) pages += scheduler.FlushCache();
  return pages;
}

SchedulerStats Schedulers::stats() const {
  SchedulerStats sum;
  for (const Scheduler& scheduler : schedulers_) AddTo(sum, scheduler.stats());
  sum.busy_seconds /= static_cast<double>(schedulers_.size());
  return sum;
}

std::vector<SchedulerStats> Schedulers::StatsOfEach() const {
  std::vector<SchedulerStats> each(schedulers_.size());
  std::ranges::transform(schedulers_, each.begin(), &Scheduler::stats);
  return each;
}

std::vector<RequestReport> Schedulers::Report() const {
  std::vector<RequestReport> reports;
  for (const Scheduler& scheduler : schedulers_)
    std::ranges::move(scheduler.Report(), std::back_inserter(reports));
  return reports;
}

CacheChanges Schedulers::CacheChangesSince(std::optional<int64_t> cursor) {
  if (schedulers_.size() == 1)
    return schedulers_.front().pool().ChangesSince(cursor);
  for (int32_t rank = 0; rank < std::ssize(schedulers_); ++rank)
    cache_.CatchUp(rank, schedulers_[rank].pool());
  return cache_.ChangesSince(cursor);
}

CacheChanges Schedulers::HostChangesSince(std::optional<int64_t> cursor) {
  if (schedulers_.size() == 1)
    return schedulers_.front().host_tier().index().ChangesSince(cursor);
  for (int32_t rank = 0; rank < std::ssize(schedulers_); ++rank)
    host_cache_.CatchUp(rank, schedulers_[rank].host_tier().index());
  return host_cache_.ChangesSince(cursor);
}

}  // namespace baton
