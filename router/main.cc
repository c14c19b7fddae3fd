// baton-router: the OpenAI and gRPC front ends of a fleet of workers.
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "common/addresses.h"
#include "common/flags.h"
#include "common/front_end.h"
#include "common/grpc.h"
#include "common/log.h"
#include "common/log_format.h"
#include "common/signals.h"
#include "common/status.h"
#include "router/access.h"
#include "router/grpc/services.h"
#include "router/http/gate.h"
#include "router/http/routes.h"
#include "router/request.h"
#include "router/router.h"

namespace baton::router {
namespace {

constexpr int kMaxPort = 65535;

struct Options {
  std::string model;
  std::string served_model_name;
  std::string chat_template;
  std::string host = "127.0.0.1";
  int http_port = 8000;
  int grpc_port = 50051;
  std::vector<std::string> prefill;
  std::vector<std::string> decode;
  double drain_timeout = 30;
  FrontEndOptions front_end;
  std::string log_format = "text";
  double failover_timeout = 60;
};

void AddFlags(Flags& flags, Options& options) {
  flags.AddRequired("--model", options.model,
                    "The model's folder, for its tokenizer and chat template");
  flags.Add("--served-model-name", options.served_model_name,
            "The name that clients use; by default --model as given");
  flags.Add("--chat-template", options.chat_template,
            "A Jinja file to use instead of the model's own template");
  flags.Add("--host", options.host, "The address to listen on");
  flags.Add("--http-port", options.http_port, 0, kMaxPort, "0 picks one");
  flags.Add("--grpc-port", options.grpc_port, 0, kMaxPort, "0 picks one");
  flags.AddList("--prefill", options.prefill, "Prefill workers: HOST:PORT,...");
  flags.AddList("--decode", options.decode, "Decode workers: HOST:PORT,...");
  flags.Add("--failover-timeout", options.failover_timeout, 0, 86400,
            "Seconds that a request whose worker has gone waits for another");
  flags.Add("--drain-timeout", options.drain_timeout, 0, 86400,
            "Seconds that requests may go on after SIGTERM or SIGINT");
  AddFrontEndFlags(flags, options.front_end);
  AddLogFormatFlag(flags, options.log_format);
}

absl::Status AddWorkers(const std::vector<std::string>& addresses,
                        std::string_view flag, v1::WorkerRole role,
                        std::vector<WorkerAddress>& workers) {
  for (const std::string& address : addresses) {
    if (address.empty()) continue;  // As a script's empty list expands.
    const size_t colon = address.rfind(':');
    int port = 0;
    if (colon == std::string::npos || colon == 0 ||
        !absl::SimpleAtoi(address.substr(colon + 1), &port) || port < 1 ||
        port > kMaxPort || address.find_first_of("/ ") != std::string::npos) {
      return InvalidArgument("{}: '{}' is not HOST:PORT", flag, address);
    }
    if (std::ranges::count(workers, address, &WorkerAddress::address) > 0) {
      return InvalidArgument("{}: {} is listed twice", flag, address);
    }
    workers.push_back({address, role});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<WorkerAddress>> ListWorkers(const Options& options) {
  std::vector<WorkerAddress> workers;
  BATON_RETURN_IF_ERROR(AddWorkers(options.prefill, "--prefill",
                                   v1::WORKER_ROLE_PREFILL, workers));
  const size_t prefill_count = workers.size();
  BATON_RETURN_IF_ERROR(
      AddWorkers(options.decode, "--decode", v1::WORKER_ROLE_DECODE, workers));
  if (workers.size() == prefill_count) {
    return InvalidArgument("--decode needs at least one HOST:PORT");
  }
  return workers;
}

// The usual soft limit of 1,024 descriptors is less than a thousand streams.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Lets requests finish, until the time is up or a second signal comes.
void Drain(Router& router, double seconds) {
  LogInfo("draining for up to {} s", seconds);
  router.BeginDrain();
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (!router.AwaitIdle(absl::Milliseconds(20))) {
    if (std::chrono::steady_clock::now() >= deadline ||
        WaitForStopSignal(std::chrono::milliseconds(0))) {
      router.CancelAll();
      router.AwaitIdle(absl::Seconds(1));  // For the errors to be written.
      return;
    }
  }
}

void WarnIfExposed(const std::string& host, const FrontEndSettings& settings) {
  if (IsLoopback(host)) return;
  if (settings.api_keys.empty()) {
    LogWarning("anyone who can reach {} may use this server", host);
  } else if (!settings.tls) {
    LogWarning("without --tls-cert, keys and prompts travel in the clear");
  }
}

absl::Status Serve(const Options& options, std::vector<WorkerAddress> workers) {
  BATON_ASSIGN_OR_RETURN(const FrontEndSettings settings,
                         LoadFrontEndSettings(options.front_end, options.host));
  WarnIfExposed(options.host, settings);
  const Access access(settings.api_keys, settings.admin_key);
  Router router(options.served_model_name.empty() ? options.model
                                                  : options.served_model_name);
  HttpRoutes routes(router);
  HttpGate gate(routes, access, settings.protect_metrics);
  const auto http = HttpServer::Start(gate, options.host, options.http_port,
                                      {.body_bytes = kMaxRequestBytes,
                                       .connections = settings.max_connections,
                                       .timeout = settings.idle_timeout},
                                      settings.tls ? &*settings.tls : nullptr);
  BATON_RETURN_IF_ERROR(Annotate(
      http.status(), fmt::format("--http-port {}", options.http_port)));
  const auto grpc = GrpcFrontEnd::Start(router, access, options.host,
                                        options.grpc_port, settings);
  BATON_RETURN_IF_ERROR(Annotate(
      grpc.status(), fmt::format("--grpc-port {}", options.grpc_port)));

  BATON_ASSIGN_OR_RETURN(
      ServedModel model,
      ServedModel::Load(options.model, options.chat_template));
  router.Start(std::move(model),
               {.workers = std::move(workers),
                .failover_timeout = absl::Seconds(options.failover_timeout)},
               [&grpc](bool healthy) { (*grpc)->SetReady(healthy); });
  LogInfo("listening on {}://{} and gRPC {}", settings.tls ? "https" : "http",
          JoinHostPort(options.host, (*http)->port()),
          JoinHostPort(options.host, (*grpc)->port()));

  while (!WaitForStopSignal(std::chrono::hours(1))) {
  }
  Drain(router, options.drain_timeout);
  return absl::OkStatus();
}

int Main(int argc, const char* const* argv) {
  BlockStopSignals();
  InitLogging("router");
  Options options;
  Flags flags(
      "baton-router",
      "Serves the OpenAI and gRPC APIs from prefill and decode workers");
  AddFlags(flags, options);
  if (const auto exit_code = flags.Parse(argc, argv)) return *exit_code;
  SetLogFormat(options.log_format);
  auto workers = ListWorkers(options);
  if (!workers.ok()) {
    LogError("{}", MessageOf(workers.status()));
    return 2;
  }
  RaiseDescriptorLimit();
  const absl::Status status = Serve(options, *std::move(workers));
  if (status.ok()) return 0;
  LogError("{}", MessageOf(status));
  return 1;
}

}  // namespace
}  // namespace baton::router

int main(int argc, char** argv) { return baton::router::Main(argc, argv); }
