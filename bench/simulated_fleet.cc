#include "bench/simulated_fleet.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>

#include "cli/bench/random.h"
#include "cli/sizing/costs.h"
#include "cli/sizing/sample_of_status.h"
#include "common/status.h"
#include "engine/scheduler.h"
#include "router/placer.h"

namespace baton::bench {
namespace {

using sizing::kDecode;
using sizing::kPrefill;
using sizing::Role;
using State = Sequence::State;

constexpr int64_t kBytesPerToken = 147456;  // Qwen3-8B's.
constexpr int32_t kMaxWaiting = 1 << 16;
constexpr int32_t kLocalPrefillTokens = 64;
constexpr double kStatusInterval = 0.25;
constexpr double kCacheInterval = 0.05;
// The first is assumed, for RDMA, and the second was measured.
constexpr double kLinkBytesPerSecond = 20e9;
constexpr double kHandOffSeconds = 1.4e-3;
// Of each role, in a fleet that is resized.
constexpr int kPlaces = 48;

double SecondsOf(const Step& step) {
  static const sizing::Costs kCosts = sizing::ReferenceCosts();
  int32_t rows = 0;
  double attention = 0;
  for (const StepEntry& entry : step.entries) {
    rows += entry.rows;
    attention += kCosts.Attention(entry.rows, entry.reach);
  }
  return kCosts.Rows(rows) + attention;
}

v1::WorkerStatus StatusOf(const SchedulerStats& stats, const Deployment& from) {
  v1::WorkerStatus status;
  status.mutable_model()->set_max_context(INT32_MAX);
  status.set_page_size(from.page_size);
  status.set_page_bytes(from.page_size * kBytesPerToken);
  status.set_pages_total(from.pool_tokens / from.page_size);
  status.set_pages_pinned(stats.pages.pinned);
  status.set_max_running(kMaxRunning);
  status.set_max_waiting(kMaxWaiting);
  status.set_local_prefill_tokens(kLocalPrefillTokens);
  status.set_requests(stats.requests);
  status.set_requests_waiting(stats.requests_waiting);
  status.set_prompt_tokens_queued(stats.prompt_tokens_queued);
  status.set_prompt_tokens_per_second(stats.prompt_tokens_per_second);
  status.set_requests_received(stats.requests_received);
  status.set_prompt_tokens_received(stats.prompt_tokens_received);
  status.set_prompt_tokens_computed(stats.prompt_tokens_computed);
  status.set_tokens_generated(stats.tokens_generated);
  status.set_busy_seconds(stats.busy_seconds);
  status.set_generating_seconds(stats.generating_seconds);
  return status;
}

// A hash id already stands for a whole prefix, so keys can come straight from
// it. Making up tokens and hashing them would be most of a simulation's time.
std::vector<PrefixKey> KeysOf(const TraceRequest& request, int32_t page_size) {
  std::vector<PrefixKey> keys(request.input_length / page_size);
  for (size_t page = 0; page < keys.size(); ++page) {
    const size_t block = page * page_size / kMooncakeBlockTokens;
    Random random(block < request.hash_ids.size()
                      ? request.hash_ids[block]
                      : ~static_cast<uint64_t>(request.line),
                  page);
    const uint64_t words[] = {random.Next(), random.Next(), random.Next(),
                              random.Next()};
    std::memcpy(keys[page].data(), words, sizeof(words));
  }
  return keys;
}

Scheduler::SequencePtr SequenceOf(const TraceRequest& request,
                                  const std::vector<PrefixKey>& keys,
                                  HandOff hand_off) {
  const auto sequence = std::make_shared<Sequence>(
      Request{.prompt = std::vector<int32_t>(request.input_length),
              .max_tokens = hand_off == HandOff::kExport
                                ? 1
                                : std::max(1, request.output_length)},
      hand_off, /*page_size=*/INT32_MAX);
  sequence->tokens.back() = request.line;  // Its last page is its own.
  sequence->keys = keys;
  return sequence;
}

struct Job {
  const TraceRequest& request;
  Latency latency;
  std::optional<double> first_token_at;
  router::Placement placement;
  Scheduler::SequencePtr decoding;
  Scheduler::SequencePtr exporting;
  double pulled_at = 0;  // At the earliest, with the link to itself.
};

struct Worker {
  Worker(const Deployment& deployment, uint64_t incarnation, double ready_at)
      : scheduler(
            {.layout = {.page_size = deployment.page_size, .page_bytes = 1},
             .pool_pages = deployment.pool_tokens / deployment.page_size,
             .chunk_tokens = kChunkTokens,
             .max_running = kMaxRunning,
             .max_waiting = kMaxWaiting,
             .local_prefill_tokens = kLocalPrefillTokens}),
        incarnation(incarnation),
        ready_at(ready_at) {}

  Scheduler scheduler;
  const uint64_t incarnation;
  const double ready_at;
  v1::WorkerState state = v1::WORKER_STATE_STARTING;
  std::list<std::shared_ptr<Job>> jobs;
  int placed = 0;  // Requests that need it, whether or not they have come.
  bool running = false;
  StepResult result;  // Of the step that is running.
  std::optional<int64_t> cursor;
};

class Fleet {
 public:
  explicit Fleet(const Deployment& deployment)
      : deployment_(deployment),
        first_decode_(deployment.resize ? kPlaces : deployment.prefill_workers),
        workers_(first_decode_ +
                 (deployment.resize ? kPlaces : deployment.decode_workers)),
        placer_(LinkedPlacer(Roles())) {
    for (int i = 0; i < std::ssize(workers_); ++i) placer_.SetUsable(i, false);
    Resize({deployment.prefill_workers, deployment.decode_workers}, 0);
  }

  Replayed Run(const std::vector<TraceRequest>& trace) {
    const auto arrival = [&](const TraceRequest& request) {
      return (request.timestamp_ms - trace.front().timestamp_ms) / 1000 /
             deployment_.speed_up;
    };
    outcome_.seconds = arrival(trace.back());
    Every(kStatusInterval, [this] { ForEach(&Fleet::ReportStatus); });
    Every(kCacheInterval, [this] { ForEach(&Fleet::ReportCache); });
    if (deployment_.resize)
      Every(deployment_.resize_interval, [this] { AskForSize(); });

    double prompt_tokens = 0;
    for (auto next = trace.begin(); outcome_.latencies.size() < trace.size();) {
      if (next != trace.end() && arrival(*next) <= events_.begin()->first) {
        AdvanceTo(arrival(*next));
        prompt_tokens += next->input_length;
        Arrive(*next++);
      } else {
        const auto event = events_.extract(events_.begin());
        AdvanceTo(event.key());
        event.mapped()();
      }
    }

    outcome_.reuse = 1 - static_cast<double>(computed_) / prompt_tokens;
    for (int i = 0; i < std::ssize(workers_); ++i) {
      if (!workers_[i]) continue;
      const SchedulerStats stats = workers_[i]->scheduler.stats();
      outcome_.reuse -=
          static_cast<double>(stats.prompt_tokens_computed) / prompt_tokens;
      if (RoleOf(i) == kPrefill || first_decode_ == 0)
        outcome_.busy.push_back(stats.busy_seconds / outcome_.seconds);
    }
    return outcome_;
  }

 private:
  Role RoleOf(int index) const {
    return index < first_decode_ ? kPrefill : kDecode;
  }

  std::vector<bool> Roles() const {
    std::vector<bool> is_prefill(workers_.size());
    std::fill_n(is_prefill.begin(), first_decode_, true);
    return is_prefill;
  }

  void At(double time, std::function<void()> event) {
    events_.emplace(time, std::move(event));
  }

  void Every(double interval, const std::function<void()>& event) {
    event();
    At(now_ + interval, [=, this] { Every(interval, event); });
  }

  void AdvanceTo(double time) {
    const double counted =
        std::min(time, outcome_.seconds) - std::min(now_, outcome_.seconds);
    for (const Role role : sizing::kRoles)
      outcome_.gpu_seconds[role] += alive_[role] * counted;
    now_ = time;
  }

  void ForEach(void (Fleet::*visit)(int)) {
    for (int i = 0; i < std::ssize(workers_); ++i) {
      if (workers_[i]) (this->*visit)(i);
    }
  }

  v1::WorkerStatus Status(int index) const {
    const Worker& worker = *workers_[index];
    v1::WorkerStatus status = StatusOf(worker.scheduler.stats(), deployment_);
    status.set_incarnation(worker.incarnation);
    status.set_state(worker.state);
    status.set_role(RoleOf(index) == kPrefill ? v1::WORKER_ROLE_PREFILL
                                              : v1::WORKER_ROLE_DECODE);
    return status;
  }

  // A worker's start and its end take effect with its next report.
  void ReportStatus(int index) {
    Worker& worker = *workers_[index];
    placer_.OnStatus(index, Status(index));
    if (worker.state == v1::WORKER_STATE_STARTING && now_ >= worker.ready_at) {
      worker.state = v1::WORKER_STATE_READY;
      placer_.SetUsable(index, true);
    } else if (worker.state == v1::WORKER_STATE_DRAINING &&
               worker.placed == 0 && !worker.running) {
      computed_ += worker.scheduler.stats().prompt_tokens_computed;
      --alive_[RoleOf(index)];
      placer_.ForgetCache(index);
      workers_[index].reset();
    }
  }

  void ReportCache(int index) {
    Worker& worker = *workers_[index];
    const CacheChanges changes =
        worker.scheduler.pool().ChangesSince(worker.cursor);
    if (std::exchange(worker.cursor, changes.cursor) == changes.cursor) return;
    v1::CacheEvents events;
    events.set_reset(changes.reset);
    events.mutable_added()->Add(changes.added.begin(), changes.added.end());
    events.mutable_removed()->Add(changes.removed.begin(),
                                  changes.removed.end());
    placer_.OnCache(index, events);
  }

  void AskForSize() {
    std::vector<sizing::Sample> samples;
    for (int i = 0; i < std::ssize(workers_); ++i) {
      if (workers_[i]) samples.push_back(sizing::SampleOf(Status(i)).value());
    }
    Resize(deployment_.resize(now_, samples, asked_),
           deployment_.startup_seconds);
  }

  void Resize(const sizing::Counts& counts, double startup_seconds) {
    for (const Role role : sizing::kRoles) {
      for (; asked_[role] < counts[role]; ++asked_[role])
        Start(role, now_ + startup_seconds);
      for (; asked_[role] > counts[role]; --asked_[role]) Drain(role);
    }
  }

  void Start(Role role, double ready_at) {
    const auto place =
        std::find(workers_.begin() + (role == kPrefill ? 0 : first_decode_),
                  workers_.end(), nullptr);
    BATON_CHECK(place != workers_.end() &&
                RoleOf(static_cast<int>(place - workers_.begin())) == role);
    *place = std::make_unique<Worker>(deployment_, ++incarnations_, ready_at);
    ++alive_[role];
  }

  // As `baton scale` chooses: one that is not ready, or else the least loaded.
  void Drain(Role role) {
    const auto rank = [this](int index) {
      const Worker& worker = *workers_[index];
      return std::tuple(worker.state == v1::WORKER_STATE_READY, worker.placed,
                        -worker.ready_at);
    };
    std::optional<int> chosen;
    for (int i = 0; i < std::ssize(workers_); ++i) {
      if (workers_[i] && RoleOf(i) == role &&
          workers_[i]->state != v1::WORKER_STATE_DRAINING &&
          (!chosen || rank(i) < rank(*chosen))) {
        chosen = i;
      }
    }
    workers_[chosen.value()]->state = v1::WORKER_STATE_DRAINING;
    placer_.SetUsable(*chosen, false);
  }

  void Arrive(const TraceRequest& request) {
    const std::vector<PrefixKey> keys = KeysOf(request, deployment_.page_size);
    const auto job = std::make_shared<Job>(
        Job{.request = request, .latency = {.arrived_at = now_}});
    router::Placement& placement = job->placement;
    if (deployment_.round_robin) {
      placement = {.decode = first_decode_ + turn_ % deployment_.decode_workers,
                   .prefill = turn_ % deployment_.prefill_workers};
      ++turn_;
    } else {
      const auto pages = std::make_shared<router::PromptPages>();
      pages->page_size = deployment_.page_size;
      for (const PrefixKey& key : keys) pages->ids.push_back(IdOf(key));
      placement = placer_
                      .Assign({.prompt_tokens = request.input_length,
                               .output_tokens = request.output_length,
                               .pages = pages})
                      .value();
    }
    ++workers_[placement.decode]->placed;
    if (placement.prefill) ++workers_[*placement.prefill]->placed;
    job->decoding = SequenceOf(
        request, keys, placement.prefill ? HandOff::kImport : HandOff::kNone);
    Submit(placement.decode, job, job->decoding);
  }

  void Submit(int index, const std::shared_ptr<Job>& job,
              const Scheduler::SequencePtr& sequence) {
    BATON_CHECK(workers_[index]->scheduler.Add(sequence).ok());
    workers_[index]->jobs.push_back(job);
    Poke(index);
  }

  // Starts a step if it can, and acts on what has become of its requests.
  void Poke(int index) {
    Worker& worker = *workers_[index];
    if (worker.running) return;
    if (const std::optional<Step> step = worker.scheduler.Schedule())
      Launch(index, *step);
    worker.jobs.remove_if([&](const std::shared_ptr<Job>& job) {
      return RoleOf(index) == kPrefill ? FollowExport(job)
                                       : FollowDecoding(job);
    });
  }

  void Launch(int index, const Step& step) {
    Worker& worker = *workers_[index];
    static constexpr kernels::SampleResult kToken = {};
    worker.result.seconds = SecondsOf(step);
    worker.result.outcomes.assign(
        std::ranges::count_if(
            step.entries,
            [](const StepEntry& entry) { return entry.sampling.has_value(); }),
        {.tokens = {&kToken, 1}});
    worker.running = true;
    outcome_.busy_seconds[RoleOf(index)] += worker.result.seconds;
    At(now_ + worker.result.seconds, [this, index] {
      workers_[index]->scheduler.Complete(workers_[index]->result);
      workers_[index]->running = false;
      Poke(index);
    });
  }

  // These two return whether the worker is done with the job.
  bool FollowDecoding(const std::shared_ptr<Job>& job) {
    const Sequence& sequence = *job->decoding;
    const int32_t length = sequence.prompt_length();
    if (sequence.state == State::kImporting && !job->exporting) {
      job->latency.wait_for_decode = now_ - job->latency.arrived_at;
      job->pulled_at = now_ + (length - sequence.slots.computed()) *
                                  (kBytesPerToken / kLinkBytesPerSecond);
      job->exporting =
          SequenceOf(job->request, sequence.keys, HandOff::kExport);
      Submit(job->placement.prefill.value(), job, job->exporting);
    }
    const int64_t outputs = std::ssize(sequence.tokens) - length;
    if (outputs > 0) NoteFirstToken(*job);
    if (sequence.state != State::kDone) return false;
    job->latency.per_token =
        (now_ - job->first_token_at.value()) /
        static_cast<double>(std::max<int64_t>(1, outputs - 1));
    outcome_.latencies.push_back(job->latency);
    --workers_[job->placement.decode]->placed;
    if (!deployment_.round_robin) placer_.OnEnd(job->placement);
    return true;
  }

  bool FollowExport(const std::shared_ptr<Job>& job) {
    if (job->exporting->state != State::kHolding) return false;
    At(std::max(now_, job->pulled_at) + kHandOffSeconds, [this, job] {
      const int prefill = job->placement.prefill.value();
      const int decode = job->placement.decode;
      workers_[prefill]->scheduler.Remove(*job->exporting);
      workers_[decode]->scheduler.FinishImport(*job->decoding, {});
      NoteFirstToken(*job);
      Poke(prefill);
      Poke(decode);
    });
    return true;
  }

  void NoteFirstToken(Job& job) {
    if (job.first_token_at) return;
    job.first_token_at = now_;
    job.latency.first_token = now_ - job.latency.arrived_at;
    if (job.placement.prefill) --workers_[*job.placement.prefill]->placed;
    if (!deployment_.round_robin) placer_.OnPromptDone(job.placement);
  }

  const Deployment deployment_;
  const int first_decode_;
  std::vector<std::unique_ptr<Worker>> workers_;  // Null where there is none.
  router::Placer placer_;
  std::multimap<double, std::function<void()>> events_;
  double now_ = 0;
  int turn_ = 0;
  sizing::Counts asked_;
  sizing::Counts alive_;
  uint64_t incarnations_ = 0;
  int64_t computed_ = 0;  // Prompt tokens, by workers that have gone.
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
    placer.OnStatus(i, StatusOf({}, {}));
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
          .pages = router::PagesOf("", prompt, Deployment().page_size)};
}

}  // namespace baton::bench
