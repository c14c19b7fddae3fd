#include "cli/up.h"

#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <memory>
#include <utility>

#include "cli/children.h"
#include "cli/roster.h"
#include "cli/router_client.h"
#include "cli/startup.h"
#include "cli/supervisor.h"
#include "cli/supervisor_server.h"
#include "cli/terminal.h"
#include "common/grpc.h"
#include "common/listener.h"
#include "common/log.h"
#include "common/log_format.h"
#include "common/secret.h"
#include "common/signals.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr milliseconds kPoll{25};
constexpr std::chrono::seconds kReminderInterval{15};
// Enough to read the largest checkpoints from network storage.
constexpr std::chrono::hours kStartupTimeout{2};

// `up` holds them, so that connections wait for a router instead of failing.
struct PublicPorts {
  std::unique_ptr<Listener> http;
  std::unique_ptr<Listener> grpc;
};

// `flag` is the one to blame if the port cannot be had.
absl::StatusOr<std::unique_ptr<Listener>> Bind(const std::string& host,
                                               int port, Listener::AnyIpv4 any,
                                               const char* flag) {
  auto listener = Listener::Bind(host, port, any);
  BATON_RETURN_IF_ERROR(
      Annotate(listener.status(),
               absl::IsInvalidArgument(listener.status()) ? "--host" : flag));
  return listener;
}

absl::Status BindPorts(const ServerOptions& options, PublicPorts& ports,
                       Deployment& deployment) {
  if (options.http_port != 0 && options.http_port == options.grpc_port) {
    return InvalidArgument("--http-port and --grpc-port are both {}",
                           options.http_port);
  }
  BATON_ASSIGN_OR_RETURN(ports.http,
                         Bind(options.host, options.http_port,
                              Listener::AnyIpv4::kIpv4, "--http-port"));
  BATON_ASSIGN_OR_RETURN(ports.grpc,
                         Bind(options.host, options.grpc_port,
                              Listener::AnyIpv4::kBothFamilies, "--grpc-port"));
  deployment.http_port = ports.http->port();
  deployment.http_sockets = ports.http->descriptors();
  deployment.grpc_port = ports.grpc->port();
  deployment.grpc_sockets = ports.grpc->descriptors();
  return absl::OkStatus();
}

absl::Status ChooseCredentials(const ServerOptions& options,
                               Deployment& deployment) {
  BATON_ASSIGN_OR_RETURN(const FrontEndSettings settings,
                         LoadFrontEndSettings(options.front_end, options.host));
  deployment.worker_secret =
      WorkerSecret().empty() ? RandomSecret() : WorkerSecret();
  deployment.admin_key = settings.admin_key;
  if (settings.admin_key.empty() && !settings.api_keys.empty()) {
    deployment.admin_key = RandomSecret();
    LogWarning(
        "with an API key but no --admin-key or {}, `baton status` and `baton "
        "doctor` will be refused",
        kAdminKeyVariable);
  }
  if (settings.tls) deployment.tls_leaf_pem = settings.tls->leaf_pem;
  return absl::OkStatus();
}

// Everything that can be checked without starting a server, the quick checks
// before any download.
absl::Status Prepare(const ServerOptions& options, PublicPorts& ports,
                     Deployment& deployment, Roster& roster) {
  if (!IsUtf8(ServedName(options))) {
    return InvalidArgument(
        "the model's name is not UTF-8; give it another "
        "with --served-model-name");
  }
  BATON_RETURN_IF_ERROR(ChooseCredentials(options, deployment));
  BATON_RETURN_IF_ERROR(BindPorts(options, ports, deployment));
  BATON_ASSIGN_OR_RETURN(deployment.machine, ChooseMachine(options.engine));
  BATON_RETURN_IF_ERROR(roster.Populate());
  BATON_ASSIGN_OR_RETURN(deployment.router_program,
                         SiblingProgram("baton-router"));
  BATON_ASSIGN_OR_RETURN(deployment.prefill_program,
                         SiblingProgram("baton-prefill"));
  BATON_ASSIGN_OR_RETURN(deployment.decode_program,
                         SiblingProgram("baton-decode"));
  BATON_ASSIGN_OR_RETURN(
      const PlannedModel model,
      PlanModel(options, deployment.machine, /*configs_only=*/false));
  BATON_RETURN_IF_ERROR(CheckWeights(model.folder, model.plan));
  deployment.model_folder = model.folder;
  deployment.draft = model.draft;
  deployment.ucx_cache_configured =
      std::getenv("UCX_MEM_MMAP_HOOK_MODE") != nullptr ||
      std::getenv("UCX_RCACHE_ENABLE") != nullptr;
  deployment.hidden = HideFlagVariables(environ);
  return absl::OkStatus();
}

// Where this machine reaches a server that listens on `host`.
std::string LocalAddress(const std::string& host, int port) {
  if (host == "0.0.0.0") return JoinHostPort("127.0.0.1", port);
  return JoinHostPort(host == "::" ? "::1" : host, port);
}

// Cancelled if a stop signal comes first.
absl::Status AwaitHealth(Supervisor& supervisor, const RouterClient& router) {
  StartupWatch watch;
  const Clock::time_point deadline = Clock::now() + kStartupTimeout;
  Clock::time_point reminded = Clock::now();
  while (!WaitForStopSignal(kPoll)) {
    std::string awaited = "the router";
    if (router.AwaitConnection(kPoll)) {
      const absl::StatusOr<v1::GetStatusResponse> report = router.GetStatus();
      if (report.ok()) {
        BATON_ASSIGN_OR_RETURN(awaited, watch.Observe(*report, Clock::now()));
      }
    }
    BATON_RETURN_IF_ERROR(supervisor.CheckRunning());
    if (awaited.empty()) return absl::OkStatus();
    if (Clock::now() > deadline) {
      return DeadlineExceeded("still waiting for {} after {} h", awaited,
                              kStartupTimeout.count());
    }
    if (Clock::now() - reminded >= kReminderInterval) {
      LogInfo("waiting for {}", awaited);
      reminded = Clock::now();
    }
  }
  return Cancelled("stopped while starting");
}

}  // namespace

absl::Status RunUp(const ServerOptions& options) {
  SetLogFormat(options.log_format);
  PublicPorts ports;
  Deployment deployment;
  Roster roster(options, deployment);
  // So far a signal may simply end the process: a download resumes next time.
  BATON_RETURN_IF_ERROR(Prepare(options, ports, deployment, roster));
  BlockStopSignals();

  BATON_RETURN_IF_ERROR(Annotate(ports.http->Listen(), "--http-port"));
  BATON_RETURN_IF_ERROR(Annotate(ports.grpc->Listen(), "--grpc-port"));
  BATON_ASSIGN_OR_RETURN(
      const std::unique_ptr<SupervisorServer> server,
      SupervisorServer::Start(roster, deployment.worker_secret));
  deployment.supervisor_address = server->address();
  if (options.probe_port > 0) {
    BATON_RETURN_IF_ERROR(Annotate(
        server->ServeProbes(options.host, options.probe_port), "--probe-port"));
  }

  Supervisor supervisor;
  BATON_RETURN_IF_ERROR(roster.Launch(supervisor));
  // The certificate need not name the address at which this machine reaches it.
  const ChannelSecurity security{.key = deployment.admin_key,
                                 .tls = !deployment.tls_leaf_pem.empty(),
                                 .pinned_pem = deployment.tls_leaf_pem};
  const absl::Status started = AwaitHealth(
      supervisor, RouterClient(roster.List().back().address, security));
  if (absl::IsCancelled(started)) return absl::OkStatus();
  BATON_RETURN_IF_ERROR(Annotate(started, "cannot start"));
  roster.Open();
  server->SetReady(true);
  server->WatchRouters(security);

  // Whether anyone reads the line is no reason to stop serving.
  Print(fmt::format("Serving {} at {}://{} (gRPC {})\n",
                    OneLine(ServedName(options)),
                    deployment.tls_leaf_pem.empty() ? "http" : "https",
                    LocalAddress(options.host, deployment.http_port),
                    LocalAddress(options.host, deployment.grpc_port)))
      .IgnoreError();
  while (!WaitForStopSignal(kPoll)) {
    roster.Apply(supervisor);
    server->SetReady(roster.serving());
  }
  roster.Close();
  server->SetReady(false);

  // Wrappers such as timeout(1) deliver one signal twice in quick succession.
  WaitForStopSignal(kPoll);
  LogInfo("draining; a second signal stops at once");
  supervisor.Drain();
  return absl::OkStatus();
}

}  // namespace baton::cli
