#include "engine/scheduler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/status.h"
#include "engine/cache/bound.h"

namespace baton {
namespace {

using State = Sequence::State;

// The positions that it could run now.
int32_t RowsWanted(const Sequence& sequence) {
  const bool runnable =
      sequence.state == State::kRunning &&
      sequence.planned_outputs() < sequence.request.max_tokens;
  return runnable ? sequence.planned_length() - sequence.slots.scheduled() : 0;
}

// Which of its next `rows` positions have yet to be scored.
ScoredRows RowsToScore(const Sequence& sequence, int32_t rows) {
  const int32_t start = sequence.slots.scheduled();
  const int32_t from = std::max(start, sequence.ReusablePositions());
  const int32_t to = std::min(start + rows, sequence.prompt_length() - 1);
  if (!sequence.scoring() || from >= to) return {};
  const auto next_tokens = sequence.tokens.begin() + 1;
  return {from - start,
          {next_tokens + from, next_tokens + to},
          sequence.request.sampling.top_logprobs};
}

// A newcomer passes those of a later priority, unless they have begun.
bool Precedes(const Sequence& newcomer, const Sequence& other) {
  return newcomer.request.priority < other.request.priority &&
         other.request.resumed_tokens == 0 && !other.cached_tokens;
}

template <typename List>
void EraseSequence(List& list, const Sequence& sequence) {
  std::erase_if(list,
                [&](const auto& item) { return item.get() == &sequence; });
}

}  // namespace

Scheduler::Scheduler(SchedulerOptions options)
    : options_(std::move(options)),
      pool_(options_.pool_pages),
      free_seats_(options_.max_running),
      budget_(options_.draft_tokens, options_.step_costs) {
  std::iota(free_seats_.rbegin(), free_seats_.rend(), 0);
}

absl::Status Scheduler::Add(const SequencePtr& sequence) {
  BATON_CHECK(PagesToHold(sequence->prompt_length() +
                          sequence->request.max_tokens) <= options_.pool_pages);
  BATON_CHECK(sequence->hand_off != HandOff::kExport ||
              sequence->request.max_tokens == 1);
  // A resumed request was admitted once, and its client is reading.
  const bool resumed = sequence->request.resumed_tokens > 0;
  if (!resumed && std::ssize(waiting_) >= options_.max_waiting) {
    return ResourceExhausted("the worker's queue is full: {} requests wait",
                             waiting_.size());
  }
  auto place = resumed ? waiting_.begin() : waiting_.end();
  while (place != waiting_.begin() && Precedes(*sequence, **std::prev(place))) {
    --place;
  }
  waiting_.insert(place, sequence);
  sequence->uncached_on_arrival =
      sequence->prompt_length() -
      pool_.CountCached(sequence->keys) * options_.layout.page_size;
  ++stats_.requests;
  ++stats_.requests_received;
  stats_.prompt_tokens_received += sequence->uncached_on_arrival;
  return absl::OkStatus();
}

void Scheduler::Remove(Sequence& sequence) {
  if (sequence.state != State::kDone) {
    if (sequence.state == State::kWaiting) EraseSequence(waiting_, sequence);
    if (sequence.state == State::kHolding) EraseSequence(holding_, sequence);
    if (sequence.seat >= 0) Unseat(sequence);
    sequence.state = State::kDone;
    --stats_.requests;
  }
  // A transfer into these pages would not be ordered after a step that still
  // writes them, so the last such step releases them.
  if (sequence.steps_in_flight == 0) sequence.pages.Clear();
}

void Scheduler::FinishImport(Sequence& sequence, Continuation continuation) {
  if (sequence.state != State::kImporting) return;  // FailAll came first.
  sequence.state = State::kRunning;
  sequence.hand_off = HandOff::kNone;
  sequence.cached_tokens = continuation.cached_tokens;
  sequence.draft_state = std::move(continuation.draft_state);
  sequence.prompt_scores = std::move(continuation.prompt_scores);
  sequence.slots = SlotReserve(sequence.prompt_length());
  Accept(sequence, std::move(continuation.first));
}

void Scheduler::AbandonImport(const SequencePtr& sequence, int32_t pages) {
  if (sequence->state != State::kImporting) return;
  sequence->hand_off = HandOff::kNone;
  // What has to be run is never run into a shared page.
  const int32_t last = sequence->ReusablePositions();
  const int32_t cached = sequence->slots.computed();
  if (cached > last) {
    Requeue(sequence);
    return;
  }
  sequence->state = State::kRunning;
  sequence->slots =
      SlotReserve(std::min(cached + pages * options_.layout.page_size, last));
}

std::optional<Step> Scheduler::Schedule() {
  const Growth growth = GrowRunning();
  if (growth == Growth::kAwaitSteps) return std::nullopt;

  Outline outline{.prompt_rows_left = options_.chunk_tokens};
  for (const SequencePtr& sequence : seated_) AddRows(sequence, outline);
  // A newcomer must not take the pages that a running request waits for.
  while (growth == Growth::kEnough && Admit(outline)) {
  }
  if (outline.step.entries.empty()) return std::nullopt;
  GrantDrafts(outline);
  for (size_t i = 0; i < outline.step.entries.size(); ++i) {
    Grant(outline.flight.work[i], outline.step.entries[i]);
  }
  in_flight_.push_back(std::move(outline.flight));
  return std::move(outline.step);
}

Scheduler::Growth Scheduler::GrowRunning() {
  Growth growth = Growth::kEnough;
  for (size_t i = 0; i < seated_.size(); ++i) {
    Sequence& sequence = *seated_[i];
    if (RowsWanted(sequence) == 0) continue;
    while (!sequence.pages.Grow(PagesForStep(sequence, 0))) {
      growth = Growth::kStarved;
      // A hand-off cannot be preempted: a peer writes or reads its pages.
      size_t victim = seated_.size() - 1;
      while (victim > i && seated_[victim]->hand_off != HandOff::kNone)
        --victim;
      if (victim == i) break;
      // Steps in flight may use the victim's pages, or may free enough.
      if (!in_flight_.empty()) return Growth::kAwaitSteps;
      ++stats_.preemptions;
      Requeue(seated_[victim]);
    }
  }
  return growth;
}

bool Scheduler::Admit(Outline& outline) {
  if (waiting_.empty() || free_seats_.empty()) return false;
  const SequencePtr sequence = waiting_.front();
  const int32_t page_size = options_.layout.page_size;
  const auto length = static_cast<int32_t>(sequence->tokens.size());

  int32_t hits = pool_.CountCached(sequence->keys);
  const int32_t work = length - (sequence->scoring() ? 0 : hits * page_size);
  const bool imports = sequence->hand_off == HandOff::kImport &&
                       work >= options_.local_prefill_tokens;
  if (!imports) {
    const int32_t reusable = sequence->ReusablePositions() / page_size;
    hits = std::min(hits, reusable);
    // Waiting for its turn lets it reuse what those before it compute.
    if (outline.prompt_rows_left == 0 ||
        (hits < reusable && IsBeingComputed(*sequence, hits))) {
      return false;
    }
  }
  // Leave each generating request a page, or it would evict this one at once.
  const auto spare = static_cast<int32_t>(
      std::ranges::count_if(seated_, [](const SequencePtr& other) {
        return other->hand_off != HandOff::kExport;
      }));
  if (!sequence->pages.Reserve(pool_, std::span(sequence->keys).first(hits),
                               PagesToHold(length), spare)) {
    return false;
  }

  waiting_.pop_front();
  seated_.push_back(sequence);
  sequence->seat = free_seats_.back();
  free_seats_.pop_back();
  sequence->slots = SlotReserve(hits * page_size);
  const bool is_first = !sequence->cached_tokens;
  if (is_first)
    sequence->cached_tokens = sequence->scoring() ? 0 : hits * page_size;
  if (is_first && !imports)
    sequence->mailbox.Post([](Update& update) { update.admitted = true; });
  AnnounceComputed(*sequence);

  if (imports) {
    sequence->state = State::kImporting;
    const auto pages = sequence->pages.ids()
                           .first(options_.layout.PagesFor(length))
                           .subspan(hits);
    sequence->mailbox.Post([&](Update& update) {
      update.admitted = true;
      update.reservation = Reservation{hits, {pages.begin(), pages.end()}};
    });
    return true;
  }
  if (sequence->hand_off == HandOff::kImport) {
    sequence->hand_off = HandOff::kNone;
  }
  sequence->state = State::kRunning;
  AddRows(sequence, outline);
  return true;
}

bool Scheduler::IsBeingComputed(const Sequence& sequence, int32_t page) const {
  return std::ranges::any_of(seated_, [&](const SequencePtr& other) {
    return other->state == State::kRunning && !other->pages.is_private() &&
           other->pages.published() <= page && page < std::ssize(other->keys) &&
           other->keys[page] == sequence.keys[page];
  });
}

void Scheduler::AddRows(const SequencePtr& pointer, Outline& outline) {
  Sequence& sequence = *pointer;
  const int32_t wanted = RowsWanted(sequence);
  if (wanted == 0 || sequence.pages.size() < PagesForStep(sequence, 0)) {
    return;
  }
  // A generating request's one row is never held back for a prompt's.
  int32_t rows = wanted;
  if (wanted > 1 || sequence.planned_outputs() == 0) {
    rows = std::min(wanted, outline.prompt_rows_left);
    outline.prompt_rows_left -= rows;
    if (rows == 0) return;
  }

  StepEntry entry{
      .seat = sequence.seat,
      .rows = rows,
      .scored = RowsToScore(sequence, rows),
      .end = sequence.prompt_length() + sequence.request.max_tokens};
  if (sequence.pages_on_device == 0) {
    entry.tokens = sequence.tokens;
    entry.start = entry.floor = sequence.slots.scheduled();
    entry.draft_state = std::exchange(sequence.draft_state, {});
    // Pages do not hold the state, so their last position is run again for it.
    if (options_.drafter_keeps_state && entry.draft_state.empty() &&
        entry.start > 0) {
      --entry.start;
      ++entry.rows;
      ++entry.scored.first_row;
    }
  }
  const bool samples = rows == wanted;
  if (samples) {
    entry.sampling = sequence.request.sampling;
    entry.biases = sequence.Biases();
    entry.masked = sequence.request.constraint != nullptr;
    entry.awaited = sequence.hand_off == HandOff::kExport;
  }
  const bool generates =
      samples && entry.rows == 1 && sequence.planned_outputs() > 0;
  StepLoad& load = outline.flight.load;
  (generates ? load.requests : load.other_rows) += entry.rows;
  (generates ? load.context : load.other_context) +=
      int64_t{entry.rows} * (sequence.slots.scheduled() + rows / 2);
  const auto scores = static_cast<int32_t>(entry.scored.tokens.size());
  outline.scores |= scores > 0;
  outline.step.entries.push_back(std::move(entry));
  outline.flight.work.push_back(
      {pointer, rows, samples, generates, /*drafts=*/0, scores});
}

void Scheduler::GrantDrafts(Outline& outline) {
  StepLoad& load = outline.flight.load;
  // Only the device knows where drafts would move the scored rows.
  if (options_.draft_tokens == 0 || load.requests == 0 || outline.scores)
    return;
  const auto [depth, budget] = budget_.Choose(load);
  int32_t granted = 0;
  for (Work& work : outline.flight.work) {
    Sequence& sequence = *work.sequence;
    if (work.generates && sequence.MayDraft() &&
        sequence.pages.Grow(PagesForStep(sequence, depth))) {
      work.drafts = depth;
      granted += depth;
    }
  }
  if (granted > 0) load.drafts = {depth, std::min(budget, granted)};
  outline.step.drafts = load.drafts;
}

void Scheduler::Grant(const Work& work, StepEntry& entry) {
  Sequence& sequence = *work.sequence;
  sequence.slots.Grant(work.rows, work.drafts);
  ++sequence.steps_in_flight;
  if (work.samples) ++sequence.samples_in_flight;
  entry.drafts = work.drafts > 0;
  entry.reach = sequence.slots.in_use();
  entry.first_new_page =
      std::exchange(sequence.pages_on_device, sequence.pages.size());
  const auto new_pages = sequence.pages.ids().subspan(entry.first_new_page);
  entry.new_pages.assign(new_pages.begin(), new_pages.end());
}

void Scheduler::FailAll(const absl::Status& status) {
  while (!waiting_.empty()) Fail(*SequencePtr(waiting_.back()), status);
  while (!seated_.empty()) Fail(*SequencePtr(seated_.back()), status);
}

SchedulerStats Scheduler::stats() const {
  SchedulerStats stats = stats_;
  stats.requests_waiting = static_cast<int32_t>(waiting_.size());
  stats.pages = pool_.counts();
  for (const SequencePtr& sequence : waiting_) {
    if (sequence->hand_off != HandOff::kImport)
      stats.prompt_tokens_queued += sequence->uncached_on_arrival;
  }
  for (const SequencePtr& sequence : seated_) {
    if (sequence->state != State::kRunning) continue;
    stats.prompt_tokens_queued +=
        std::max(0, sequence->prompt_length() - sequence->slots.computed());
  }
  if (recent_seconds_ > 0)
    stats.prompt_tokens_per_second = recent_rows_ / recent_seconds_;
  stats.speculation = budget_.stats();
  return stats;
}

int32_t Scheduler::FlushCache() {
  // What they compute from now on rests on the pages that are being forgotten.
  for (const SequencePtr& sequence : seated_) sequence->pages.KeepPrivate();
  return pool_.Flush();
}

std::vector<RequestReport> Scheduler::Report() const {
  std::vector<RequestReport> reports;
  for (const SequencePtr& sequence : holding_)
    reports.push_back(ReportOf(*sequence));
  for (const SequencePtr& sequence : seated_) {
    reports.push_back(ReportOf(*sequence));
    if (RowsWanted(*sequence) > 0 &&
        sequence->pages.size() < PagesForStep(*sequence, 0) &&
        sequence->steps_in_flight == 0) {
      reports.back().waits_for = "a free page";
    }
  }
  for (size_t i = 0; i < waiting_.size(); ++i) {
    reports.push_back(ReportOf(*waiting_[i]));
    reports.back().waits_for =
        i > 0                 ? fmt::format("{} ahead of it in the queue", i)
        : free_seats_.empty() ? "a seat (--max-running)"
                              : "free pages, or its turn in a step";
  }
  return reports;
}

void Scheduler::Requeue(SequencePtr sequence) {
  BATON_CHECK(sequence->steps_in_flight == 0);
  Unseat(*sequence);
  sequence->pages.Clear();
  sequence->state = State::kWaiting;
  sequence->pages_on_device = 0;
  sequence->slots = SlotReserve();
  sequence->draft_state.clear();
  waiting_.push_front(std::move(sequence));
}

// The seat can be given away at once, even under a step in flight: the device
// applies what the next holder writes to it in order.
void Scheduler::Unseat(Sequence& sequence) {
  free_seats_.push_back(std::exchange(sequence.seat, -1));
  EraseSequence(seated_, sequence);
}

void Scheduler::Fail(Sequence& sequence, const absl::Status& status) {
  if (sequence.state == State::kDone) return;
  Remove(sequence);
  sequence.mailbox.Post([&](Update& update) { update.status = status; });
}

int32_t Scheduler::PagesToHold(int32_t tokens) const {
  return options_.layout.PagesFor(SlotBound(tokens, options_.draft_tokens));
}

int32_t Scheduler::PagesForStep(const Sequence& sequence,
                                int32_t drafts) const {
  return options_.layout.PagesFor(sequence.slots.Needed(drafts));
}

}  // namespace baton
