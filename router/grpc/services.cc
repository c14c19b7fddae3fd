#include "router/grpc/services.h"

#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>

#include <atomic>
#include <chrono>
#include <utility>

#include "baton/v1/admin.grpc.pb.h"
#include "baton/v1/inference.grpc.pb.h"
#include "common/grpc.h"
#include "common/status.h"
#include "router/diagnosis.h"
#include "router/router.h"

namespace baton::router {
namespace {

constexpr std::chrono::milliseconds kShutdownGrace(200);

// Until it calls Finish, exactly one Next or one write is outstanding.
class GenerateCall final
    : public grpc::ServerWriteReactor<v1::GenerateResponse> {
 public:
  explicit GenerateCall(std::shared_ptr<Generation> generation)
      : generation_(std::move(generation)) {
    Pull();
  }

  void OnWriteDone(bool ok) override {
    if (ok) return Pull();
    Finish(grpc::Status::CANCELLED);
  }

  // Also called when the deadline passes.
  void OnCancel() override {
    generation_->Cancel(Cancelled("the client cancelled the call"));
  }

  void OnDone() override {
    OnCancel();
    delete this;
  }

 private:
  void Pull() {
    // The callback may end the call, and so this object, before Next returns.
    const std::shared_ptr<Generation> generation = generation_;
    generation->Next([this](absl::StatusOr<v1::GenerateResponse> next) {
      if (!next.ok()) return Finish(ToGrpc(next.status()));
      response_ = *std::move(next);
      if (!IsLast(response_)) return StartWrite(&response_);
      StartWriteAndFinish(&response_, {}, grpc::Status::OK);
    });
  }

  const std::shared_ptr<Generation> generation_;
  v1::GenerateResponse response_;
};

class InferenceService final : public v1::Inference::CallbackService {
 public:
  explicit InferenceService(Router& router) : router_(router) {}

  grpc::ServerWriteReactor<v1::GenerateResponse>* Generate(
      grpc::CallbackServerContext* /*context*/,
      const v1::GenerateRequest* request) override {
    return new GenerateCall(router_.Generate(*request));
  }

  grpc::ServerUnaryReactor* ListModels(
      grpc::CallbackServerContext* context,
      const v1::ListModelsRequest* /*request*/,
      v1::ListModelsResponse* response) override {
    *response = router_.ListModels();
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

 private:
  Router& router_;
};

// Synchronous, because it blocks.
class AdminService final : public v1::Admin::Service {
 public:
  explicit AdminService(Router& router) : router_(router) {}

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

 private:
  Router& router_;
  std::atomic<bool> diagnosing_ = false;
};

}  // namespace

struct GrpcFrontEnd::Parts {
  explicit Parts(Router& router) : inference(router), admin(router) {}

  InferenceService inference;
  AdminService admin;
  GrpcServer listener;
};

absl::StatusOr<std::unique_ptr<GrpcFrontEnd>> GrpcFrontEnd::Start(
    Router& router, const std::string& host, int port) {
  auto parts = std::make_unique<Parts>(router);
  BATON_ASSIGN_OR_RETURN(
      parts->listener,
      StartGrpcServer(host, port, {&parts->inference, &parts->admin}));
  return std::unique_ptr<GrpcFrontEnd>(new GrpcFrontEnd(std::move(parts)));
}

GrpcFrontEnd::GrpcFrontEnd(std::unique_ptr<Parts> parts)
    : parts_(std::move(parts)) {
  SetReady(false);
}

GrpcFrontEnd::~GrpcFrontEnd() {
  parts_->listener.server->Shutdown(std::chrono::system_clock::now() +
                                    kShutdownGrace);
}

int GrpcFrontEnd::port() const { return parts_->listener.port; }

void GrpcFrontEnd::SetReady(bool ready) {
  parts_->listener.server->GetHealthCheckService()->SetServingStatus(
      v1::Inference::service_full_name(), ready);
}

}  // namespace baton::router
