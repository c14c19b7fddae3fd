// Decides what runs in each step and who holds which pages: continuous
// batching, chunked prefill, prefix reuse and preemption. It knows no device
// and no clock, so tests can drive it directly.
//
// Requests are admitted by priority, and then as they came. When pages run out,
// the youngest running request gives up its own and is recomputed later, so the
// oldest always advances.
//
// A request whose prefix is in host memory waits in the queue until that has
// been restored. Those behind it pass, but leave it a seat and its pages.
//
// Drafts take only pages that are to spare, so they never preempt a request.
//
// Where an image's rows see each other, it runs whole in one step: no chunk,
// prefix hit or row that is run again begins or ends inside it.
//
// A page enters the prefix cache only once a token has been sampled after it.
// A NaN anywhere in a sequence's cache reaches those logits, so no bad page is
// ever shared.
#ifndef BATON_ENGINE_SCHEDULER_H_
#define BATON_ENGINE_SCHEDULER_H_

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "engine/cache/bound.h"
#include "engine/cache/host_tier.h"
#include "engine/cache/layout.h"
#include "engine/cache/page_pool.h"
#include "engine/request_report.h"
#include "engine/sequence.h"
#include "engine/speculation/draft_budget.h"
#include "engine/step.h"
#include "engine/step_masks.h"

namespace baton {

struct SchedulerOptions {
  CacheLayout layout;
  int32_t pool_pages = 0;
  int32_t chunk_tokens = 0;
  int32_t max_running = 0;
  int32_t max_waiting = 1024;
  // An import with fewer uncached tokens than this is computed here.
  int32_t local_prefill_tokens = 0;

  int32_t draft_tokens = 0;
  // The drafter needs the target's state at the position before a step's first.
  bool drafter_keeps_state = false;
  std::optional<StepCosts> step_costs;  // For a dynamic budget.

  // The longest image, if none may be cut; otherwise 0.
  int32_t whole_image_tokens = 0;
  int32_t image_fill_token = 0;  // As in ModelConfig.

  int32_t rank = 0;  // Whose pages it has, under data-parallel attention.
  int32_t host_pages = 0;

  StepReach reach() const {
    return {std::max(chunk_tokens, whole_image_tokens), draft_tokens};
  }
};

struct SchedulerStats {
  int32_t requests = 0;
  int32_t requests_waiting = 0;
  PageCounts pages;
  int64_t requests_received = 0;
  int64_t prompt_tokens_received = 0;  // That were uncached on arrival.
  int64_t prompt_tokens_computed = 0;
  int64_t prompt_tokens_queued = 0;
  double prompt_tokens_per_second = 0;
  int64_t tokens_generated = 0;
  int64_t preemptions = 0;
  int64_t non_finite_logits = 0;
  double busy_seconds = 0;
  double generating_seconds = 0;  // Each step's, for each that generated in it.
  SpeculationStats speculation;
  HostTierStats host;
};

// Fails if `request` may not join so many that wait.
absl::Status CheckQueue(const Request& request, int32_t waiting,
                        int32_t max_waiting);

// Not thread-safe. News goes to each sequence's mailbox.
class Scheduler {
 public:
  using SequencePtr = std::shared_ptr<Sequence>;

  // What a request would find here.
  struct Prospect {
    bool has_room = false;    // A seat and pages, after all that wait.
    int64_t live_tokens = 0;  // Of the other requests.
    int32_t uncached_tokens = 0;
  };

  explicit Scheduler(SchedulerOptions options);

  Prospect ProspectOf(const Sequence& sequence) const;

  // Its bound at full length must fit the pool. Fails if the queue is full.
  // Otherwise Remove must follow, however the request ends.
  absl::Status Add(const SequencePtr& sequence);
  // Ends the request if it is live, and gives up its pages. Nothing may be
  // writing to pages reserved for an import any more.
  void Remove(Sequence& sequence);

  // The reservation is filled and verified.
  void FinishImport(Sequence& sequence, Continuation continuation);
  // Only the first `pages` of the reservation arrived; compute the rest here.
  void AbandonImport(const SequencePtr& sequence, int32_t pages);

  // The next step, or none if nothing can run before a step completes or
  // another call is made. Steps may be taken ahead of their completion: with
  // a drafter or a window, no more than two.
  std::optional<Step> Schedule();
  // The oldest step has written the first `bytes` of its pages, and goes on.
  void CompleteLayers(int64_t bytes);
  // What the oldest step needs before it can sample. Call it once.
  std::vector<MaskOrder> OrderMasks();
  // Completes the oldest step.
  void Complete(const StepResult& result);

  // Ends the request with `status`, unless it has ended.
  void Fail(Sequence& sequence, const absl::Status& status);
  // Ends every request with `status`.
  void FailAll(const absl::Status& status);

  // As PagePool::Flush, and of host memory too. Live requests offer none of
  // their pages afterwards.
  int32_t FlushCache();

  SchedulerStats stats() const;
  // Every live request.
  std::vector<RequestReport> Report() const;
  int32_t waiting() const { return static_cast<int32_t>(waiting_.size()); }
  const PagePool& pool() const { return pool_; }
  // Its copies are the caller's to make. Each that finishes may let a step run.
  HostTier& host_tier() { return tier_; }

 private:
  struct Work {
    SequencePtr sequence;
    int32_t rows = 0;  // New to the cache.
    bool samples = false;
    bool generates = false;  // It could draft.
    int32_t drafts = 0;      // As granted.
    int32_t scores = 0;
  };
  struct Flight {
    std::vector<Work> work;  // For each entry.
    StepLoad load;
  };
  struct Outline {
    Step step;
    Flight flight;
    int32_t prompt_rows_left;
    bool scores = false;
  };
  enum class Growth : uint8_t { kEnough, kStarved, kAwaitSteps };
  enum class Cache : uint8_t { kPool, kPoolOrHost };

  int32_t UncachedTokens(const Sequence& sequence) const;
  bool Admit(Outline& outline);
  // Empty unless host memory lets it start after more than `hits` pages.
  std::optional<HostTier::Start> Restore(const Sequence& sequence,
                                         int32_t hits);
  // The pages that an admission must leave.
  int32_t SparePages() const;
  // The first table has `cached` of its pages, and it can start after `hits`.
  SequencePages::Claim ClaimOf(const Sequence& sequence, int32_t cached,
                               int32_t hits, bool imports) const;
  bool IsBeingComputed(const Sequence& sequence, int32_t page) const;
  // The most of its first `pages`, all cached in the first table, that it can
  // start after.
  int32_t LongestHit(const Sequence& sequence, int32_t pages,
                     Cache cache) const;
  // What it needs of the window tables to start at `page`.
  PageRange WindowBefore(const Sequence& sequence, int32_t page) const;
  bool HasWindowPage(const Sequence& sequence, int32_t page, Cache cache) const;
  // The nearest at or before the given one where its images let it start.
  int32_t LastStart(const Sequence& sequence, int32_t position) const;
  int32_t LastStartPage(const Sequence& sequence, int32_t page) const;

  Growth GrowRunning();
  int32_t TakePromptRows(const Sequence& sequence, int32_t wanted,
                         Outline& outline) const;
  void AddRows(const SequencePtr& sequence, Outline& outline);

  void GrantDrafts(Outline& outline);
  static void Grant(const Work& work, StepEntry& entry);
  bool Score(Sequence& sequence, std::span<const kernels::SampleResult> scores);
  void Commit(Sequence& sequence, const Outcome& outcome);

  // These three take a sequence that holds a seat.
  void Requeue(SequencePtr sequence);
  void Unseat(Sequence& sequence);
  void Accept(Sequence& sequence, Token token,
              std::string_view draft_state = {});

  void AnnounceComputed(Sequence& sequence);
  void Announce(Sequence& sequence, int32_t end_page, int64_t end_byte);
  int32_t PagesForStep(const Sequence& sequence, int32_t drafts) const;

  const SchedulerOptions options_;
  PagePool pool_;  // Before the sequences, which return their pages to it.
  HostTier tier_;
  std::vector<int32_t> free_seats_;
  std::deque<SequencePtr> waiting_;
  std::vector<SequencePtr> seated_;   // Oldest first.
  std::vector<SequencePtr> holding_;  // Exported, and not yet removed.
  std::deque<Flight> in_flight_;
  DraftBudget budget_;
  SchedulerStats stats_;
  // Fading sums over the steps that were mostly prompt.
  double recent_rows_ = 0;
  double recent_seconds_ = 0;
};

}  // namespace baton

#endif  // BATON_ENGINE_SCHEDULER_H_
