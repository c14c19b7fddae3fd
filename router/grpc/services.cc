#include "router/grpc/services.h"

#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

#include "baton/v1/inference.grpc.pb.h"
#include "common/grpc.h"
#include "common/grpc_security.h"
#include "common/status.h"
#include "router/access.h"
#include "router/field_error.h"
#include "router/grpc/admin_service.h"
#include "router/grpc/connection_limit.h"
#include "router/request.h"
#include "router/router.h"
#include "router/tokenize.h"

namespace baton::router {
namespace {

using Acceptor = grpc::experimental::ExternalConnectionAcceptor;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kShutdownGrace(200);
constexpr int kMaxCallsPerConnection = 8192;

Headers MetadataOf(const grpc::CallbackServerContext& context) {
  Headers metadata;
  for (const auto& [name, value] : context.client_metadata()) {
    metadata.emplace_back(std::string(name.data(), name.size()),
                          std::string(value.data(), value.size()));
  }
  return metadata;
}

// The status to finish with. A retry hint goes into the trailing metadata, also
// under the name that gRPC's own retry policies obey.
grpc::Status Conclude(grpc::CallbackServerContext& context,
                      const absl::Status& status) {
  if (const auto hint = status.GetPayload(kRetryAfterPayload)) {
    const std::string seconds(*hint);
    context.AddTrailingMetadata("retry-after", seconds);
    context.AddTrailingMetadata("grpc-retry-pushback-ms", seconds + "000");
  }
  return ToGrpc(status);
}

v1::GenerateRequest WithDeadline(v1::GenerateRequest request,
                                 const grpc::CallbackServerContext& context) {
  const double left = std::chrono::duration<double>(
                          context.deadline() - std::chrono::system_clock::now())
                          .count();
  const double own = request.timeout_seconds();
  // An invalid timeout is kept, to be refused by name.
  if (left < kMaxTimeoutSeconds &&
      (own == 0 || (own > left && own <= kMaxTimeoutSeconds))) {
    request.set_timeout_seconds(std::max(left, 1e-6));  // 0 would be no limit.
  }
  return request;
}

// What a drain needs to know of the calls that bring work, and to tell them.
struct Traffic {
  void Note() { latest = Clock::now(); }

  std::atomic<Clock::time_point> latest = Clock::time_point::min();
  std::atomic<bool> refused = false;
};

// Until it calls Finish, exactly one Next or one write is outstanding.
class GenerateCall final
    : public grpc::ServerWriteReactor<v1::GenerateResponse> {
 public:
  GenerateCall(grpc::CallbackServerContext& context, Router& router,
               const v1::GenerateRequest& request,
               const absl::StatusOr<Caller>& caller, Traffic& traffic)
      : context_(context), traffic_(traffic) {
    if (!caller.ok()) {
      Finish(Conclude(context_, caller.status()));
      return;
    }
    permit_ = caller->permit;
    generation_ = router.Generate(WithDeadline(request, context), *caller);
    Pull();
  }

  void OnWriteDone(bool ok) override {
    if (ok) return Pull();
    Finish(grpc::Status::CANCELLED);
  }

  // Also called when the deadline passes.
  void OnCancel() override {
    Access::Release(permit_);
    if (!generation_) return;
    generation_->Cancel(Cancelled("the client cancelled the call"));
  }

  void OnDone() override {
    traffic_.Note();
    OnCancel();
    delete this;
  }

 private:
  void Pull() {
    // The callback may end the call, and so this object, before Next returns.
    const std::shared_ptr<Generation> generation = generation_;
    generation->Next([this](absl::StatusOr<v1::GenerateResponse> next) {
      if (!next.ok() || IsLast(*next)) Access::Release(permit_);
      if (!next.ok()) return Finish(Conclude(context_, next.status()));
      response_ = *std::move(next);
      if (!IsLast(response_)) return StartWrite(&response_);
      StartWriteAndFinish(&response_, {}, grpc::Status::OK);
    });
  }

  grpc::CallbackServerContext& context_;
  Traffic& traffic_;
  std::shared_ptr<void> permit_;
  std::shared_ptr<Generation> generation_;  // Null if the caller was refused.
  v1::GenerateResponse response_;
};

class InferenceService final : public v1::Inference::CallbackService {
 public:
  InferenceService(Router& router, const Access& access)
      : router_(router), access_(access) {}

  Traffic& traffic() { return traffic_; }

  grpc::ServerWriteReactor<v1::GenerateResponse>* Generate(
      grpc::CallbackServerContext* context,
      const v1::GenerateRequest* request) override {
    return new GenerateCall(*context, router_, *request, Admit(*context),
                            traffic_);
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

  grpc::ServerUnaryReactor* Tokenize(grpc::CallbackServerContext* context,
                                     const v1::TokenizeRequest* request,
                                     v1::TokenizeResponse* response) override {
    return OnPool(router_.PoolFor(request->request()), *context,
                  [this, request, response] {
                    BATON_ASSIGN_OR_RETURN(*response,
                                           router::Tokenize(router_, *request));
                    return absl::OkStatus();
                  });
  }

  grpc::ServerUnaryReactor* Detokenize(
      grpc::CallbackServerContext* context,
      const v1::DetokenizeRequest* request,
      v1::DetokenizeResponse* response) override {
    return OnPool(router_.pool(), *context, [this, request, response] {
      BATON_ASSIGN_OR_RETURN(*response, router::Detokenize(router_, *request));
      return absl::OkStatus();
    });
  }

 private:
  absl::StatusOr<Caller> Admit(const grpc::CallbackServerContext& context) {
    if (traffic_.refused) return Unavailable("the router is shutting down");
    traffic_.Note();
    return access_.Admit(MetadataOf(context));
  }

  // Answers with `work`, which counts against the caller's limits.
  grpc::ServerUnaryReactor* OnPool(TaskPool& pool,
                                   grpc::CallbackServerContext& context,
                                   std::function<absl::Status()> work) {
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    const absl::StatusOr<Caller> caller = Admit(context);
    const auto finish = [&context, reactor,
                         permit = caller.ok() ? caller->permit : nullptr](
                            const absl::Status& status) {
      Access::Release(permit);
      reactor->Finish(Conclude(context, status));
    };
    const absl::Status queued =
        caller.ok()
            ? pool.Post([finish, work = std::move(work)] { finish(work()); })
            : caller.status();
    if (!queued.ok()) finish(queued);
    return reactor;
  }

  Router& router_;
  const Access& access_;
  Traffic traffic_;
};

// A service that is added later needs the admin key until it is named here.
absl::Status CheckCall(const Access& access, std::string_view service,
                       const Headers& metadata) {
  if (service.starts_with("grpc.reflection.")) return absl::OkStatus();
  return service == v1::Inference::service_full_name()
             ? access.CheckClient(metadata)
             : access.CheckAdmin(metadata);
}

}  // namespace

struct GrpcFrontEnd::Parts {
  Parts(Router& router, const Access& access) : inference(router, access) {}

  InferenceService inference;
  std::unique_ptr<grpc::Service> admin;
  size_t max_connections = 0;
  std::unique_ptr<Acceptor> acceptor;
  std::unique_ptr<grpc::Server> server;
  std::shared_ptr<grpc::Server> probes;  // May be null.
};

absl::StatusOr<std::unique_ptr<GrpcFrontEnd>> GrpcFrontEnd::Start(
    Router& router, const Access& access, const FrontEndSettings& settings,
    std::shared_ptr<grpc::Channel> supervisor) {
  auto parts = std::make_unique<Parts>(router, access);
  parts->admin = MakeAdminService(router, std::move(supervisor));
  parts->max_connections = settings.max_connections;

  EnableStandardServices();
  grpc::ServerBuilder builder;
  ConfigureServer(builder, {&parts->inference, parts->admin.get()});
  builder.SetMaxReceiveMessageSize(kMaxRequestBytesWithImages);
  const int idle_ms = static_cast<int>(settings.idle_timeout.count());
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, idle_ms);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, idle_ms);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS,
                             kMaxCallsPerConnection);
  // This is gRPC's only way to move a client without failing a call: one that
  // crosses the GOAWAY of a shutdown is cancelled.
  if (const auto age_ms = settings.grpc_connection_age.count(); age_ms > 0) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               static_cast<int>(age_ms));
  }
  parts->acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      CheckedCredentials(settings.tls ? &*settings.tls : nullptr,
                         std::bind_front(CheckCall, std::cref(access))));
  parts->server = builder.BuildAndStart();
  if (!parts->server) return Internal("gRPC did not start");
  return std::unique_ptr<GrpcFrontEnd>(new GrpcFrontEnd(std::move(parts)));
}

GrpcFrontEnd::GrpcFrontEnd(std::unique_ptr<Parts> parts)
    : parts_(std::move(parts)) {
  SetReady(false);
}

GrpcFrontEnd::~GrpcFrontEnd() {
  const auto deadline = std::chrono::system_clock::now() + kShutdownGrace;
  parts_->server->Shutdown(deadline);
  if (parts_->probes) parts_->probes->Shutdown(deadline);
}

Listener::Adopt GrpcFrontEnd::NewAdopter() {
  return [acceptor = parts_->acceptor.get(),
          limit = std::make_shared<ConnectionLimit>(parts_->max_connections)](
             int listening, int connection) {
    if (!limit->Admit(connection)) {
      close(connection);
      return;
    }
    Acceptor::NewConnectionParameters parameters;
    parameters.listener_fd = listening;
    parameters.fd = connection;
    acceptor->HandleNewConnection(&parameters);
  };
}

absl::StatusOr<int> GrpcFrontEnd::ServeProbes(const std::string& host,
                                              int port) {
  BATON_ASSIGN_OR_RETURN(const GrpcServer probes,
                         StartGrpcServer(host, port, {}));
  parts_->probes = probes.server;
  SetReady(false);
  return probes.port;
}

void GrpcFrontEnd::SetReady(bool ready) {
  for (const grpc::Server* server :
       {parts_->server.get(), parts_->probes.get()}) {
    if (server == nullptr) continue;
    server->GetHealthCheckService()->SetServingStatus(
        v1::Inference::service_full_name(), ready);
  }
}

void GrpcFrontEnd::RefuseWork() { parts_->inference.traffic().refused = true; }

bool GrpcFrontEnd::UsedWithin(std::chrono::milliseconds period) const {
  return parts_->inference.traffic().latest.load() > Clock::now() - period;
}

}  // namespace baton::router
