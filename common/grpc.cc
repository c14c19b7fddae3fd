#include "common/grpc.h"

#include <grpc/grpc_security.h>
#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/support/client_interceptor.h>

#include <optional>
#include <span>

#include "common/grpc_security.h"
#include "common/log.h"
#include "common/protocol.h"
#include "common/secret.h"
#include "common/status.h"
#include "common/tls.h"

namespace baton {
namespace {

namespace experimental = grpc::experimental;

constexpr int kMaxMessageBytes = 64 << 20;
constexpr int kPingIntervalMs = 2000;
constexpr int kPingTimeoutMs = 8000;

// gRPC's call credentials need TLS. This makes no interceptor, which would cost
// a completion for every message: being asked for one at each call is enough.
class KeyPresenter final
    : public experimental::ClientInterceptorFactoryInterface {
 public:
  explicit KeyPresenter(const std::string& key) : value_("Bearer " + key) {}

  experimental::Interceptor* CreateClientInterceptor(
      experimental::ClientRpcInfo* call) override {
    call->client_context()->AddMetadata("authorization", value_);
    return nullptr;
  }

 private:
  const std::string value_;
};

class PinnedCertificate final
    : public experimental::ExternalCertificateVerifier {
 public:
  explicit PinnedCertificate(std::string pem) : pem_(std::move(pem)) {}

  bool Verify(experimental::TlsCustomVerificationCheckRequest* request,
              std::function<void(grpc::Status)> /*later*/,
              grpc::Status* result) override {
    if (request->peer_cert() != pem_) {
      *result = {grpc::StatusCode::UNAUTHENTICATED,
                 "it has another certificate"};
    }
    return true;
  }

  void Cancel(experimental::TlsCustomVerificationCheckRequest*) override {}

 private:
  const std::string pem_;
};

std::shared_ptr<grpc::ChannelCredentials> CredentialsFor(
    const ChannelSecurity& security) {
  if (!security.tls) return grpc::InsecureChannelCredentials();
  if (security.pinned_pem.empty()) {
    return grpc::SslCredentials({.pem_root_certs = security.ca_pem});
  }
  experimental::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(
      std::make_shared<experimental::StaticDataCertificateProvider>(
          security.pinned_pem));
  options.watch_root_certs();
  options.set_verify_server_certs(false);
  options.set_check_call_host(false);
  options.set_certificate_verifier(
      PinnedCertificate::Create<PinnedCertificate>(security.pinned_pem));
  return experimental::TlsCredentials(options);
}

std::string TextOf(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)),
          GRPC_SLICE_LENGTH(slice)};
}

void CheckCall(void* check, grpc_auth_context* /*peer*/,
               const grpc_metadata* entries, size_t count,
               grpc_process_auth_metadata_done_cb done, void* call) {
  Headers metadata;
  std::string service;
  for (const grpc_metadata& entry : std::span(entries, count)) {
    const auto& [name, value] =
        metadata.emplace_back(TextOf(entry.key), TextOf(entry.value));
    if (name == ":path" && value.starts_with('/')) {
      service = value.substr(1, value.rfind('/') - 1);
    }
  }
  const absl::Status verdict =
      service == "grpc.health.v1.Health"
          ? absl::OkStatus()
          : (*static_cast<CallCheck*>(check))(service, metadata);
  done(call, nullptr, 0, nullptr, 0,
       static_cast<grpc_status_code>(verdict.code()),
       std::string(verdict.message()).c_str());
}

// gRPC's core can check the calls on a plain-text port too, but the C++ classes
// offer that only with TLS.
class Credentials final : public grpc::ServerCredentials {
 public:
  Credentials(const TlsIdentity* tls, CallCheck check)
      : check_(std::move(check)) {
    if (tls != nullptr) tls_ = *tls;
  }

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>&) override {
    BATON_CHECK(false);
  }

 private:
  using Core = std::unique_ptr<grpc_server_credentials,
                               decltype(&grpc_server_credentials_release)>;

  grpc_server_credentials* NewCore() const {
    if (!tls_) return grpc_insecure_server_credentials_create();
    grpc_ssl_pem_key_cert_pair pair{tls_->key_pem.c_str(),
                                    tls_->chain_pem.c_str()};
    return grpc_ssl_server_credentials_create_ex(
        nullptr, &pair, 1, GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE, nullptr);
  }

  int AddPortToServer(const std::string& address,
                      grpc_server* server) override {
    const Core core(NewCore(), grpc_server_credentials_release);
    if (check_) {
      grpc_server_credentials_set_auth_metadata_processor(
          core.get(),
          {.process = CheckCall,
           .destroy =
               [](void* check) { delete static_cast<CallCheck*>(check); },
           .state = new CallCheck(check_)});
    }
    return grpc_server_add_http2_port(server, address.c_str(), core.get());
  }

  std::optional<TlsIdentity> tls_;
  const CallCheck check_;
};

CallCheck RequireSecret(const std::string& text) {
  if (text.empty()) return nullptr;
  return [secret = Fingerprint(text)](std::string_view /*service*/,
                                      const Headers& metadata) {
    if (secret.IsIn(metadata)) return absl::OkStatus();
    return Unauthenticated("the caller does not have this worker's {}",
                           kWorkerSecretVariable);
  };
}

}  // namespace

// The two libraries number their codes alike.
grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message())};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()),
          status.error_message()};
}

std::string JoinHostPort(const std::string& host, int port) {
  const bool bare_ipv6 =
      host.find(':') != std::string::npos && !host.starts_with('[');
  return bare_ipv6 ? fmt::format("[{}]:{}", host, port)
                   : fmt::format("{}:{}", host, port);
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address) {
  return OpenChannel(address, {.key = WorkerSecret()});
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const ChannelSecurity& security) {
  grpc::ChannelArguments args;
  args.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  args.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // A shared connection would pass its back-off on to a new channel.
  args.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  args.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  args.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  // Despite its name, this is the time allowed for one attempt to connect.
  args.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);
  args.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMs);
  args.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  args.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (security.tls && !security.server_name.empty())
    args.SetSslTargetNameOverride(security.server_name);
  std::vector<std::unique_ptr<experimental::ClientInterceptorFactoryInterface>>
      factories;
  if (!security.key.empty()) {
    factories.push_back(std::make_unique<KeyPresenter>(security.key));
  }
  return experimental::CreateCustomChannelWithInterceptors(
      address, CredentialsFor(security), args, std::move(factories));
}

std::shared_ptr<grpc::ServerCredentials> CheckedCredentials(
    const TlsIdentity* tls, CallCheck check) {
  return std::make_shared<Credentials>(tls, std::move(check));
}

void EnableStandardServices() {
  [[maybe_unused]] static const bool once = [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    gpr_set_log_function([](gpr_log_func_args* entry) {
      const bool error = entry->severity == GPR_LOG_SEVERITY_ERROR;
      (error ? LogWarning : LogInfo)("gRPC: {}", entry->message);
    });
    return true;
  }();
}

void ConfigureServer(grpc::ServerBuilder& builder,
                     const std::vector<grpc::Service*>& services) {
  // By default a second server shares the port and takes half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(kMaxWorkerMessageBytes);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 5 * kPingIntervalMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 2 * kPingTimeoutMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  for (grpc::Service* service : services) builder.RegisterService(service);
}

absl::StatusOr<GrpcServer> StartGrpcServer(
    const std::string& host, int port,
    const std::vector<grpc::Service*>& services) {
  return StartGrpcServer(host, port, services, WorkerSecret());
}

absl::StatusOr<GrpcServer> StartGrpcServer(
    const std::string& host, int port,
    const std::vector<grpc::Service*>& services, const std::string& secret) {
  EnableStandardServices();
  GrpcServer result;
  const std::string address = JoinHostPort(host, port);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address,
                           CheckedCredentials(nullptr, RequireSecret(secret)),
                           &result.port);
  ConfigureServer(builder, services);
  result.server = builder.BuildAndStart();
  if (!result.server || result.port == 0) {
    return Unavailable(
        "cannot listen on {}: the port is in use, or the address is not this "
        "machine's",
        address);
  }
  return result;
}

}  // namespace baton
