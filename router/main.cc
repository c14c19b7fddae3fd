// baton-router: the OpenAI and gRPC front ends of a fleet of workers.
#include <sys/resource.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/addresses.h"
#include "common/grpc.h"
#include "common/listener.h"
#include "common/log.h"
#include "common/log_format.h"
#include "common/signals.h"
#include "common/status.h"
#include "router/access.h"
#include "router/grpc/services.h"
#include "router/http/gate.h"
#include "router/http/routes.h"
#include "router/options.h"
#include "router/request.h"
#include "router/router.h"
#include "router/supervisor_client.h"

namespace baton::router {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::chrono::milliseconds kPoll(20);
constexpr absl::Duration kSupervisorInterval = absl::Milliseconds(100);
// How long the only router keeps clients queued while it meets its workers.
constexpr Seconds kLongestQuietStart(3);

// The usual soft limit of 1,024 descriptors is less than a thousand streams.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void WarnIfExposed(const std::string& host, const FrontEndSettings& settings) {
  if (IsLoopback(host)) return;
  if (settings.api_keys.empty()) {
    LogWarning("anyone who can reach {} may use this server", host);
  } else if (!settings.tls) {
    LogWarning("without --tls-cert, keys and prompts travel in the clear");
  }
}

// The ports open before the model is loaded, which reports a bad format.
size_t BodyLimit(const std::string& model_dir) {
  return ReadImageFormat(model_dir).value_or(std::nullopt)
             ? kMaxRequestBytesWithImages
             : kMaxRequestBytes;
}

enum class Outcome : uint8_t { kDone, kTimeUp, kSignal };

Outcome Await(Seconds patience, const std::function<bool()>& done) {
  const auto deadline = Clock::now() + patience;
  while (!done()) {
    if (Clock::now() >= deadline) return Outcome::kTimeUp;
    if (WaitForStopSignal(kPoll)) return Outcome::kSignal;
  }
  return Outcome::kDone;
}

// One router's life. For the main thread.
class Program {
 public:
  Program(const Options& options, FrontEndSettings settings)
      : options_(options),
        settings_(std::move(settings)),
        supervisor_(options.supervisor.empty()
                        ? nullptr
                        : OpenChannel(options.supervisor)),
        access_(settings_.api_keys, settings_.admin_key),
        router_(options.served_model_name.empty() ? options.model
                                                  : options.served_model_name,
                options.id),
        routes_(router_),
        gate_(routes_, access_, settings_.protect_metrics) {}

  // No change in health may reach a front end that has gone.
  ~Program() { router_.BeginDrain(); }

  absl::Status Run(std::vector<ServiceName> names) {
    BATON_RETURN_IF_ERROR(OpenPorts());
    // One that joins a running server leaves the clients to the others, or in
    // the kernel's queue, until it can serve them.
    const bool joins = supervisor_ && options_.decode.empty();
    if (!joins) Accept();
    BATON_ASSIGN_OR_RETURN(
        ServedModel model,
        ServedModel::Load(options_.model, options_.chat_template,
                          options_.images));
    router_.Start(std::move(model), WhereWorkersAre(std::move(names)),
                  [this](bool healthy) { grpc_->SetReady(healthy); });
    if (joins) {
      if (!AwaitTurn()) return absl::OkStatus();
      Accept();
    }
    LogInfo("listening on {}://{} and gRPC {}",
            settings_.tls ? "https" : "http",
            JoinHostPort(options_.host, http_->port()),
            JoinHostPort(options_.host, grpc_port_->port()));

    while (!WaitForStopSignal(std::chrono::hours(1))) {
    }
    if (Drain() != Outcome::kDone) {
      router_.BeginDrain();
      router_.CancelAll();
      router_.AwaitIdle(absl::Seconds(1));  // For the errors to be written.
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::unique_ptr<Listener>> OpenPort(
      const char* flag, int port, const std::vector<std::string>& inherited,
      Listener::AnyIpv4 any) const {
    auto listener = inherited.empty() ? Listener::Open(options_.host, port, any)
                                      : Listener::Inherit(inherited);
    BATON_RETURN_IF_ERROR(
        Annotate(listener.status(), fmt::format("{} {}", flag, port)));
    return listener;
  }

  absl::Status OpenPorts() {
    BATON_ASSIGN_OR_RETURN(
        std::unique_ptr<Listener> http_port,
        OpenPort("--http-port", options_.http_port, options_.http_sockets,
                 Listener::AnyIpv4::kIpv4));
    BATON_ASSIGN_OR_RETURN(
        grpc_port_,
        OpenPort("--grpc-port", options_.grpc_port, options_.grpc_sockets,
                 Listener::AnyIpv4::kBothFamilies));
    http_ = HttpServer::Create(gate_, std::move(http_port),
                               {.body_bytes = BodyLimit(options_.model),
                                .connections = settings_.max_connections,
                                .timeout = settings_.idle_timeout},
                               settings_.tls ? &*settings_.tls : nullptr);
    BATON_ASSIGN_OR_RETURN(
        grpc_, GrpcFrontEnd::Start(router_, access_, settings_, supervisor_));
    if (options_.probe_port >= 0) {
      const auto port = grpc_->ServeProbes(options_.host, options_.probe_port);
      BATON_RETURN_IF_ERROR(Annotate(port.status(), "--probe-port"));
      LogInfo("probes at {}", JoinHostPort(options_.host, *port));
    }
    if (options_.member_port >= 0) {
      auto port = Listener::Open("127.0.0.1", options_.member_port,
                                 Listener::AnyIpv4::kIpv4);
      BATON_RETURN_IF_ERROR(Annotate(port.status(), "--member-port"));
      member_port_ = *std::move(port);
      member_port_->Start(grpc_->NewAdopter());
    }
    return absl::OkStatus();
  }

  void Accept() {
    http_->StartAccepting();
    grpc_port_->Start(grpc_->NewAdopter());
  }

  RegistryOptions WhereWorkersAre(std::vector<ServiceName> names) const {
    RegistryOptions where{.failover_timeout =
                              absl::Seconds(options_.failover_timeout)};
    for (const std::string& address : options_.prefill)
      where.workers.push_back({address, v1::WORKER_ROLE_PREFILL});
    for (const std::string& address : options_.decode)
      where.workers.push_back({address, v1::WORKER_ROLE_DECODE});
    if (supervisor_) {
      where.directory = SupervisorDirectory(supervisor_);
      where.directory_interval = kSupervisorInterval;
    } else if (!names.empty()) {
      where.directory = DnsDirectory(std::move(names));
      where.directory_interval = absl::Seconds(options_.dns_interval);
    }
    return where;
  }

  // With no other router, somebody must say why nothing is served. False if a
  // stop signal comes first.
  bool AwaitTurn() const {
    for (Seconds patience = kLongestQuietStart;;
         patience = absl::ToChronoMilliseconds(kSupervisorInterval)) {
      const Outcome outcome =
          Await(patience, [this] { return router_.healthy(); });
      if (outcome != Outcome::kTimeUp) return outcome == Outcome::kDone;
      const Siblings siblings = SiblingsOf(options_.id, supervisor_);
      if (!siblings.staying && !siblings.leaving) return true;
    }
  }

  // Lets requests finish, until the time is up or a second signal comes.
  Outcome Drain() {
    const Seconds timeout(options_.drain_timeout);
    const auto idle = [this] {
      return router_.AwaitIdle(absl::ZeroDuration());
    };
    const bool has_sibling = AnnounceStop(options_.id, supervisor_).staying;
    if (has_sibling) {
      http_->StopAccepting();
      grpc_port_->Stop();
    }
    http_->StopKeepingAlive();
    if (!has_sibling && options_.drain_delay == 0) {
      router_.BeginDrain();
      LogInfo("draining for up to {} s", timeout.count());
      return Await(timeout, idle);
    }

    // Other routers take over, so no client should see an error. Those with a
    // connection here are served until they have been told to leave it.
    if (!has_sibling) {
      router_.Withdraw();
      LogInfo("unready; serving for {} s more", options_.drain_delay);
      const auto never = [] { return false; };
      if (Await(Seconds(options_.drain_delay), never) == Outcome::kSignal)
        return Outcome::kSignal;
      grpc_->RefuseWork();
    }
    http_->WindDown();
    LogInfo("draining for up to {} s", timeout.count());
    return Await(timeout, [&] {
      return http_->WoundDown() && idle() &&
             !(has_sibling && grpc_->UsedWithin(HttpServer::kIdleGrace));
    });
  }

  const Options& options_;
  const FrontEndSettings settings_;
  const std::shared_ptr<grpc::Channel> supervisor_;
  const Access access_;
  Router router_;
  HttpRoutes routes_;
  HttpGate gate_;
  std::unique_ptr<HttpServer> http_;
  std::unique_ptr<GrpcFrontEnd> grpc_;
  std::unique_ptr<Listener> grpc_port_;
  std::unique_ptr<Listener> member_port_;
};

absl::Status Serve(const Options& options, std::vector<ServiceName> names) {
  BATON_ASSIGN_OR_RETURN(FrontEndSettings settings,
                         LoadFrontEndSettings(options.front_end, options.host));
  WarnIfExposed(options.host, settings);
  return Program(options, std::move(settings)).Run(std::move(names));
}

int Main(int argc, const char* const* argv) {
  BlockStopSignals();
  Options options;
  Flags flags(
      "baton-router",
      "Serves the OpenAI and gRPC APIs from prefill and decode workers");
  flags.ReadEnvironment();
  AddFlags(flags, options);
  if (const auto exit_code = flags.Parse(argc, argv)) return *exit_code;
  if (options.id.empty()) options.id = Options().id;
  InitLogging(options.id);
  SetLogFormat(options.log_format);
  auto names = CheckWorkerFlags(options);
  if (!names.ok()) {
    LogError("{}", MessageOf(names.status()));
    return 2;
  }
  RaiseDescriptorLimit();
  const absl::Status status = Serve(options, *std::move(names));
  if (status.ok()) return 0;
  LogError("{}", MessageOf(status));
  return 1;
}

}  // namespace
}  // namespace baton::router

int main(int argc, char** argv) { return baton::router::Main(argc, argv); }
