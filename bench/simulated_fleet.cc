#include "bench/simulated_fleet.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "common/status.h"
#include "engine/scheduler.h"
#include "engine/speculation/step_costs.h"

namespace baton::bench {
namespace {

using State = Sequence::State;

constexpr int32_t kPageSize = 64;
constexpr int64_t kBytesPerToken = 147456;  // Qwen3-8B's.
constexpr int32_t kPoolPages = 500'000;     // So many that none is evicted.
constexpr int32_t kMaxRunning = 256;
constexpr int32_t kMaxWaiting = 1 << 16;
constexpr int32_t kLocalPrefillTokens = 64;
constexpr double kStatusInterval = 0.25;
constexpr double kCacheInterval = 0.05;
// The first is assumed, for RDMA, and the second was measured.
constexpr double kLinkBytesPerSecond = 20e9;
constexpr double kHandOffSeconds = 1.4e-3;

// Qwen3-8B's shape on an H200, from docs/performance.md and
// docs/kernels/attention.md.
double SecondsOf(const Step& step) {
  static const CostCurve kByRows = {
      {1, 4.21e-3},   {8, 4.42e-3},   {32, 5.13e-3}, {64, 5.30e-3},
      {128, 6.14e-3}, {256, 9.12e-3}, {4096, 95e-3}};
  constexpr double kPerKeyRead = 36 * 545e-6 / (64 * 8192);
  constexpr double kPerRowAndKey = 36 * 992e-6 / (4096 * 6144);
  int32_t rows = 0;
  double attention = 0;
  for (const StepEntry& entry : step.entries) {
    rows += entry.rows;
    attention += (entry.reach - entry.rows / 2.0) *
                 std::max(kPerKeyRead, entry.rows * kPerRowAndKey);
  }
  return Interpolate(kByRows, rows) + attention;
}

v1::WorkerStatus StatusOf(const SchedulerStats& stats) {
  v1::WorkerStatus status;
  status.mutable_model()->set_max_context(INT32_MAX);
  status.set_page_size(kPageSize);
  status.set_page_bytes(kPageSize * kBytesPerToken);
  status.set_pages_total(kPoolPages);
  status.set_pages_pinned(stats.pages.pinned);
  status.set_max_running(kMaxRunning);
  status.set_max_waiting(kMaxWaiting);
  status.set_local_prefill_tokens(kLocalPrefillTokens);
  status.set_requests(stats.requests);
  status.set_prompt_tokens_queued(stats.prompt_tokens_queued);
  status.set_prompt_tokens_per_second(stats.prompt_tokens_per_second);
  return status;
}

struct Job {
  double arrived_at = 0;
  std::optional<double> first_token_at;
  router::Placement placement;
  Scheduler::SequencePtr decoding;
  Scheduler::SequencePtr exporting;
  double pulled_at = 0;  // At the earliest, with the link to itself.
};

struct Worker {
  Scheduler scheduler{{.layout = {.page_size = kPageSize, .page_bytes = 1},
                       .pool_pages = kPoolPages,
                       .chunk_tokens = 4096,
                       .max_running = kMaxRunning,
                       .max_waiting = kMaxWaiting,
                       .local_prefill_tokens = kLocalPrefillTokens}};
  std::list<std::shared_ptr<Job>> jobs;
  bool running = false;
  double busy_seconds = 0;
  std::optional<int64_t> cursor;
};

class Fleet {
 public:
  explicit Fleet(const Deployment& deployment)
      : deployment_(deployment),
        workers_(deployment.prefill_workers + deployment.decode_workers),
        placer_(LinkedPlacer(Roles())) {}

  Replayed Run(const std::vector<TraceRequest>& trace) {
    const auto arrival = [&](const TraceRequest& request) {
      return (request.timestamp_ms - trace.front().timestamp_ms) / 1000 /
             deployment_.speed_up;
    };
    double prompt_tokens = 0;
    for (const TraceRequest& request : trace) {
      At(arrival(request), [this, &request] { Arrive(request); });
      prompt_tokens += request.input_length;
    }
    Every(kStatusInterval, &Fleet::ReportStatus);
    Every(kCacheInterval, &Fleet::ReportCache);
    while (outcome_.latencies.size() < trace.size()) {
      const auto event = events_.extract(events_.begin());
      now_ = event.key();
      event.mapped()();
    }

    outcome_.seconds = arrival(trace.back());
    outcome_.reuse = 1;
    for (int i = 0; i < std::ssize(workers_); ++i) {
      outcome_.reuse -=
          static_cast<double>(
              workers_[i].scheduler.stats().prompt_tokens_computed) /
          prompt_tokens;
      if (IsPrefill(i) || deployment_.prefill_workers == 0)
        outcome_.busy.push_back(workers_[i].busy_seconds / outcome_.seconds);
    }
    return outcome_;
  }

 private:
  bool IsPrefill(int index) const {
    return index < deployment_.prefill_workers;
  }

  std::vector<bool> Roles() const {
    std::vector<bool> is_prefill(workers_.size());
    std::fill_n(is_prefill.begin(), deployment_.prefill_workers, true);
    return is_prefill;
  }

  void At(double time, std::function<void()> event) {
    events_.emplace(time, std::move(event));
  }

  void Every(double interval, void (Fleet::*report)(int)) {
    for (int i = 0; i < std::ssize(workers_); ++i) (this->*report)(i);
    At(now_ + interval, [=, this] { Every(interval, report); });
  }

  void ReportStatus(int index) {
    placer_.OnStatus(index, StatusOf(workers_[index].scheduler.stats()));
  }

  void ReportCache(int index) {
    Worker& worker = workers_[index];
    const CacheChanges changes =
        worker.scheduler.pool().ChangesSince(worker.cursor);
    worker.cursor = changes.cursor;
    v1::CacheEvents events;
    events.set_reset(changes.reset);
    events.mutable_added()->Add(changes.added.begin(), changes.added.end());
    events.mutable_removed()->Add(changes.removed.begin(),
                                  changes.removed.end());
    placer_.OnCache(index, events);
  }

  void Arrive(const TraceRequest& request) {
    std::vector<int32_t> prompt = PromptTokens(request);
    const auto job = std::make_shared<Job>(Job{.arrived_at = now_});
    if (deployment_.round_robin) {
      job->placement = {.decode = deployment_.prefill_workers +
                                  turn_ % deployment_.decode_workers,
                        .prefill = turn_ % deployment_.prefill_workers};
      ++turn_;
    } else {
      job->placement = placer_.Assign(DemandOf(prompt, request)).value();
    }
    job->decoding = std::make_shared<Sequence>(
        Request{.prompt = std::move(prompt),
                .max_tokens = std::max(1, request.output_length)},
        job->placement.prefill ? HandOff::kImport : HandOff::kNone, kPageSize);
    Submit(job->placement.decode, job, job->decoding);
  }

  void Submit(int index, const std::shared_ptr<Job>& job,
              const Scheduler::SequencePtr& sequence) {
    BATON_CHECK(workers_[index].scheduler.Add(sequence).ok());
    workers_[index].jobs.push_back(job);
    Poke(index);
  }

  // Starts a step if it can, and acts on what has become of its requests.
  void Poke(int index) {
    Worker& worker = workers_[index];
    if (worker.running) return;
    if (const std::optional<Step> step = worker.scheduler.Schedule())
      Launch(index, *step);
    worker.jobs.remove_if([&](const std::shared_ptr<Job>& job) {
      return IsPrefill(index) ? FollowExport(job) : FollowDecoding(job);
    });
  }

  void Launch(int index, const Step& step) {
    Worker& worker = workers_[index];
    static constexpr kernels::SampleResult kToken = {};
    StepResult result{.seconds = SecondsOf(step)};
    for (const StepEntry& entry : step.entries) {
      if (entry.sampling) result.outcomes.push_back({.tokens = {&kToken, 1}});
    }
    worker.running = true;
    worker.busy_seconds += result.seconds;
    const double end = now_ + result.seconds;
    At(end, [this, index, result = std::move(result)] {
      workers_[index].scheduler.Complete(result);
      workers_[index].running = false;
      Poke(index);
    });
  }

  // These two return whether the worker is done with the job.
  bool FollowDecoding(const std::shared_ptr<Job>& job) {
    const Sequence& sequence = *job->decoding;
    const int32_t length = sequence.prompt_length();
    if (sequence.state == State::kImporting && !job->exporting) {
      job->pulled_at = now_ + (length - sequence.slots.computed()) *
                                  (kBytesPerToken / kLinkBytesPerSecond);
      job->exporting = std::make_shared<Sequence>(
          Request{.prompt = sequence.tokens, .max_tokens = 1}, HandOff::kExport,
          kPageSize);
      Submit(job->placement.prefill.value(), job, job->exporting);
    }
    const int64_t outputs = std::ssize(sequence.tokens) - length;
    if (outputs > 0) NoteFirstToken(*job);
    if (sequence.state != State::kDone) return false;
    const double first = job->first_token_at.value();
    outcome_.latencies.push_back(
        {first - job->arrived_at,
         (now_ - first) /
             static_cast<double>(std::max<int64_t>(1, outputs - 1))});
    if (!deployment_.round_robin) placer_.OnEnd(job->placement);
    return true;
  }

  bool FollowExport(const std::shared_ptr<Job>& job) {
    if (job->exporting->state != State::kHolding) return false;
    At(std::max(now_, job->pulled_at) + kHandOffSeconds, [this, job] {
      const router::Placement& placement = job->placement;
      workers_[placement.prefill.value()].scheduler.Remove(*job->exporting);
      workers_[placement.decode].scheduler.FinishImport(*job->decoding, {});
      NoteFirstToken(*job);
      Poke(placement.decode);
    });
    return true;
  }

  void NoteFirstToken(Job& job) {
    if (job.first_token_at) return;
    job.first_token_at = now_;
    if (!deployment_.round_robin) placer_.OnPromptDone(job.placement);
  }

  const Deployment deployment_;
  std::deque<Worker> workers_;
  router::Placer placer_;
  std::multimap<double, std::function<void()>> events_;
  double now_ = 0;
  int turn_ = 0;
  Replayed outcome_;
};

}  // namespace

Replayed Simulate(const std::vector<TraceRequest>& trace,
                  const Deployment& deployment) {
  return Fleet(deployment).Run(trace);
}

router::Placer LinkedPlacer(const std::vector<bool>& is_prefill) {
  router::Placer placer(is_prefill);
  v1::LinkPath path;
  path.set_kind("rdma");
  for (int i = 0; i < std::ssize(is_prefill); ++i) {
    placer.OnStatus(i, StatusOf({}));
    placer.SetUsable(i, true);
    for (int other = 0; other < std::ssize(is_prefill); ++other) {
      if (!is_prefill[i] && is_prefill[other]) placer.SetLink(i, other, &path);
    }
  }
  return placer;
}

router::Demand DemandOf(std::span<const int32_t> prompt,
                        const TraceRequest& request) {
  return {.prompt_tokens = std::ssize(prompt),
          .output_tokens = request.output_length,
          .pages = router::PagesOf("", prompt, kPageSize)};
}

}  // namespace baton::bench
