#include "engine/engine.h"

#include <algorithm>
#include <utility>

#include "common/log.h"
#include "common/status.h"

namespace baton {
namespace {

using Clock = std::chrono::steady_clock;

// How soon a new request joins the device's queue while a step is running.
constexpr std::chrono::microseconds kPollInterval(500);
// A longer gap between checks means that the whole process was paused, which
// says nothing of the device.
constexpr std::chrono::milliseconds kLongestCheckGap(250);

}  // namespace

template <typename Change>
void Engine::Poke(const Change& change) {
  const absl::MutexLock lock(&mutex_);
  change(scheduler_);
  changed_ = true;
}

Ticket::~Ticket() {
  engine_.Poke([&](Scheduler& scheduler) { scheduler.Remove(*sequence_); });
}

std::optional<Update> Ticket::Wait(std::chrono::milliseconds timeout) {
  return sequence_->mailbox.Take(timeout);
}

void Ticket::FinishImport(Continuation continuation) {
  engine_.Poke([&](Scheduler& scheduler) {
    scheduler.FinishImport(*sequence_, std::move(continuation));
  });
}

void Ticket::AbandonImport(int32_t pages_filled) {
  engine_.Poke([&](Scheduler& scheduler) {
    scheduler.AbandonImport(sequence_, pages_filled);
  });
}

SchedulerOptions SchedulerOptionsFor(const LoadedModel& model) {
  const Plan& plan = model.plan();
  return {.layout = plan.layout,
          .pool_pages = plan.pool_pages,
          .chunk_tokens = plan.chunk_tokens,
          .max_running = plan.max_running,
          .draft_tokens = plan.draft.tokens,
          .drafter_keeps_state = model.draft_state_bytes() > 0,
          .step_costs = model.step_costs(),
          .whole_image_tokens =
              plan.config.bidirectional_images ? plan.MaxImageTokens() : 0,
          .image_fill_token = plan.config.image_fill_token};
}

Engine::Engine(LoadedModel& model, kernels::Device& device,
               SchedulerOptions options)
    : plan_(model.plan()),
      runner_(model.runner()),
      masks_(plan_.max_running, plan_.config.vocab_size),
      scheduler_(std::move(options)),
      loop_([this, &device] {
        device.BindThread();
        const absl::Status status = RunSteps();
        const absl::MutexLock lock(&mutex_);
        Stop(status);
      }) {}

Engine::~Engine() { Abort(Unavailable("the worker is stopping")); }

void Engine::Abort(const absl::Status& cause) {
  const absl::MutexLock lock(&mutex_);
  Stop(cause);
}

void Engine::Stop(const absl::Status& cause) {
  health_.Update(cause);
  // Whatever the cause, another worker could serve them.
  scheduler_.FailAll(Unavailable("{}", MessageOf(health_)));
  changed_ = true;
}

absl::StatusOr<std::unique_ptr<Ticket>> Engine::Submit(Request request,
                                                       HandOff hand_off) {
  // Only the first token is this worker's to make, whatever the peer goes on
  // to.
  if (hand_off == HandOff::kExport) request.max_tokens = 1;
  BATON_RETURN_IF_ERROR(ValidateRequest(request, plan_.config.vocab_size,
                                        plan_.max_context,
                                        plan_.MaxImageTokens()));
  request.sampling.top_logprobs =
      std::min(request.sampling.top_logprobs, plan_.config.vocab_size);
  for (const int32_t token :
       std::span(request.prompt).last(request.resumed_tokens)) {
    if (request.constraint && !request.constraint->Advance(token))
      return InvalidArgument("resumed_tokens do not fit the grammar");
  }
  auto sequence = std::make_shared<Sequence>(std::move(request), hand_off,
                                             plan_.layout.page_size);

  const absl::MutexLock lock(&mutex_);
  if (!health_.ok()) return Unavailable("{}", MessageOf(health_));
  BATON_RETURN_IF_ERROR(scheduler_.Add(sequence));
  changed_ = true;
  return std::unique_ptr<Ticket>(new Ticket(*this, std::move(sequence)));
}

SchedulerStats Engine::stats() const {
  const absl::MutexLock lock(&mutex_);
  return scheduler_.stats();
}

std::vector<RequestReport> Engine::Report() const {
  const absl::MutexLock lock(&mutex_);
  return scheduler_.Report();
}

int32_t Engine::FlushCache() {
  int32_t pages = 0;
  Poke([&](Scheduler& scheduler) { pages = scheduler.FlushCache(); });
  return pages;
}

CacheChanges Engine::CacheChangesSince(std::optional<int64_t> cursor) const {
  const absl::MutexLock lock(&mutex_);
  return scheduler_.pool().ChangesSince(cursor);
}

absl::Status Engine::CheckHealth(std::chrono::milliseconds step_timeout) {
  const absl::MutexLock lock(&mutex_);
  const Clock::time_point now = Clock::now();
  const Clock::duration gap = now - std::exchange(checked_at_, now);
  if (stalled_) {
    *stalled_ += std::min<Clock::duration>(gap, kLongestCheckGap);
    if (*stalled_ > step_timeout) {
      Stop(
          Unavailable("the worker is stuck: a step has not finished in {} s "
                      "(--step-timeout)",
                      std::chrono::duration<double>(step_timeout).count()));
    }
  }
  return health_;
}

// Step n + 1 is launched before step n's results are read, so the device never
// waits for the host.
absl::Status Engine::RunSteps() {
  for (;;) {
    const bool idle = runner_.steps_in_flight() == 0;
    BATON_ASSIGN_OR_RETURN(const std::optional<Step> step, NextStep(idle));
    if (step) {
      runner_.Launch(*step);
      LogDebug("launched a step of {} sequences", step->entries.size());
    }
    if (step || idle) continue;

    BATON_ASSIGN_OR_RETURN(const std::optional<StepRunner::Progress> progress,
                           runner_.Collect(kPollInterval));
    if (!progress) continue;
    if (progress->drafts_to_mask) {
      Mask(*progress->drafts_to_mask);
      continue;
    }
    if (progress->result) LogDebug("finished a step");
    const absl::MutexLock lock(&mutex_);
    stalled_.emplace(0);
    if (progress->result) {
      scheduler_.Complete(*progress->result);
      changed_ = true;
    } else {
      scheduler_.CompleteLayers(progress->finished_bytes);
    }
  }
}

void Engine::Mask(const std::vector<std::vector<int32_t>>& drafts) {
  std::vector<MaskOrder> orders;
  {
    const absl::MutexLock lock(&mutex_);
    orders = scheduler_.OrderMasks();
  }
  masks_.Clear();
  for (const MaskOrder& order : orders) {
    const absl::Status status = masks_.Add(order, drafts[order.entry]);
    const absl::MutexLock lock(&mutex_);
    stalled_.emplace(0);  // A slow grammar is no stuck device.
    if (!status.ok()) scheduler_.Fail(*order.sequence, status);
  }
  runner_.Sample(masks_);
}

absl::StatusOr<std::optional<Step>> Engine::NextStep(bool idle) {
  const absl::MutexLock lock(&mutex_);
  if (idle) {
    stalled_.reset();
    mutex_.Await(absl::Condition(&changed_));
    stalled_.emplace(0);
  }
  BATON_RETURN_IF_ERROR(health_);
  if (!changed_ || !runner_.has_room()) return std::nullopt;
  std::optional<Step> step = scheduler_.Schedule();
  changed_ = step.has_value();
  return step;
}

}  // namespace baton
