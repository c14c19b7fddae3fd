// The part of the scheduler that takes in what steps have done.
#include <algorithm>
#include <utility>

#include "common/log.h"
#include "common/status.h"
#include "engine/scheduler.h"

namespace baton {
namespace {

// A sound drafter has a draft accepted within so many attempts.
constexpr int64_t kFairTrial = 64;
// Of the speed of prompts, what each such step keeps.
constexpr double kRecentShare = 0.98;

using State = Sequence::State;

Token TokenOf(const kernels::SampleResult& result, int32_t top) {
  return {result.token,
          result.logprob,
          {result.top_tokens, result.top_tokens + top},
          {result.top_logprobs, result.top_logprobs + top}};
}

}  // namespace

std::vector<MaskOrder> Scheduler::OrderMasks() {
  std::vector<MaskOrder> orders;
  const std::vector<Work>& entries = in_flight_.front().work;
  for (int32_t i = 0; i < std::ssize(entries); ++i) {
    Sequence& sequence = *entries[i].sequence;
    if (!entries[i].samples || !sequence.request.constraint ||
        sequence.state != State::kRunning) {
      continue;
    }
    const auto length = static_cast<int32_t>(sequence.tokens.size());
    const int32_t seen = std::exchange(sequence.constrained_length, length);
    orders.push_back({entries[i].sequence,
                      i,
                      sequence.seat,
                      length,
                      {sequence.tokens.begin() + seen, sequence.tokens.end()}});
  }
  return orders;
}

void Scheduler::CompleteLayers(int64_t bytes) {
  for (const Work& work : in_flight_.front().work) {
    Sequence& sequence = *work.sequence;
    if (work.samples && sequence.state == State::kRunning) {
      Announce(sequence, options_.layout.PagesFor(sequence.prompt_length()),
               bytes);
    }
  }
}

void Scheduler::Complete(const StepResult& result) {
  const Flight flight = std::move(in_flight_.front());
  in_flight_.pop_front();
  std::vector<kernels::Verdict> verdicts;
  size_t next = 0;
  size_t scored = 0;
  for (const Work& work : flight.work) {
    Sequence& sequence = *work.sequence;
    const auto scores = result.scores.subspan(scored, work.scores);
    scored += work.scores;
    const Outcome* outcome =
        work.samples ? &result.outcomes.at(next++) : nullptr;
    --sequence.steps_in_flight;
    if (work.samples) --sequence.samples_in_flight;
    if (sequence.state == State::kDone) {
      Remove(sequence);  // It ended while this step ran.
      continue;
    }
    stats_.prompt_tokens_computed += std::clamp(
        sequence.prompt_length() - sequence.slots.computed(), 0, work.rows);
    sequence.slots.Settle(work.rows, work.drafts);
    sequence.pages.Slide(sequence.slots.computed());
    if (!Score(sequence, scores)) continue;
    if (outcome == nullptr) {
      AnnounceComputed(sequence);
      continue;
    }
    if (work.generates) verdicts.push_back(outcome->verdict);
    Commit(sequence, *outcome);
  }
  BATON_CHECK(next == result.outcomes.size());
  stats_.busy_seconds += result.seconds;
  stats_.generating_seconds += result.seconds * flight.load.requests;
  if (flight.load.other_rows > flight.load.requests) {
    recent_rows_ = kRecentShare * recent_rows_ + flight.load.other_rows;
    recent_seconds_ = kRecentShare * recent_seconds_ + result.seconds;
  }
  if (flight.load.requests == 0) return;
  const bool was_untried = budget_.stats().attempts < kFairTrial;
  budget_.Observe(flight.load, verdicts, result.seconds);
  if (const SpeculationStats& drafts = budget_.stats();
      options_.drafter_keeps_state && was_untried &&
      drafts.attempts >= kFairTrial && drafts.accepted[0] == 0) {
    LogWarning(
        "no draft was accepted in {} attempts: the drafter's weights may be "
        "damaged, or trained for another model",
        drafts.attempts);
  }
}

bool Scheduler::Score(Sequence& sequence,
                      std::span<const kernels::SampleResult> scores) {
  for (const kernels::SampleResult& score : scores) {
    if (score.token == kernels::kNoToken) {
      ++stats_.non_finite_logits;
      Fail(sequence, Internal("the model's logits are not finite"));
      return false;
    }
    sequence.prompt_scores.push_back(
        TokenOf(score, sequence.request.sampling.top_logprobs));
  }
  return true;
}

// Takes the tokens one by one, so that those after a stop token are never seen
// or cached.
void Scheduler::Commit(Sequence& sequence, const Outcome& outcome) {
  for (const kernels::SampleResult& sampled : outcome.tokens) {
    if (sampled.token == kernels::kNoToken) {
      if (!sequence.mask_failure.ok())
        return Fail(sequence, sequence.mask_failure);
      ++stats_.non_finite_logits;
      Fail(sequence, Internal("no token can be sampled: the model's logits "
                              "are not finite, or every token is banned"));
      return;
    }
    if (&sampled != outcome.tokens.data()) sequence.slots.KeepDraft();
    AnnounceComputed(sequence);
    ++stats_.tokens_generated;
    Accept(sequence, TokenOf(sampled, sequence.request.sampling.top_logprobs),
           outcome.draft_state);
    if (sequence.state != State::kRunning) return;
  }
  sequence.pages.Shrink(PagesForStep(sequence, 0));
  sequence.pages.Slide(sequence.slots.computed());
}

void Scheduler::Accept(Sequence& sequence, Token token,
                       std::string_view draft_state) {
  sequence.pages.Publish(
      std::span(sequence.keys)
          .first(sequence.slots.computed() / options_.layout.page_size));
  sequence.tokens.push_back(token.id);
  ExtendPrefixKeys(sequence.request.cache_salt, sequence.tokens,
                   sequence.request.images, options_.layout.page_size,
                   sequence.keys);
  Finish finish = Finish::kNotYet;
  if (std::ranges::binary_search(sequence.request.stop_tokens, token.id)) {
    finish = Finish::kStop;
  } else if (std::ssize(sequence.tokens) - sequence.prompt_length() >=
             sequence.request.max_tokens) {
    finish = Finish::kLength;
  }
  if (sequence.hand_off == HandOff::kExport) {
    holding_.push_back(
        *std::ranges::find(seated_, &sequence, &SequencePtr::get));
    Unseat(sequence);
    sequence.state = State::kHolding;
  } else if (finish != Finish::kNotYet) {
    Remove(sequence);
  }
  sequence.mailbox.Post([&](Update& update) {
    if (!sequence.prompt_scores.empty())
      update.prompt_scores = std::exchange(sequence.prompt_scores, {});
    update.tokens.push_back(std::move(token));
    update.finish = finish;
    update.draft_state = draft_state;
    update.cached_tokens = *sequence.cached_tokens;
  });
}

void Scheduler::AnnounceComputed(Sequence& sequence) {
  const CacheLayout& layout = options_.layout;
  const int32_t positions = sequence.slots.computed();
  Announce(sequence,
           positions == sequence.prompt_length() ? layout.PagesFor(positions)
                                                 : positions / layout.page_size,
           layout.page_bytes);
}

void Scheduler::Announce(Sequence& sequence, int32_t end_page,
                         int64_t end_byte) {
  if (sequence.hand_off != HandOff::kExport ||
      end_byte <= sequence.bytes_announced)
    return;
  const Request& request = sequence.request;
  const FirstPages first{request.first_exported_page,
                         request.first_exported_window_page};
  const PageRange range{sequence.pages_announced, end_page};
  std::vector<int32_t> pages = sequence.pages.HandedOff(first, range);
  if (pages.empty()) return;
  sequence.mailbox.Post([&](Update& update) {
    update.finished.push_back(
        {.pages = std::move(pages),
         .offset = sequence.bytes_announced,
         .bytes = end_byte - sequence.bytes_announced,
         .rank = options_.rank,
         .tables = sequence.pages.TablesHandedOff(first, range)});
  });
  sequence.bytes_announced = end_byte;
  if (end_byte == options_.layout.page_bytes) {
    sequence.pages_announced = end_page;
    sequence.bytes_announced = 0;
  }
}

}  // namespace baton
