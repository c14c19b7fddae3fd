#include "worker/worker.h"

#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "common/grpc.h"
#include "common/log.h"
#include "common/log_format.h"
#include "common/protocol.h"
#include "common/signals.h"
#include "common/status.h"
#include "common/watchdog.h"
#include "group/group.h"
#include "worker/lifetime.h"
#include "worker/metrics_service.h"
#include "worker/network.h"
#include "worker/status_service.h"

namespace baton {
namespace {

using std::chrono::milliseconds;

// For the last messages of calls whose requests have ended.
constexpr milliseconds kShutdownGrace(2000);
constexpr milliseconds kExitGrace(2000);

uint64_t NewIncarnation() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

void ReportSpeculation(const DraftConfig& draft, const SpeculationStats& stats,
                       v1::WorkerStatus& status) {
  v1::Speculation& report = *status.mutable_speculation();
  report.set_drafter(std::string(NameOf(draft.kind)));
  report.set_dynamic(draft.dynamic);
  for (int32_t i = 0; i < draft.tokens; ++i) {
    report.add_proposed_by_depth(stats.proposed[i]);
    report.add_accepted_by_depth(stats.accepted[i]);
    status.set_drafts_proposed(status.drafts_proposed() + stats.proposed[i]);
    status.set_drafts_accepted(status.drafts_accepted() + stats.accepted[i]);
  }
  report.set_request_steps(stats.request_steps);
  report.set_batch(stats.latest.requests);
  report.set_depth(stats.latest.drafts.depth);
  report.set_budget(stats.latest.drafts.budget);
}

void ReportHostCache(const HostTierStats& stats, v1::HostCacheStatus& report) {
  report.set_pages_total(stats.pages.total);
  report.set_pages_cached(stats.pages.cached);
  report.set_pages_pinned(stats.pages.pinned);
  report.set_pages_saved(stats.saved);
  report.set_pages_restored(stats.restored);
  report.set_pages_missed(stats.missed);
  report.set_restore_seconds(stats.restore_seconds);
}

void ReportRanks(const Runtime& runtime, v1::WorkerStatus& status) {
  const Parallelism& parallelism = runtime.model->plan().shard.parallelism;
  status.set_ranks(parallelism.ranks);
  status.set_parallelism(parallelism.Describe());
  status.set_collectives(runtime.model->collectives());
  for (const int64_t pid : runtime.member.pids)
    status.add_rank_pids(static_cast<int32_t>(pid));
  if (!parallelism.data_parallel) return;
  for (const SchedulerStats& stats : runtime.engine->StatsOfEach()) {
    v1::RankStatus& rank = *status.add_data_parallel_ranks();
    rank.set_requests(stats.requests);
    rank.set_pages_total(stats.pages.total);
    rank.set_pages_pinned(stats.pages.pinned);
    rank.set_pages_cached(stats.pages.cached);
    rank.set_prompt_tokens_computed(stats.prompt_tokens_computed);
    rank.set_tokens_generated(stats.tokens_generated);
  }
}

}  // namespace

Worker::Worker(v1::WorkerRole role, WorkerOptions options)
    : role_(role),
      options_(std::move(options)),
      incarnation_(NewIncarnation()) {
  const std::string name =
      role == v1::WORKER_ROLE_PREFILL ? "prefill" : "decode";
  if (const int32_t rank = RankOf(options_); rank > 0) {
    options_.id = fmt::format("{}/rank-{}",
                              options_.id.empty() ? name : options_.id, rank);
  } else if (options_.id.empty()) {
    options_.id = fmt::format("{}-{:08x}", name, incarnation_ >> 32);
  }
  InitLogging(options_.id);
  SetLogFormat(options_.log_format);
}

int Worker::Run(Role& role) {
  absl::Status settings = options_.CheckAccess();
  if (settings.ok()) settings = ConfigureNetwork(options_);
  if (!settings.ok()) {
    LogError("{}", MessageOf(settings));
    return 1;
  }
  if (RankOf(options_) > 0) return RunFollower(role_, options_);

  StatusService status_service(*this, role);
  std::vector<grpc::Service*> services = role.services();
  services.push_back(&status_service);
  const absl::StatusOr<GrpcServer> grpc =
      StartGrpcServer(options_.host, options_.port, services);
  if (!grpc.ok()) {
    LogError("--port: {}", MessageOf(grpc.status()));
    return 1;
  }
  // The empty name is liveness, and this one readiness.
  const auto set_ready = [&](bool ready) {
    grpc->server->GetHealthCheckService()->SetServingStatus(
        v1::Worker::service_full_name(), ready);
  };
  set_ready(false);

  MetricsService metrics([&] { return status_service.Status(); },
                         JoinHostPort(options_.advertise_address.empty()
                                          ? options_.host
                                          : options_.advertise_address,
                                      grpc->port));
  const auto http = metrics.Listen(options_.host, options_.metrics_port);
  absl::Status status = Annotate(http.status(), "--metrics-port");
  if (status.ok()) status = Load();
  // On a thread of its own, so that it can never delay the health checks.
  const std::jthread maintenance([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(kSignalInterval))
      role.Maintain();
  });
  if (status.ok()) {
    LogInfo("ready on {}", JoinHostPort(options_.host, grpc->port));
    Runtime& loaded = *Serving().value();
    status = Serve(loaded, set_ready);
    if (!status.ok() && loaded.member.group) {
      // At once, so that routers can resume the requests elsewhere.
      loaded.engine->Abort(status);
      SetState(v1::WORKER_STATE_DOWN);
      loaded.member.group->Fail(status);
    }
  }
  if (!status.ok()) LogError("{}", MessageOf(status));
  SetState(v1::WORKER_STATE_DOWN);
  // Shutdown waits for every call, and one may be stuck in a failed device.
  const Watchdog last_resort(kShutdownGrace + kExitGrace,
                             [&] { std::_Exit(status.ok() ? 0 : 1); });
  role.Stop();
  grpc->server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  // A failed device may never finish what the destructors would wait for.
  if (!status.ok()) std::_Exit(1);
  return 0;
}

absl::Status Worker::Load() {
  BATON_ASSIGN_OR_RETURN(std::unique_ptr<Runtime> runtime,
                         StartRank(role_, options_, incarnation_,
                                   [&] { return drain_requested_.load(); }));
  const absl::MutexLock lock(&mutex_);
  runtime_ = std::move(runtime);
  state_ = v1::WORKER_STATE_READY;
  return absl::OkStatus();
}

absl::Status Worker::Serve(const Runtime& runtime,
                           const std::function<void(bool)>& set_ready) {
  using Clock = std::chrono::steady_clock;
  const milliseconds step_timeout = options_.step_timeout(
      runtime.device->info().kind == kernels::DeviceKind::kCuda);
  set_ready(true);
  std::optional<Clock::time_point> drain_deadline;
  // A drain that a call began is not cut short by the orchestrator's SIGTERM.
  for (int signals = 0;;) {
    if (WaitForStopSignal(kSignalInterval)) ++signals;
    if (DrainIsAsked(runtime)) RequestDrain();
    BATON_RETURN_IF_ERROR(runtime.Check());
    BATON_RETURN_IF_ERROR(runtime.engine->CheckHealth(step_timeout));

    if (drain_deadline) {
      // A prefill worker's request lasts until its pages have been pulled, so
      // this waits for open transfers too.
      const int32_t requests = runtime.engine->stats().requests;
      if (requests == 0) return absl::OkStatus();
      if (signals > 1 || Clock::now() >= *drain_deadline) {
        LogWarning("stopping with {} requests unfinished", requests);
        // At once, so that routers can resume them elsewhere.
        runtime.engine->Abort(Unavailable("the worker's drain has ended"));
        return absl::OkStatus();
      }
    } else if (signals > 0 || drain_requested_) {
      set_ready(false);
      SetState(v1::WORKER_STATE_DRAINING);
      LogInfo("draining for up to {} s", options_.drain_timeout_seconds);
      drain_deadline = Clock::now() + options_.drain_timeout();
    }
  }
}

void Worker::SetState(v1::WorkerState state) {
  const absl::MutexLock lock(&mutex_);
  state_ = state;
}

absl::StatusOr<Runtime*> Worker::Serving() const {
  const absl::MutexLock lock(&mutex_);
  if (state_ == v1::WORKER_STATE_READY) return runtime_.get();
  return Unavailable(
      "worker {} is {}", options_.id,
      state_ == v1::WORKER_STATE_STARTING ? "starting" : "draining");
}

Runtime* Worker::runtime() const {
  const absl::MutexLock lock(&mutex_);
  return runtime_.get();
}

v1::WorkerStatus Worker::status() const {
  v1::WorkerStatus status;
  status.set_id(options_.id);
  status.set_role(role_);
  status.set_pid(getpid());
  status.set_incarnation(incarnation_);
  status.set_protocol_version(kProtocolVersion);
  status.set_release(Version());

  const absl::MutexLock lock(&mutex_);
  status.set_state(state_);
  if (!runtime_) return status;
  const Plan& plan = runtime_->model->plan();
  const CacheLayout& layout = plan.layout;
  const SchedulerStats stats = runtime_->engine->stats();
  status.set_device(runtime_->device->info().name);
  *status.mutable_model() = runtime_->info;
  status.set_requests(stats.requests);
  status.set_requests_waiting(stats.requests_waiting);
  status.set_pages_total(stats.pages.total);
  status.set_pages_pinned(stats.pages.pinned);
  status.set_pages_cached(stats.pages.cached);
  status.set_page_size(layout.page_size);
  status.set_page_bytes(layout.page_bytes);
  status.set_prompt_tokens_computed(stats.prompt_tokens_computed);
  status.set_tokens_generated(stats.tokens_generated);
  status.set_prompt_tokens_queued(stats.prompt_tokens_queued);
  status.set_prompt_tokens_per_second(stats.prompt_tokens_per_second);
  status.set_local_prefill_tokens(runtime_->local_prefill_tokens);
  status.set_max_running(plan.max_running * plan.shard.parallelism.pools());
  status.set_max_waiting(options_.engine.max_waiting);
  status.set_requests_received(stats.requests_received);
  status.set_prompt_tokens_received(stats.prompt_tokens_received);
  status.set_busy_seconds(stats.busy_seconds);
  status.set_generating_seconds(stats.generating_seconds);
  status.set_preemptions(stats.preemptions);
  status.set_non_finite_logits(stats.non_finite_logits);
  const ImageCounts images = runtime_->engine->image_counts();
  status.set_images_encoded(images.encoded);
  status.set_images_reused(images.reused);
  ReportRanks(*runtime_, status);
  if (plan.host_pages > 0)
    ReportHostCache(stats.host, *status.mutable_host_cache());
  const DraftConfig& draft = plan.draft;
  if (role_ == v1::WORKER_ROLE_DECODE && draft.tokens > 0)
    ReportSpeculation(draft, stats.speculation, status);
  status.set_checksum_mismatches(runtime_->transfer->checksum_mismatches());
  return status;
}

void Worker::WaitWhile(v1::WorkerState state, milliseconds timeout) const {
  const absl::MutexLock lock(&mutex_);
  const auto changed = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return state_ != state;
  };
  mutex_.AwaitWithTimeout(absl::Condition(&changed), absl::FromChrono(timeout));
}

}  // namespace baton
