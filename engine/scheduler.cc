#include "engine/scheduler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/status.h"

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
ScoredRows RowsToScore(const Sequence& sequence, int32_t rows,
                       int32_t image_fill_token) {
  const int32_t start = sequence.slots.scheduled();
  const int32_t from = std::max(start, sequence.ReusablePositions());
  const int32_t to = std::min(start + rows, sequence.prompt_length() - 1);
  if (!sequence.scoring() || from >= to) return {};
  return {from - start,
          sequence.DeviceTokens(from + 1, to + 1, image_fill_token),
          sequence.request.sampling.top_logprobs};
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
      tier_(pool_, options_.host_pages),
      free_seats_(options_.max_running),
      budget_(options_.draft_tokens, options_.step_costs) {
  std::iota(free_seats_.rbegin(), free_seats_.rend(), 0);
}

void Scheduler::Remove(Sequence& sequence) {
  if (sequence.state != State::kDone) {
    tier_.Cancel(&sequence);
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
      // A copy ends sooner than a victim could be computed again.
      if (tier_.holds_pages()) break;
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

// The oldest prompt has the whole step to choose from, so every image has its
// turn.
int32_t Scheduler::TakePromptRows(const Sequence& sequence, int32_t wanted,
                                  Outline& outline) const {
  int32_t& left = outline.prompt_rows_left;
  const int32_t start = sequence.slots.scheduled();
  int32_t end = start + std::min(wanted, left);
  if (options_.whole_image_tokens > 0) {
    for (const PromptImage& image : sequence.ImagesIn(start, end)) {
      if (image.end <= end) continue;
      const bool alone = image.begin == start && left == options_.chunk_tokens;
      end = alone ? image.end : image.begin;
    }
  }
  // If it must wait, so do those behind it: they would only pin pages.
  left = end == start ? 0 : std::max(left - (end - start), 0);
  return end - start;
}

void Scheduler::AddRows(const SequencePtr& pointer, Outline& outline) {
  Sequence& sequence = *pointer;
  const int32_t wanted = RowsWanted(sequence);
  if (wanted == 0 || !sequence.pages.Holds(PagesForStep(sequence, 0))) return;
  // A generating request's one row is never held back for a prompt's.
  int32_t rows = wanted;
  if (wanted > 1 || sequence.planned_outputs() == 0) {
    rows = TakePromptRows(sequence, wanted, outline);
    if (rows == 0) return;
  }

  StepEntry entry{
      .seat = sequence.seat,
      .rows = rows,
      .start = sequence.slots.scheduled(),
      .scored = RowsToScore(sequence, rows, options_.image_fill_token),
      .end = sequence.prompt_length() + sequence.request.max_tokens};
  if (!sequence.pages.on_device()) {
    entry.tokens =
        sequence.DeviceTokens(0, static_cast<int32_t>(sequence.tokens.size()),
                              options_.image_fill_token);
    entry.floor = entry.start;
    entry.draft_state = std::exchange(sequence.draft_state, {});
    // Pages do not hold the state, so their last position is run again for it.
    if (options_.drafter_keeps_state && entry.draft_state.empty() &&
        entry.start > 0) {
      --entry.start;
      ++entry.rows;
      ++entry.scored.first_row;
    }
  }
  const auto images = sequence.ImagesIn(entry.start, entry.start + entry.rows);
  entry.images.assign(images.begin(), images.end());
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
  sequence.pages.Describe(entry);
}

void Scheduler::FailAll(const absl::Status& status) {
  while (!waiting_.empty()) Fail(*SequencePtr(waiting_.back()), status);
  while (!seated_.empty()) Fail(*SequencePtr(seated_.back()), status);
}

SchedulerStats Scheduler::stats() const {
  SchedulerStats stats = stats_;
  stats.requests_waiting = waiting();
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
  stats.host = tier_.stats();
  return stats;
}

int32_t Scheduler::FlushCache() {
  // What they compute from now on rests on the pages that are being forgotten.
  for (const SequencePtr& sequence : seated_) sequence->pages.KeepPrivate();
  const int32_t only_on_host = tier_.Flush();
  return only_on_host + pool_.Flush();
}

std::vector<RequestReport> Scheduler::Report() const {
  std::vector<RequestReport> reports;
  for (const SequencePtr& sequence : holding_)
    reports.push_back(ReportOf(*sequence));
  for (const SequencePtr& sequence : seated_) {
    reports.push_back(ReportOf(*sequence));
    if (RowsWanted(*sequence) > 0 &&
        !sequence->pages.Holds(PagesForStep(*sequence, 0)) &&
        sequence->steps_in_flight == 0) {
      reports.back().waits_for = "a free page";
    }
  }
  for (size_t i = 0; i < waiting_.size(); ++i) {
    reports.push_back(ReportOf(*waiting_[i]));
    reports.back().waits_for =
        tier_.IsRestoring(waiting_[i].get()) ? "its pages from host memory"
        : i > 0               ? fmt::format("{} ahead of it in the queue", i)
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

int32_t Scheduler::PagesForStep(const Sequence& sequence,
                                int32_t drafts) const {
  const int32_t rows =
      std::clamp(RowsWanted(sequence), 1, options_.reach().prompt_rows);
  return options_.layout.PagesFor(sequence.slots.Needed(drafts) + rows - 1);
}

}  // namespace baton
