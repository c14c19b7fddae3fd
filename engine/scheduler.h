// Decides what runs in each step and who holds which pages: continuous
// batching, chunked prefill, prefix reuse and preemption. It knows no device
// and no clock, so tests can drive it directly.
//
// Requests are served first come, first served. When pages run out, the
// youngest running request gives up its own and is recomputed later, so the
// oldest always advances.
//
// A page enters the prefix cache only once a token has been sampled after it.
// A NaN anywhere in a sequence's cache reaches those logits, so no bad page is
// ever shared.
#ifndef BATON_ENGINE_SCHEDULER_H_
#define BATON_ENGINE_SCHEDULER_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "engine/cache/layout.h"
#include "engine/cache/page_pool.h"
#include "engine/sequence.h"
#include "engine/step.h"

namespace baton {

struct SchedulerOptions {
  CacheLayout layout;
  int32_t pool_pages = 0;
  int32_t chunk_tokens = 0;
  int32_t max_running = 0;
  int32_t max_waiting = 1024;
  // An import with fewer uncached tokens than this is computed here.
  int32_t local_prefill_tokens = 0;
};

struct SchedulerStats {
  int32_t requests = 0;
  int32_t requests_waiting = 0;
  PageCounts pages;
  int64_t prompt_tokens_computed = 0;
  int64_t tokens_generated = 0;
  int64_t preemptions = 0;
  int64_t non_finite_logits = 0;
};

// Not thread-safe. News goes to each sequence's mailbox.
class Scheduler {
 public:
  using SequencePtr = std::shared_ptr<Sequence>;

  explicit Scheduler(SchedulerOptions options);

  // Its bound at full length must fit the pool. Fails if the queue is full.
  // Otherwise Remove must follow, however the request ends.
  absl::Status Add(const SequencePtr& sequence);
  // Ends the request if it is live, and gives up its pages. Nothing may be
  // writing to pages reserved for an import any more.
  void Remove(Sequence& sequence);

  // The reservation is filled and verified, and `first` follows the prompt.
  void FinishImport(Sequence& sequence, Token first, int32_t cached_tokens);
  // Only the first `pages` of the reservation arrived; compute the rest here.
  void AbandonImport(const SequencePtr& sequence, int32_t pages);

  // The next step, or none if nothing can run before a step completes or
  // another call is made. Steps may be taken ahead of their completion.
  std::optional<Step> Schedule();
  // The oldest step has written the first `bytes` of its pages, and goes on.
  void CompleteLayers(int64_t bytes);
  // Completes the oldest step, with a result for each entry that samples.
  void Complete(std::span<const kernels::SampleResult> results);

  // Ends every request with `status`.
  void FailAll(const absl::Status& status);

  SchedulerStats stats() const;

 private:
  struct Work {
    SequencePtr sequence;
    int32_t rows;
    bool samples;
  };
  struct Draft {
    Step step;
    std::vector<Work> work;
    int32_t prompt_rows_left;
  };
  enum class Growth : uint8_t { kEnough, kStarved, kAwaitSteps };

  Growth GrowRunning();
  bool Admit(Draft& draft);
  bool IsBeingComputed(const Sequence& sequence, int32_t page) const;
  void AddRows(const SequencePtr& sequence, Draft& draft);

  // These three take a sequence that holds a seat.
  void Requeue(SequencePtr sequence);
  void Unseat(Sequence& sequence);
  void Accept(Sequence& sequence, Token token);

  void MarkComputed(Sequence& sequence, int32_t positions);
  void Announce(Sequence& sequence, int32_t end_page, int64_t end_byte);
  void Fail(Sequence& sequence, const absl::Status& status);
  int32_t PagesToHold(int32_t tokens) const;

  const SchedulerOptions options_;
  PagePool pool_;  // Before the sequences, which return their pages to it.
  std::vector<int32_t> free_seats_;
  std::deque<SequencePtr> waiting_;
  std::vector<SequencePtr> seated_;  // Oldest first.
  std::deque<std::vector<Work>> in_flight_;
  SchedulerStats stats_;
};

}  // namespace baton

#endif  // BATON_ENGINE_SCHEDULER_H_
