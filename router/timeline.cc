#include "router/timeline.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "common/headers.h"
#include "common/status.h"
#include "common/utf8.h"
#include "router/clock.h"
#include "router/field_error.h"

namespace baton::router {
namespace {

constexpr size_t kMaxMessageBytes = 400;
constexpr int kMiddleEvent = Timeline::kMaxEvents / 2;

std::string CauseOf(const absl::Status& failure) {
  return WithValidUtf8(Excerpt(MessageOf(failure), kMaxMessageBytes));
}

bool IsServersFailure(const absl::Status& outcome) {
  return absl::IsDataLoss(outcome) || absl::IsDeadlineExceeded(outcome) ||
         absl::IsInternal(outcome) || absl::IsResourceExhausted(outcome) ||
         absl::IsUnavailable(outcome);
}

std::string ResultOf(const absl::Status& outcome) {
  std::string result = absl::StatusCodeToString(outcome.code());
  if (IsServersFailure(outcome) || absl::IsCancelled(outcome)) {
    result += ": " + CauseOf(outcome);
  } else if (const auto field = outcome.GetPayload(kFieldPayload)) {
    // The message may quote the client.
    result += ": the field " + WithValidUtf8(Excerpt(std::string(*field)));
  }
  return result;
}

const char* NameOf(v1::FinishReason reason) {
  return reason == v1::FINISH_REASON_LENGTH       ? "length"
         : reason == v1::FINISH_REASON_TOOL_CALLS ? "tool_calls"
                                                  : "stop";
}

void NameWorkers(const std::vector<ChoiceProgress>& choices,
                 v1::RequestSummary& summary) {
  const auto add = [](const std::string& id, auto& ids) {
    if (!id.empty() && std::ranges::find(ids, id) == ids.end()) *ids.Add() = id;
  };
  for (const ChoiceProgress& choice : choices) {
    add(choice.prefill_id, *summary.mutable_prefill_ids());
    add(choice.decode_id, *summary.mutable_decode_ids());
  }
}

}  // namespace

Timeline::Timeline(const std::string& id, const Caller& caller)
    : arrived_at_(SteadyNow()), arrived_by_wall_clock_(absl::Now()) {
  trace_.mutable_summary()->set_id(id);
  trace_.mutable_summary()->set_key_name(WithValidUtf8(caller.key_name));
  trace_.set_trace_id(std::string(TraceIdOf(caller.traceparent)));
}

void Timeline::OnTokenized(int prompt_tokens, int choices, int priority,
                           uint64_t seed) {
  const absl::MutexLock lock(&mutex_);
  if (!trace_.result().empty()) return;
  trace_.mutable_summary()->set_prompt_tokens(prompt_tokens);
  trace_.mutable_summary()->set_priority(priority);
  trace_.mutable_sampling()->set_seed(seed);
  trace_.set_choices(choices);
  choices_.resize(choices);
  waiting_.resize(choices);
  Add(0, "tokenized", "", fmt::format("{} prompt tokens", prompt_tokens));
}

void Timeline::SetSampling(const v1::Sampling& sampling) {
  const absl::MutexLock lock(&mutex_);
  if (trace_.result().empty()) *trace_.mutable_sampling() = sampling;
}

void Timeline::OnPlaced(int choice, const std::string& decode_id,
                        const std::string& prefill_id, int resumed_tokens) {
  std::string detail = prefill_id.empty() ? "it computes the prompt itself"
                                          : "with prefill on " + prefill_id;
  if (resumed_tokens > 0)
    detail += fmt::format("; goes on after {} tokens", resumed_tokens);
  const absl::MutexLock lock(&mutex_);
  if (!trace_.result().empty()) return;
  choices_[choice] = {.decode_id = decode_id, .prefill_id = prefill_id};
  waiting_[choice] = false;
  Advance(choice, Stage::kPlaced, "placed", std::move(detail));
}

void Timeline::OnAccepted(int choice, bool failover) {
  const absl::MutexLock lock(&mutex_);
  if (Advance(choice, Stage::kAccepted, failover ? "failover" : "accepted",
              failover ? "it has taken over" : "") &&
      failover) {
    trace_.mutable_summary()->set_failovers(trace_.summary().failovers() + 1);
  }
}

void Timeline::OnFirstToken(int choice, int cached_tokens,
                            const v1::FirstTokenTimes& times) {
  std::string detail = fmt::format(
      "queue {:.3f} s, prefill {:.3f} s, transfer {:.3f} s; {} tokens cached",
      times.queue(), times.prefill(), times.transfer(), cached_tokens);
  const absl::MutexLock lock(&mutex_);
  Advance(choice, Stage::kGenerating, "first_token", std::move(detail));
}

void Timeline::OnLost(int choice, const absl::Status& failure) {
  const absl::MutexLock lock(&mutex_);
  troubled_ |= Advance(choice, Stage::kHomeless, "lost", CauseOf(failure));
}

void Timeline::OnNoWorker(int choice, const absl::Status& refusal) {
  const absl::MutexLock lock(&mutex_);
  if (!trace_.result().empty() || waiting_[choice]) return;
  waiting_[choice] = true;
  choices_[choice].stage = Stage::kHomeless;
  Add(choice, "waiting", "", CauseOf(refusal));
}

void Timeline::OnFinished(int choice, v1::FinishReason reason,
                          absl::Duration longest_gap) {
  std::string detail =
      fmt::format("{}; longest gap between tokens {:.3f} s", NameOf(reason),
                  absl::ToDoubleSeconds(longest_gap));
  const absl::MutexLock lock(&mutex_);
  Advance(choice, Stage::kFinished, "finished", std::move(detail));
}

void Timeline::OnEnd(const absl::Status& outcome, const v1::Usage& usage) {
  const absl::MutexLock lock(&mutex_);
  troubled_ |= IsServersFailure(outcome);
  trace_.set_result(ResultOf(outcome));
  Add(0, "ended", "", trace_.result());
  v1::RequestSummary& summary = *trace_.mutable_summary();
  summary.set_phase("done");
  summary.set_age_seconds(events_.back().seconds());
  summary.set_cached_tokens(usage.cached_tokens());
  summary.set_output_tokens(usage.completion_tokens());
  NameWorkers(std::exchange(choices_, {}), summary);
}

RequestView Timeline::View(bool with_events) const {
  const absl::MutexLock lock(&mutex_);
  RequestView view{.trace = trace_, .choices = choices_};
  if (view.live()) {
    view.trace.mutable_summary()->set_age_seconds(Age());
    NameWorkers(choices_, *view.trace.mutable_summary());
  }
  if (!with_events) return view;
  view.trace.set_arrived_at(absl::FormatTime(
      "%Y-%m-%dT%H:%M:%E6SZ", arrived_by_wall_clock_, absl::UTCTimeZone()));
  view.trace.mutable_events()->Add(events_.begin(), events_.end());
  if (omitted_ > 0) {
    v1::RequestTrace::Event& gap = *view.trace.mutable_events(kMiddleEvent);
    gap.set_kind("omitted");
    gap.clear_choice();
    gap.clear_worker_id();
    gap.set_detail(fmt::format("{} events", omitted_ + 1));
  }
  return view;
}

bool Timeline::troubled() const {
  const absl::MutexLock lock(&mutex_);
  return troubled_;
}

bool Timeline::Advance(int choice, Stage stage, const char* kind,
                       std::string detail) {
  if (!trace_.result().empty()) return false;
  choices_[choice].stage = stage;
  Add(choice, kind, choices_[choice].decode_id, std::move(detail));
  return true;
}

void Timeline::Add(int choice, const char* kind, const std::string& worker_id,
                   std::string detail) {
  if (std::ssize(events_) == kMaxEvents) {
    events_.erase(events_.begin() + kMiddleEvent + 1);
    ++omitted_;
  }
  v1::RequestTrace::Event& event = events_.emplace_back();
  event.set_seconds(Age());
  event.set_choice(choice);
  event.set_kind(kind);
  event.set_worker_id(worker_id);
  event.set_detail(std::move(detail));
}

double Timeline::Age() const {
  return absl::ToDoubleSeconds(SteadyNow() - arrived_at_);
}

}  // namespace baton::router
