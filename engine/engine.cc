#include "engine/engine.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/log.h"
#include "common/status.h"
#include "engine/cache/host_memory.h"

namespace baton {
namespace {

using Clock = std::chrono::steady_clock;

// How soon a new request joins the device's queue while a step is running.
constexpr std::chrono::microseconds kPollInterval(500);
// When the queue is full only a stop can come, and each waking takes a core
// from the CPU back end.
constexpr std::chrono::microseconds kFullPollInterval(50'000);
// A longer gap between checks means that the whole process was paused, which
// says nothing of the device.
constexpr std::chrono::milliseconds kLongestCheckGap(250);

// "3", or "3+0+2+1" for the steps of four ranks.
std::string CountsOf(const std::vector<Step>& steps) {
  std::string counts;
  for (const Step& step : steps)
    counts +=
        fmt::format("{}{}", counts.empty() ? "" : "+", step.entries.size());
  return counts;
}

}  // namespace

template <typename Change>
void Engine::Poke(const Change& change) {
  const absl::MutexLock lock(&mutex_);
  change();
  changed_ = true;
}

Ticket::~Ticket() {
  engine_.Poke([&] { scheduler_.Remove(*sequence_); });
}

std::optional<Update> Ticket::Wait(std::chrono::milliseconds timeout) {
  return sequence_->mailbox.Take(timeout);
}

void Ticket::FinishImport(Continuation continuation) {
  engine_.Poke(
      [&] { scheduler_.FinishImport(*sequence_, std::move(continuation)); });
}

void Ticket::AbandonImport(int32_t pages_filled) {
  engine_.Poke([&] { scheduler_.AbandonImport(sequence_, pages_filled); });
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
          .image_fill_token = plan.config.image_fill_token,
          .host_pages = plan.host_pages};
}

Engine::Engine(LoadedModel& model, kernels::Device& device,
               const SchedulerOptions& options)
    : model_(model),
      plan_(model.plan()),
      runners_(plan_.shard.parallelism.data_parallel
                   ? RunOwnSteps(model.runner(), *model.group())
                   : RunSharedSteps(model.runner(), model.group())),
      masks_(plan_.max_running, plan_.config.vocab_size),
      schedulers_(options, plan_.shard.parallelism.pools()),
      loop_([this, &device] {
        device.BindThread();
        const absl::Status status = RunSteps();
        const absl::MutexLock lock(&mutex_);
        Stop(status);
      }) {
  if (options.host_pages == 0) return;
  BATON_CHECK(options.host_pages <= plan_.host_pages);
  for (int32_t rank = 0; rank < plan_.shard.parallelism.pools(); ++rank) {
    copiers_.emplace_back([this, &device, rank] {
      device.BindThread();
      Abort(RunCopies(rank));
    });
  }
}

Engine::~Engine() { Abort(Unavailable("the worker is stopping")); }

void Engine::Abort(const absl::Status& cause) {
  const absl::MutexLock lock(&mutex_);
  Stop(cause);
}

void Engine::Stop(const absl::Status& cause) {
  health_.Update(cause);
  // Whatever the cause, another worker could serve them.
  schedulers_.FailAll(Unavailable("{}", MessageOf(health_)));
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
  BATON_ASSIGN_OR_RETURN(Scheduler * scheduler, schedulers_.Add(sequence));
  changed_ = true;
  return std::unique_ptr<Ticket>(
      new Ticket(*this, *scheduler, std::move(sequence)));
}

SchedulerStats Engine::stats() const {
  const absl::MutexLock lock(&mutex_);
  return schedulers_.stats();
}

std::vector<SchedulerStats> Engine::StatsOfEach() const {
  const absl::MutexLock lock(&mutex_);
  return schedulers_.StatsOfEach();
}

std::vector<RequestReport> Engine::Report() const {
  const absl::MutexLock lock(&mutex_);
  return schedulers_.Report();
}

int32_t Engine::FlushCache() {
  const absl::MutexLock lock(&mutex_);
  changed_ = true;
  return schedulers_.FlushCache();
}

CacheChanges Engine::CacheChangesSince(std::optional<int64_t> cursor) {
  const absl::MutexLock lock(&mutex_);
  return schedulers_.CacheChangesSince(cursor);
}

CacheChanges Engine::HostChangesSince(std::optional<int64_t> cursor) {
  const absl::MutexLock lock(&mutex_);
  return schedulers_.HostChangesSince(cursor);
}

ImageCounts Engine::image_counts() const {
  const ImageCounts own = model_.image_counts();
  const ImageCounts others = runners_->images_elsewhere();
  return {own.encoded + others.encoded, own.reused + others.reused};
}

absl::Status Engine::CheckHealth(std::chrono::milliseconds step_timeout) {
  const absl::MutexLock lock(&mutex_);
  const Clock::time_point now = Clock::now();
  const Clock::duration gap = std::min<Clock::duration>(
      now - std::exchange(checked_at_, now), kLongestCheckGap);
  const char* stuck = nullptr;
  for (auto& [rank, time] : copying_) {
    if ((time += gap) > step_timeout) stuck = "a copy of host cache pages";
  }
  if (stalled_ && (*stalled_ += gap) > step_timeout) stuck = "a step";
  if (stuck != nullptr) {
    Stop(Unavailable(
        "the worker is stuck: {} has not finished in {} s (--step-timeout)",
        stuck, std::chrono::duration<double>(step_timeout).count()));
  }
  return health_;
}

// Step n + 1 is launched before step n's results are read, so the device never
// waits for the host.
absl::Status Engine::RunSteps() {
  for (;;) {
    const bool idle = runners_->idle();
    BATON_ASSIGN_OR_RETURN(const std::vector<Step> steps, NextSteps(idle));
    if (!steps.empty()) {
      BATON_RETURN_IF_ERROR(runners_->Launch(steps));
      LogDebug("launched a step of {} sequences", CountsOf(steps));
    }
    if (!steps.empty() || idle) continue;

    // Collect waits for one data-parallel rank, and must poll the others.
    const bool full =
        !plan_.shard.parallelism.data_parallel && !runners_->has_room();
    BATON_ASSIGN_OR_RETURN(
        const std::optional<RankProgress> news,
        runners_->Collect(full ? kFullPollInterval : kPollInterval));
    if (!news) continue;
    const auto& [rank, progress] = *news;
    if (progress.drafts_to_mask) {
      BATON_RETURN_IF_ERROR(Mask(rank, *progress.drafts_to_mask));
      continue;
    }
    if (progress.result) LogDebug("finished a step");
    const absl::MutexLock lock(&mutex_);
    stalled_.emplace(0);
    if (progress.result) {
      schedulers_[rank].Complete(*progress.result);
      changed_ = true;
    } else {
      schedulers_[rank].CompleteLayers(progress.finished_bytes);
    }
  }
}

absl::Status Engine::RunCopies(int32_t rank) {
  HostMemory& memory = *model_.host_memory();
  const auto wakes = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !health_.ok() || schedulers_[rank].host_tier().has_work();
  };
  for (;;) {
    PageCopy copy;
    {
      const absl::MutexLock lock(&mutex_, absl::Condition(&wakes));
      BATON_RETURN_IF_ERROR(health_);
      copy = schedulers_[rank].host_tier().BeginCopy(memory.pages_at_once());
      copying_[rank] = {};
    }
    const Clock::time_point start = Clock::now();
    BATON_RETURN_IF_ERROR(memory.Copy(rank, copy));
    const std::chrono::duration<double> time = Clock::now() - start;
    const absl::MutexLock lock(&mutex_);
    copying_.erase(rank);
    schedulers_[rank].host_tier().FinishCopy(time.count());
    // An admission that fails can cause an empty copy, which must not retry it.
    changed_ |= !copy.pool_pages.empty();
  }
}

absl::Status Engine::Mask(int32_t rank,
                          const std::vector<std::vector<int32_t>>& drafts) {
  std::vector<MaskOrder> orders;
  {
    const absl::MutexLock lock(&mutex_);
    orders = schedulers_[rank].OrderMasks();
  }
  masks_.Clear();
  for (const MaskOrder& order : orders) {
    const absl::Status status = masks_.Add(order, drafts[order.entry]);
    const absl::MutexLock lock(&mutex_);
    stalled_.emplace(0);  // A slow grammar is no stuck device.
    if (!status.ok()) schedulers_[rank].Fail(*order.sequence, status);
  }
  return runners_->Sample(rank, masks_);
}

absl::StatusOr<std::vector<Step>> Engine::NextSteps(bool idle) {
  const absl::MutexLock lock(&mutex_);
  if (idle) {
    stalled_.reset();
    mutex_.Await(absl::Condition(&changed_));
    stalled_.emplace(0);
  }
  BATON_RETURN_IF_ERROR(health_);
  if (!changed_ || !runners_->has_room()) return std::vector<Step>();
  std::vector<Step> steps = schedulers_.Schedule();
  changed_ = !steps.empty();
  return steps;
}

}  // namespace baton
