#include "cli/router_client.h"

#include <grpc/support/log.h>
#include <grpcpp/channel.h>

#include <utility>

#include "baton/v1/admin.grpc.pb.h"
#include "baton/v1/inference.grpc.pb.h"
#include "common/grpc.h"
#include "common/log.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using std::chrono::system_clock;

constexpr std::chrono::seconds kStatusTimeout{10};
constexpr std::chrono::minutes kDiagnoseTimeout{10};

std::shared_ptr<grpc::Channel> OpenQuietChannel(const std::string& address) {
  // gRPC would print its own account of errors that it also returns.
  gpr_set_log_function(
      [](gpr_log_func_args* entry) { LogDebug("gRPC: {}", entry->message); });
  return OpenChannel(address);
}

}  // namespace

RouterClient::RouterClient(std::string address)
    : address_(std::move(address)), channel_(OpenQuietChannel(address_)) {}

bool RouterClient::AwaitConnection(std::chrono::milliseconds timeout) const {
  return channel_->WaitForConnected(system_clock::now() + timeout);
}

absl::Status RouterClient::Ping() const { return GetStatus().status(); }

absl::StatusOr<v1::GetStatusResponse> RouterClient::GetStatus() const {
  grpc::ClientContext context;
  context.set_deadline(system_clock::now() + kStatusTimeout);
  v1::GetStatusResponse response;
  const absl::Status status = FromGrpc(
      v1::Admin::NewStub(channel_)->GetStatus(&context, {}, &response));
  if (!status.ok()) return Unreachable(status);
  return response;
}

absl::StatusOr<v1::DiagnoseResponse> RouterClient::Diagnose() const {
  BATON_RETURN_IF_ERROR(Ping());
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
      "gRPC address with --router",
      address_,
      absl::IsUnimplemented(cause) ? "another gRPC server does"
                                   : MessageOf(cause));
}

}  // namespace baton::cli
