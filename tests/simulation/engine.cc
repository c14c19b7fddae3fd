#include "tests/simulation/engine.h"

#include <algorithm>
#include <utility>

#include "common/status.h"
#include "engine/step_runner.h"

namespace baton::simulation {

Ticket::Ticket(Engine& engine, Scheduler::SequencePtr sequence, Action wake)
    : engine_(engine), sequence_(std::move(sequence)), wake_(std::move(wake)) {
  engine_.tickets_.push_back(this);
}

Ticket::~Ticket() {
  if (sequence_->state != Sequence::State::kDone &&
      sequence_->steps_in_flight > 0) {
    engine_.context_.Note(engine_.node_, "cancelled under a step in flight");
  }
  std::erase(engine_.tickets_, this);
  engine_.scheduler_.Remove(*sequence_);
  engine_.Poke();
}

std::optional<Update> Ticket::Take() {
  if (!std::exchange(changed_, false)) return std::nullopt;
  return sequence_->mailbox.Take(0ms);
}

void Ticket::FinishImport(Continuation continuation) {
  engine_.scheduler_.FinishImport(*sequence_, std::move(continuation));
  engine_.Poke();
}

void Ticket::AbandonImport(int32_t pages_filled) {
  engine_.scheduler_.AbandonImport(sequence_, pages_filled);
  engine_.Poke();
}

void Ticket::WakeIfChanged() {
  const Marks marks{sequence_->state, sequence_->tokens.size(),
                    sequence_->pages_announced, sequence_->bytes_announced};
  if (std::exchange(marks_, marks) == marks) return;
  changed_ = true;
  engine_.context_.clock.After(engine_.context_.Jitter(), wake_);
}

Engine::Engine(Context& context, int node, Process& process,
               const SchedulerOptions& options)
    : context_(context),
      node_(node),
      options_(options),
      loop_(process),
      scheduler_(options),
      device_(std::make_shared<ModelDevice>(options.pool_pages + 1, options)) {}

absl::StatusOr<std::unique_ptr<Ticket>> Engine::Submit(Request request,
                                                       HandOff hand_off,
                                                       Action wake) {
  if (hand_off == HandOff::kExport) request.max_tokens = 1;
  auto sequence = std::make_shared<Sequence>(std::move(request), hand_off,
                                             options_.layout.page_size);
  BATON_RETURN_IF_ERROR(scheduler_.Add(sequence));
  sequences_.push_back(sequence);
  Poke();
  return std::make_unique<Ticket>(*this, std::move(sequence), std::move(wake));
}

void Engine::Poke() {
  for (Ticket* ticket : tickets_) ticket->WakeIfChanged();
  if (std::exchange(poked_, true)) return;
  loop_.After(context_.Jitter(), [this] { Launch(); });
}

void Engine::Launch() {
  const int64_t preemptions = stats().preemptions;
  while (std::ssize(steps_) < StepRunner::kMaxStepsInFlight) {
    std::optional<Step> step = scheduler_.Schedule();
    if (!step) break;
    for (const StepEntry& entry : step->entries) {
      if (!entry.images.empty()) ++context_.tally["an image was run"];
    }
    steps_.push_back(*std::move(step));
    if (steps_.size() == 1) {
      AwaitLayer();
    } else {
      ++context_.tally["two steps in flight"];
    }
  }
  if (stats().preemptions > preemptions) context_.Note(node_, "preempted");
  for (Ticket* ticket : tickets_) ticket->WakeIfChanged();
  poked_ = false;
}

// A layer's writes land at its end, as late as they can.
void Engine::AwaitLayer() {
  loop_.After(context_.deployment.step_cost(steps_.front()) / kLayers,
              [this] { OnLayer(); });
}

void Engine::OnLayer() {
  const Step& step = steps_.front();
  if (device_->layers_run() + 1 == kLayers) {
    const StepResult result = device_->Finish(step);
    for (const Outcome& outcome : result.outcomes) {
      if (outcome.verdict.accepted > 0) ++context_.tally["drafts accepted"];
    }
    scheduler_.Complete(result);
    steps_.pop_front();
    Poke();
  } else {
    device_->RunLayer(step);
    if (std::ranges::any_of(step.entries, &StepEntry::awaited) &&
        !context_.random.OneIn(4)) {
      scheduler_.CompleteLayers(options_.layout.page_bytes / kLayers *
                                device_->layers_run());
      Poke();
    }
  }
  if (!steps_.empty()) AwaitLayer();
}

void Engine::CheckPages() {
  std::erase_if(sequences_, [](const auto& weak) { return weak.expired(); });
  held_.assign(options_.pool_pages, false);
  int32_t held = 0;
  for (const std::weak_ptr<const Sequence>& weak : sequences_) {
    for (const int32_t page : weak.lock()->pages.ids()) {
      held += held_.at(page) ? 0 : 1;
      held_[page] = true;
    }
  }
  const PageCounts pages = stats().pages;
  context_.Require(
      pages.pinned == held &&
          pages.free + pages.cached + held == options_.pool_pages,
      "node {} has {} pages free, {} cached and {} pinned, and {} are held",
      node_, pages.free, pages.cached, pages.pinned, held);
}

}  // namespace baton::simulation
