#include "cli/router_client.h"

#include <grpc/support/log.h>
#include <grpcpp/channel.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "baton/v1/admin.grpc.pb.h"
#include "baton/v1/inference.grpc.pb.h"
#include "cli/descriptor.h"
#include "cli/terminal.h"
#include "common/addresses.h"
#include "common/files.h"
#include "common/grpc.h"
#include "common/log.h"
#include "common/secret.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using std::chrono::system_clock;

constexpr std::chrono::seconds kStatusTimeout{10};
// Longer than the router waits for a worker or for `baton up`.
constexpr std::chrono::seconds kCallTimeout{20};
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

absl::StatusOr<ChannelSecurity> SecurityFor(const RouterOptions& options,
                                            RouterService service) {
  const KeySource source = SourceFor(service);
  const char* variable = std::getenv("BATON_TLS_CA");
  const std::string ca =
      options.tls_ca.empty() && variable != nullptr ? variable : options.tls_ca;
  ChannelSecurity security{.tls = options.tls || !ca.empty()};
  BATON_ASSIGN_OR_RETURN(
      security.key, ChooseSecret(options.key, source.flag, source.variable));
  if (ca.empty()) return security;
  absl::StatusOr<std::string> pem = ReadTextFile(ca);
  // Whatever is wrong with the file, it is the flag that needs mending.
  if (!pem.ok()) return InvalidArgument("{}", MessageOf(pem.status()));
  if (pem->find("-----BEGIN CERTIFICATE") == std::string::npos)
    return InvalidArgument("{} holds no PEM certificate", ca);
  security.ca_pem = *std::move(pem);
  return security;
}

struct Endpoint {
  std::string host;  // Without brackets.
  int port = 0;
};

std::optional<Endpoint> ParseEndpoint(const std::string& address) {
  const size_t colon = address.rfind(':');
  Endpoint endpoint{.host = address.substr(0, colon)};
  if (colon == std::string::npos || address.find('/') != std::string::npos ||
      !absl::SimpleAtoi(address.substr(colon + 1), &endpoint.port) ||
      endpoint.port < 1 || endpoint.port > UINT16_MAX) {
    return std::nullopt;
  }
  if (endpoint.host.starts_with('[') && endpoint.host.ends_with(']'))
    endpoint.host = endpoint.host.substr(1, endpoint.host.size() - 2);
  return endpoint;
}

// As IP:PORT. Empty if the host does not resolve.
std::set<std::string> AddressesOf(const Endpoint& endpoint, int family) {
  std::set<std::string> addresses;
  const auto list = ResolveHost(endpoint.host, endpoint.port).value_or(nullptr);
  for (const addrinfo* at = list.get(); at != nullptr; at = at->ai_next) {
    char host[NI_MAXHOST];
    if (at->ai_family == family &&
        getnameinfo(at->ai_addr, at->ai_addrlen, host, sizeof(host), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      addresses.insert(JoinHostPort(host, endpoint.port));
    }
  }
  return addresses;
}

// Only an address of this machine can be bound.
bool IsThisMachine(const std::string& host) {
  const auto list = ResolveHost(host, 0).value_or(nullptr);
  if (!list) return false;
  const Descriptor probe(socket(list->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return bind(probe.get(), list->ai_addr, list->ai_addrlen) == 0;
}

// The routers of the `baton up` that `entry` leads to, which share its port.
absl::StatusOr<std::vector<RouterClient>> RoutersOf(
    const v1::Scale& scale, const RouterClient& entry,
    const ChannelSecurity& security) {
  std::vector<const v1::Scale::Member*> members;
  for (const v1::Scale::Member& member : scale.members()) {
    if (member.role() == "router" && !member.grpc_address().empty() &&
        (member.state() != v1::WORKER_STATE_DOWN || member.pid() != 0)) {
      members.push_back(&member);
    }
  }
  if (members.size() <= 1) return std::vector{entry};
  // Their own addresses are on loopback, and the key must go to no stranger.
  if (!IsThisMachine(ParseEndpoint(entry.address()).value().host)) {
    return FailedPrecondition(
        "{} routers share {}, and only their own machine can reach each of "
        "them; run this command there",
        members.size(), entry.address());
  }
  std::vector<RouterClient> routers;
  for (const v1::Scale::Member* member : members) {
    RouterClient router(member->grpc_address(), security);
    // One that does not listen yet has no requests either.
    if (member->state() != v1::WORKER_STATE_STARTING ||
        !absl::IsUnavailable(router.GetScale().status())) {
      routers.push_back(std::move(router));
    }
  }
  if (routers.empty()) routers.push_back(entry);
  return routers;
}

// Protobuf's strings must be UTF-8.
absl::Status CheckName(const std::string& name) {
  if (IsUtf8(name)) return absl::OkStatus();
  return InvalidArgument("'{}' is not UTF-8, so it is the id of nothing", name);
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
  BATON_ASSIGN_OR_RETURN(const ChannelSecurity security,
                         SecurityFor(options, service));
  return RouterClient(options.address, security);
}

absl::StatusOr<std::vector<RouterClient>> RouterClient::OpenAll(
    const RouterOptions& options) {
  BATON_ASSIGN_OR_RETURN(ChannelSecurity security,
                         SecurityFor(options, RouterService::kAdmin));
  std::vector<RouterClient> named = {{options.address, security}};
  const std::optional<Endpoint> endpoint = ParseEndpoint(options.address);
  if (!endpoint) return named;  // gRPC knows other forms, or will say why not.
  security.server_name = endpoint->host;

  // A router may have an address in both families, and must be asked once.
  for (const int family : {AF_INET, AF_INET6}) {
    std::vector<RouterClient> routers;
    for (const std::string& address : AddressesOf(*endpoint, family))
      routers.emplace_back(address, security);
    const auto scales = AskEach(routers, std::mem_fn(&RouterClient::GetScale));
    if (std::ranges::all_of(scales, [](const auto& scale) {
          return absl::IsUnavailable(scale.status());
        })) {
      continue;
    }
    std::vector<RouterClient> found;
    for (size_t i = 0; i < routers.size(); ++i) {
      BATON_ASSIGN_OR_RETURN(
          const std::vector<RouterClient> members,
          RoutersOf(scales[i].value_or(v1::Scale()), routers[i], security));
      found.insert(found.end(), members.begin(), members.end());
    }
    return found;
  }
  return named;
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

template <typename Response, typename Method, typename Request>
absl::StatusOr<Response> RouterClient::Call(Method method,
                                            const Request& request) const {
  grpc::ClientContext context;
  context.set_deadline(system_clock::now() + kCallTimeout);
  Response response;
  const absl::Status status = FromGrpc(std::invoke(
      method, v1::Admin::NewStub(channel_), &context, request, &response));
  if (status.ok()) return response;
  // gRPC's own failures have the same codes as some of the router's.
  if (absl::IsUnimplemented(status) && status.message().empty()) {
    return Unimplemented(
        "the server at {} lacks this call; it is no router, or one of an older "
        "release than this command",
        address_);
  }
  if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status)) {
    if (channel_->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_READY)
      return Unreachable(status);
    return Annotate(status, fmt::format("the router at {}", address_));
  }
  return status;
}

absl::StatusOr<v1::Scale> RouterClient::GetScale() const {
  return Call<v1::Scale>(&v1::Admin::Stub::GetScale, v1::GetScaleRequest());
}

absl::StatusOr<v1::Scale> RouterClient::SetScale(
    const v1::SetScaleRequest& request) const {
  for (const std::string& id : request.remove())
    BATON_RETURN_IF_ERROR(CheckName(id));
  return Call<v1::Scale>(&v1::Admin::Stub::SetScale, request);
}

absl::Status RouterClient::DrainWorker(const std::string& id,
                                       bool force) const {
  BATON_RETURN_IF_ERROR(CheckName(id));
  v1::DrainWorkerRequest request;
  request.set_id(id);
  request.set_force(force);
  return Call<v1::DrainWorkerResponse>(&v1::Admin::Stub::DrainWorker, request)
      .status();
}

absl::StatusOr<v1::ListRequestsResponse> RouterClient::ListRequests() const {
  return Call<v1::ListRequestsResponse>(&v1::Admin::Stub::ListRequests,
                                        v1::ListRequestsRequest());
}

absl::StatusOr<v1::RequestTrace> RouterClient::GetTrace(
    const std::string& id) const {
  BATON_RETURN_IF_ERROR(CheckName(id));
  v1::GetTraceRequest request;
  request.set_id(id);
  return Call<v1::RequestTrace>(&v1::Admin::Stub::GetTrace, request);
}

absl::Status RouterClient::CancelRequest(const std::string& id) const {
  BATON_RETURN_IF_ERROR(CheckName(id));
  v1::CancelRequestRequest request;
  request.set_id(id);
  return Call<v1::CancelRequestResponse>(&v1::Admin::Stub::CancelRequest,
                                         request)
      .status();
}

absl::StatusOr<v1::FlushCacheResponse> RouterClient::FlushCache(
    const std::string& worker_id) const {
  BATON_RETURN_IF_ERROR(CheckName(worker_id));
  v1::FlushCacheRequest request;
  request.set_worker_id(worker_id);
  return Call<v1::FlushCacheResponse>(&v1::Admin::Stub::FlushCache, request);
}

absl::StatusOr<v1::SetLogLevelResponse> RouterClient::SetLogLevel(
    const std::string& id, const std::string& level) const {
  BATON_RETURN_IF_ERROR(CheckName(id));
  v1::SetLogLevelRequest request;
  request.set_id(id);
  request.set_level(level);
  return Call<v1::SetLogLevelResponse>(&v1::Admin::Stub::SetLogLevel, request);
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
