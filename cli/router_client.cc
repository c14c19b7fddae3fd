#include "cli/router_client.h"

#include <grpc/support/log.h>
#include <grpcpp/channel.h>

#include <cstdlib>
#include <utility>

#include "baton/v1/admin.grpc.pb.h"
#include "baton/v1/inference.grpc.pb.h"
#include "common/files.h"
#include "common/grpc.h"
#include "common/log.h"
#include "common/secret.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using std::chrono::system_clock;

constexpr std::chrono::seconds kStatusTimeout{10};
constexpr std::chrono::minutes kDiagnoseTimeout{10};

std::shared_ptr<grpc::Channel> OpenQuietChannel(
    const std::string& address, const ChannelSecurity& security) {
  // gRPC would print its own account of errors that it also returns.
  gpr_set_log_function(
      [](gpr_log_func_args* entry) { LogDebug("gRPC: {}", entry->message); });
  return OpenChannel(address, security);
}

struct KeySource {
  const char* flag;
  const char* variable;
};

KeySource SourceFor(RouterService service) {
  if (service == RouterService::kAdmin)
    return {"--admin-key", kAdminKeyVariable};
  return {"--api-key", kApiKeyVariable};
}

}  // namespace

void AddRouterFlags(Flags& flags, RouterService service,
                    RouterOptions& options) {
  const KeySource source = SourceFor(service);
  flags.Add("--router", options.address, "The router's gRPC address");
  flags.Add(source.flag, options.key,
            fmt::format("The key to present [{}]", source.variable));
  flags.AddSwitch("--tls", options.tls,
                  "Use TLS, and trust the system's authorities");
  flags.Add("--tls-ca", options.tls_ca,
            "Use TLS, and trust this PEM file's authorities [BATON_TLS_CA]");
}

absl::StatusOr<RouterClient> RouterClient::Open(const RouterOptions& options,
                                                RouterService service) {
  const KeySource source = SourceFor(service);
  const char* variable = std::getenv("BATON_TLS_CA");
  const std::string ca =
      options.tls_ca.empty() && variable != nullptr ? variable : options.tls_ca;
  ChannelSecurity security{.tls = options.tls || !ca.empty()};
  BATON_ASSIGN_OR_RETURN(
      security.key, ChooseSecret(options.key, source.flag, source.variable));
  if (!ca.empty()) {
    BATON_ASSIGN_OR_RETURN(security.ca_pem, ReadTextFile(ca));
    if (security.ca_pem.find("-----BEGIN CERTIFICATE") == std::string::npos) {
      return InvalidArgument("{} holds no PEM certificate", ca);
    }
  }
  return RouterClient(options.address, security);
}

RouterClient::RouterClient(std::string address, const ChannelSecurity& security)
    : address_(std::move(address)),
      tls_(security.tls),
      channel_(OpenQuietChannel(address_, security)) {}

bool RouterClient::AwaitConnection(std::chrono::milliseconds timeout) const {
  return channel_->WaitForConnected(system_clock::now() + timeout);
}

absl::Status RouterClient::Ping() const {
  grpc::ClientContext context;
  context.set_deadline(system_clock::now() + kStatusTimeout);
  v1::ListModelsResponse response;
  const absl::Status status = FromGrpc(
      v1::Inference::NewStub(channel_)->ListModels(&context, {}, &response));
  if (absl::IsUnauthenticated(status)) {
    return Unauthenticated(
        "the router at {} needs a valid key, from --api-key or {}", address_,
        kApiKeyVariable);
  }
  return status.ok() ? status : Unreachable(status);
}

absl::StatusOr<v1::GetStatusResponse> RouterClient::GetStatus() const {
  grpc::ClientContext context;
  context.set_deadline(system_clock::now() + kStatusTimeout);
  v1::GetStatusResponse response;
  const absl::Status status = FromGrpc(
      v1::Admin::NewStub(channel_)->GetStatus(&context, {}, &response));
  if (absl::IsUnauthenticated(status)) return status;
  if (!status.ok()) return Unreachable(status);
  return response;
}

absl::StatusOr<v1::DiagnoseResponse> RouterClient::Diagnose() const {
  BATON_RETURN_IF_ERROR(GetStatus().status());
  grpc::ClientContext context;
  context.set_deadline(system_clock::now() + kDiagnoseTimeout);
  v1::DiagnoseResponse response;
  BATON_RETURN_IF_ERROR(Annotate(
      FromGrpc(v1::Admin::NewStub(channel_)->Diagnose(&context, {}, &response)),
      "the router gave no diagnosis"));
  return response;
}

absl::Status RouterClient::Generate(
    const v1::GenerateRequest& request,
    const std::function<absl::Status(const v1::GenerateResponse&)>& receive)
    const {
  grpc::ClientContext context;
  const auto stub = v1::Inference::NewStub(channel_);
  const auto stream = stub->Generate(&context, request);
  absl::Status status;
  for (v1::GenerateResponse response; status.ok() && stream->Read(&response);) {
    status = receive(response);
  }
  if (!status.ok()) context.TryCancel();
  status.Update(FromGrpc(stream->Finish()));
  return status;
}

absl::Status RouterClient::Unreachable(const absl::Status& cause) const {
  return Unavailable(
      "no router answers at {} ({}); start one with `baton up`, or give its "
      "gRPC address with --router. {}",
      address_,
      absl::IsUnimplemented(cause) ? "another gRPC server does"
                                   : MessageOf(cause),
      tls_ ? "Its certificate must name that host, and come from an authority "
             "that is trusted (--tls-ca)"
           : "One that speaks TLS needs --tls or --tls-ca");
}

}  // namespace baton::cli
