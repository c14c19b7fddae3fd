#include "cli/up.h"

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <utility>
#include <vector>

#include "cli/children.h"
#include "cli/ports.h"
#include "cli/router_client.h"
#include "cli/startup.h"
#include "cli/supervisor.h"
#include "cli/terminal.h"
#include "common/grpc.h"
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
// For a child to exit once its own --drain-timeout is over.
constexpr milliseconds kExitGrace{5000};

// Every port of the server, held for as long as it runs.
class Ports {
 public:
  // `flag` is the one to blame if the port cannot be had.
  absl::StatusOr<int> Reserve(const std::string& host, int port,
                              const char* flag) {
    absl::StatusOr<ReservedPort> reserved = ReservePort(host, port);
    BATON_RETURN_IF_ERROR(
        Annotate(reserved.status(),
                 absl::IsInvalidArgument(reserved.status()) ? "--host" : flag));
    return held_.emplace_back(*std::move(reserved)).port;
  }

  absl::StatusOr<std::vector<int>> ReserveForWorkers(int count,
                                                     const char* flag) {
    std::vector<int> ports(count);
    for (int& port : ports) {
      BATON_ASSIGN_OR_RETURN(port, Reserve(kWorkerHost, 0, flag));
    }
    return ports;
  }

 private:
  std::vector<ReservedPort> held_;
};

absl::Status ReservePorts(const ServerOptions& options, Ports& ports,
                          Deployment& deployment) {
  if (options.http_port != 0 && options.http_port == options.grpc_port) {
    return InvalidArgument("--http-port and --grpc-port are both {}",
                           options.http_port);
  }
  BATON_ASSIGN_OR_RETURN(
      deployment.http_port,
      ports.Reserve(options.host, options.http_port, "--http-port"));
  BATON_ASSIGN_OR_RETURN(
      deployment.grpc_port,
      ports.Reserve(options.host, options.grpc_port, "--grpc-port"));
  BATON_ASSIGN_OR_RETURN(
      deployment.prefill_ports,
      ports.ReserveForWorkers(options.prefill.workers, "--prefill"));
  BATON_ASSIGN_OR_RETURN(
      deployment.decode_ports,
      ports.ReserveForWorkers(options.decode.workers, "--decode"));
  for (const auto& [role, count] :
       {std::pair(Role::kPrefill, options.prefill.workers),
        {Role::kDecode, options.decode.workers}}) {
    for (int i = 0; i < count; ++i) {
      BATON_ASSIGN_OR_RETURN(
          deployment.metrics_ports[WorkerName(role, i)],
          ports.Reserve(kWorkerHost, 0, "a worker's metrics"));
    }
  }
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

absl::Status WriteMetricsTargets(const std::string& path,
                                 const Deployment& deployment) {
  if (path.empty()) return absl::OkStatus();
  std::string targets;
  for (const auto& [name, port] : deployment.metrics_ports) {
    targets += fmt::format(R"({}"{}")", targets.empty() ? "" : ", ",
                           JoinHostPort(kWorkerHost, port));
  }
  std::ofstream file(path);
  file << R"([{"targets": [)" << targets << "]}]\n" << std::flush;
  if (file) return absl::OkStatus();
  return InvalidArgument("--metrics-targets: cannot write {}: {}", path,
                         std::strerror(errno));
}

// Everything that can be checked without starting a server, the quick checks
// before any download.
absl::StatusOr<Deployment> Prepare(const ServerOptions& options, Ports& ports) {
  BATON_RETURN_IF_ERROR(RefuseUnimplemented(options));
  if (!IsUtf8(ServedName(options))) {
    return InvalidArgument(
        "the model's name is not UTF-8; give it another "
        "with --served-model-name");
  }
  Deployment deployment;
  BATON_RETURN_IF_ERROR(ChooseCredentials(options, deployment));
  BATON_RETURN_IF_ERROR(ReservePorts(options, ports, deployment));
  BATON_RETURN_IF_ERROR(
      WriteMetricsTargets(options.metrics_targets, deployment));
  BATON_ASSIGN_OR_RETURN(deployment.machine, ChooseMachine(options.engine));
  BATON_ASSIGN_OR_RETURN(
      deployment.seating,
      AssignDevices(deployment.machine, options.prefill, options.decode));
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
  return deployment;
}

// Where this machine reaches a server that listens on `host`.
std::string LocalAddress(const std::string& host, int port) {
  if (host == "0.0.0.0") return JoinHostPort("127.0.0.1", port);
  return JoinHostPort(host == "::" ? "::1" : host, port);
}

// Two servers that start at once can reserve the same port, and then one of
// them would hear from the other's router.
bool DescribesOurs(const v1::GetStatusResponse& report,
                   const Deployment& deployment) {
  const std::string ours =
      JoinHostPort(kWorkerHost, deployment.decode_ports.front());
  for (const v1::GetStatusResponse::Worker& worker : report.workers()) {
    if (worker.address() == ours) return true;
  }
  return false;
}

// Cancelled if a stop signal comes first.
absl::Status AwaitHealth(Supervisor& supervisor, const std::string& address,
                         const Deployment& deployment) {
  // The certificate need not name the address at which this machine reaches it.
  const RouterClient router(address, {.key = deployment.admin_key,
                                      .tls = !deployment.tls_leaf_pem.empty(),
                                      .pinned_pem = deployment.tls_leaf_pem});
  StartupWatch watch;
  const Clock::time_point deadline = Clock::now() + kStartupTimeout;
  Clock::time_point reminded = Clock::now();
  while (!WaitForStopSignal(kPoll)) {
    std::string awaited = "the router";
    if (router.AwaitConnection(kPoll)) {
      const absl::StatusOr<v1::GetStatusResponse> report = router.GetStatus();
      if (report.ok() && DescribesOurs(*report, deployment)) {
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
  Ports ports;
  // So far a signal may simply end the process: a download resumes next time.
  BATON_ASSIGN_OR_RETURN(const Deployment deployment, Prepare(options, ports));
  BlockStopSignals();

  Supervisor supervisor;
  for (ChildSpec& child : DescribeChildren(options, deployment)) {
    BATON_RETURN_IF_ERROR(supervisor.Start(std::move(child)));
  }
  const std::string grpc = LocalAddress(options.host, deployment.grpc_port);
  const absl::Status started = AwaitHealth(supervisor, grpc, deployment);
  if (absl::IsCancelled(started)) return absl::OkStatus();
  BATON_RETURN_IF_ERROR(Annotate(started, "cannot start"));

  // Whether anyone reads the line is no reason to stop serving.
  Print(fmt::format("Serving {} at {}://{} (gRPC {})\n",
                    OneLine(ServedName(options)),
                    deployment.tls_leaf_pem.empty() ? "http" : "https",
                    LocalAddress(options.host, deployment.http_port), grpc))
      .IgnoreError();
  while (!WaitForStopSignal(kPoll)) supervisor.RestartEnded();

  // Wrappers such as timeout(1) deliver one signal twice in quick succession.
  WaitForStopSignal(kPoll);
  LogInfo("draining; a second signal stops at once");
  const std::chrono::duration<double> timeout(options.drain_timeout);
  supervisor.Drain(std::chrono::ceil<milliseconds>(timeout) + kExitGrace);
  return absl::OkStatus();
}

}  // namespace baton::cli
