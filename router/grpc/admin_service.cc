#include "router/grpc/admin_service.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "baton/v1/admin.grpc.pb.h"
#include "common/grpc.h"
#include "common/log.h"
#include "common/log_level.h"
#include "common/status.h"
#include "router/clock.h"
#include "router/diagnosis.h"
#include "router/field_error.h"
#include "router/router.h"
#include "router/worker_calls.h"

namespace baton::router {
namespace {

constexpr std::chrono::seconds kSupervisorTimeout(15);
// For a worker's own report that it is draining.
constexpr absl::Duration kDrainNotice = absl::Seconds(2);

template <typename Message>
grpc::Status Reply(absl::StatusOr<Message> result, Message& response) {
  if (!result.ok()) return ToGrpc(result.status());
  response = *std::move(result);
  return grpc::Status::OK;
}

absl::Status UnknownRequest(const std::string& id) {
  return NotFound("this router has no live or recent request '{}'",
                  Excerpt(id));
}

// Synchronous, because it blocks.
class AdminService final : public v1::Admin::Service {
 public:
  AdminService(Router& router, std::shared_ptr<grpc::Channel> supervisor)
      : router_(router), supervisor_(std::move(supervisor)) {}

  grpc::Status GetStatus(grpc::ServerContext* /*context*/,
                         const v1::GetStatusRequest* /*request*/,
                         v1::GetStatusResponse* response) override {
    *response = router_.GetStatus();
    return grpc::Status::OK;
  }

  grpc::Status Diagnose(grpc::ServerContext* context,
                        const v1::DiagnoseRequest* /*request*/,
                        v1::DiagnoseResponse* response) override {
    const absl::StatusOr<Survey> survey = router_.TakeSurvey();
    if (!survey.ok()) return ToGrpc(survey.status());
    // Two at once would spoil each other's figures.
    if (diagnosing_.exchange(true)) {
      return ToGrpc(ResourceExhausted(
          "the router is already timing its links; try again shortly"));
    }
    *response = router::Diagnose(*survey, context);
    diagnosing_ = false;
    return grpc::Status::OK;
  }

  grpc::Status ListRequests(grpc::ServerContext* /*context*/,
                            const v1::ListRequestsRequest* /*request*/,
                            v1::ListRequestsResponse* response) override {
    std::vector<RequestView> views = router_.LiveRequests();
    Complete(views);
    for (RequestView& view : views)
      *response->add_requests() = std::move(*view.trace.mutable_summary());
    return grpc::Status::OK;
  }

  grpc::Status GetTrace(grpc::ServerContext* /*context*/,
                        const v1::GetTraceRequest* request,
                        v1::RequestTrace* response) override {
    std::optional<RequestView> view =
        router_.FindRequest(BareRequestId(request->id()));
    if (!view) return ToGrpc(UnknownRequest(request->id()));
    Complete({&*view, 1});
    *response = std::move(view->trace);
    return grpc::Status::OK;
  }

  grpc::Status CancelRequest(grpc::ServerContext* /*context*/,
                             const v1::CancelRequestRequest* request,
                             v1::CancelRequestResponse* /*response*/) override {
    if (router_.Cancel(BareRequestId(request->id()),
                       Cancelled("an operator cancelled the request"))) {
      return grpc::Status::OK;
    }
    return ToGrpc(NotFound("this router has no live request '{}'",
                           Excerpt(request->id())));
  }

  grpc::Status FlushCache(grpc::ServerContext* /*context*/,
                          const v1::FlushCacheRequest* request,
                          v1::FlushCacheResponse* response) override {
    const absl::StatusOr<Survey> survey = router_.TakeSurvey();
    if (!survey.ok()) return ToGrpc(survey.status());
    return Reply(FlushCaches(*survey, request->worker_id()), *response);
  }

  grpc::Status SetLogLevel(grpc::ServerContext* /*context*/,
                           const v1::SetLogLevelRequest* request,
                           v1::SetLogLevelResponse* response) override {
    return Reply(SetLogLevels(request->id(), request->level()), *response);
  }

  grpc::Status DrainWorker(grpc::ServerContext* /*context*/,
                           const v1::DrainWorkerRequest* request,
                           v1::DrainWorkerResponse* /*response*/) override {
    return ToGrpc(Drain(request->id(), request->force()));
  }

  grpc::Status GetScale(grpc::ServerContext* context,
                        const v1::GetScaleRequest* request,
                        v1::Scale* response) override {
    return PassOn(*context, &v1::Supervisor::Stub::GetScale, *request,
                  response);
  }

  grpc::Status SetScale(grpc::ServerContext* context,
                        const v1::SetScaleRequest* request,
                        v1::Scale* response) override {
    return PassOn(*context, &v1::Supervisor::Stub::SetScale, *request,
                  response);
  }

 private:
  // Adds what a request cannot know by itself.
  void Complete(std::span<RequestView> views) const {
    std::set<std::string> worker_ids;
    for (const RequestView& view : views) {
      // A frozen worker holds up the answer, so only those that matter are
      // asked.
      for (const ChoiceProgress& choice : view.choices) {
        using enum ChoiceProgress::Stage;
        if (choice.stage == kHomeless || choice.stage == kFinished) continue;
        worker_ids.insert(choice.decode_id);
        if (choice.stage != kGenerating) worker_ids.insert(choice.prefill_id);
      }
    }
    worker_ids.erase("");
    const absl::StatusOr<Survey> survey = router_.TakeSurvey();
    const WorkerPhases workers =
        survey.ok() ? AskForPhases(*survey, worker_ids) : WorkerPhases();
    for (RequestView& view : views) {
      v1::RequestSummary& summary = *view.trace.mutable_summary();
      summary.set_router_id(router_.id());
      if (!view.live()) continue;
      const Phase phase = PhaseOf(summary.id(), view.choices, workers);
      summary.set_phase(phase.name);
      summary.set_waits_for(phase.waits_for);
    }
  }

  // This router comes first, if it is meant.
  absl::StatusOr<v1::SetLogLevelResponse> SetLogLevels(
      const std::string& id, const std::string& level) const {
    BATON_RETURN_IF_ERROR(CheckLogLevel(level));
    v1::SetLogLevelResponse response;
    if (id != router_.id()) {
      BATON_ASSIGN_OR_RETURN(const Survey survey, router_.TakeSurvey());
      BATON_ASSIGN_OR_RETURN(response, SetWorkerLogLevels(survey, id, level));
      if (!id.empty()) return response;
    }
    v1::SetLogLevelResponse::Process& own = *response.add_processes();
    own.set_id(router_.id());
    own.set_previous(ExchangeLogLevel(level));
    auto& processes = *response.mutable_processes();
    std::rotate(processes.pointer_begin(), processes.pointer_end() - 1,
                processes.pointer_end());
    return response;
  }

  // One at a time, and each until the registry knows of it: otherwise the last
  // two decode workers would each count on the other.
  absl::Status Drain(const std::string& name, bool force) {
    const absl::MutexLock lock(&drain_mutex_);
    BATON_ASSIGN_OR_RETURN(const Survey survey, router_.TakeSurvey());
    BATON_ASSIGN_OR_RETURN(const int index,
                           ChooseWorkerToDrain(survey.report, name, force));
    const v1::WorkerStatus& worker = survey.report.workers(index).status();
    if (worker.state() == v1::WORKER_STATE_DRAINING) return absl::OkStatus();
    LogInfo("an operator drains {}", name);
    absl::Status asked = AskToDrain(survey, index);
    // An idle worker may have exited before its answer was sent.
    if (!asked.ok() && !absl::IsUnavailable(asked)) return asked;
    if (worker.incarnation() == 0) return asked;  // It was never reached.
    const absl::Time deadline = SteadyNow() + kDrainNotice;
    while (IsStillIn(worker)) {
      if (SteadyNow() > deadline) return asked;
      absl::SleepFor(absl::Milliseconds(10));
    }
    return absl::OkStatus();
  }

  bool IsStillIn(const v1::WorkerStatus& worker) const {
    const v1::GetStatusResponse report = router_.LastStatus();
    return std::ranges::any_of(report.workers(), [&](const auto& entry) {
      return entry.status().incarnation() == worker.incarnation() &&
             entry.status().state() == worker.state();
    });
  }

  template <typename Method, typename Request>
  grpc::Status PassOn(const grpc::ServerContext& caller, Method method,
                      const Request& request, v1::Scale* scale) const {
    if (!supervisor_) {
      return ToGrpc(Unimplemented(
          "this router was not started by `baton up`; scale its workers with "
          "whatever runs them"));
    }
    const auto context = grpc::ClientContext::FromServerContext(caller);
    context->set_deadline(std::chrono::system_clock::now() +
                          kSupervisorTimeout);
    const absl::Status result =
        FromGrpc(std::invoke(method, v1::Supervisor::NewStub(supervisor_),
                             context.get(), request, scale));
    if (absl::IsUnavailable(result) || absl::IsDeadlineExceeded(result)) {
      return ToGrpc(
          Annotate(result, "the `baton up` that runs this router failed"));
    }
    return ToGrpc(result);
  }

  Router& router_;
  const std::shared_ptr<grpc::Channel> supervisor_;
  std::atomic<bool> diagnosing_ = false;
  absl::Mutex drain_mutex_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeAdminService(
    Router& router, std::shared_ptr<grpc::Channel> supervisor) {
  return std::make_unique<AdminService>(router, std::move(supervisor));
}

}  // namespace baton::router
