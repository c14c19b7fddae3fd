#include "cli/children.h"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>

#include "common/addresses.h"
#include "common/secret.h"

namespace baton::cli {
namespace {

constexpr double kGpuMemoryFraction = 0.9;
constexpr double kCpuMemoryFraction = 0.25;

// One word, so that a value that starts with a dash stays a value.
template <typename T>
void AddFlag(CommandLine& command, std::string_view flag, const T& value) {
  command.push_back(fmt::format("{}={}", flag, value));
}

// NCCL refuses to join two processes on one GPU unless they claim different
// hosts, and then it uses sockets. Only a prefill and a decode worker are ever
// joined, so every other worker keeps its real host and the fast paths.
bool NeedsOwnNcclHost(const Seating& seating, Role role, const Seat& seat) {
  const std::vector<Seat>& peers =
      role == Role::kPrefill ? seating.decode : seating.prefill;
  return std::ranges::count(peers, seat.gpu, &Seat::gpu) > 0;
}

ChildSpec DescribeWorker(const ServerOptions& options,
                         const Deployment& deployment, Role role,
                         size_t index) {
  const bool prefill = role == Role::kPrefill;
  const bool on_gpu = deployment.machine.gpus > 0;
  const Seat seat =
      (prefill ? deployment.seating.prefill : deployment.seating.decode)[index];
  ChildSpec child{.name = WorkerName(role, index),
                  .role = role,
                  .command = {prefill ? deployment.prefill_program
                                      : deployment.decode_program}};
  CommandLine& command = child.command;
  AddFlag(command, "--id", child.name);
  AddFlag(command, "--model", deployment.model_folder);
  AddFlag(command, "--host", kWorkerHost);
  AddFlag(
      command, "--port",
      (prefill ? deployment.prefill_ports : deployment.decode_ports)[index]);
  if (const auto port = deployment.metrics_ports.find(child.name);
      port != deployment.metrics_ports.end()) {
    AddFlag(command, "--metrics-port", port->second);
  }
  AddFlag(command, "--log-format", options.log_format);
  // The clients' keys are no business of a worker's.
  child.environment = {{kWorkerSecretVariable, deployment.worker_secret},
                       {kApiKeyVariable, ""},
                       {kAdminKeyVariable, ""}};

  EngineOptions engine = options.engine;
  engine.device = on_gpu ? "cuda" : "cpu";
  engine.draft = deployment.draft;
  for (std::string& word : EngineArguments(engine)) {
    command.push_back(std::move(word));
  }
  if (on_gpu) AddFlag(command, "--gpu", seat.gpu);
  double fraction = options.memory_fraction;
  if (fraction == 0)
    fraction = on_gpu ? kGpuMemoryFraction : kCpuMemoryFraction;
  AddFlag(command, "--memory-fraction", fraction / seat.sharers);

  AddFlag(command, "--drain-timeout", options.drain_timeout);
  if (options.transfer_timeout > 0) {
    AddFlag(command, "--transfer-timeout", options.transfer_timeout);
  }
  if (options.step_timeout > 0) {
    AddFlag(command, "--step-timeout", options.step_timeout);
  }
  AddFlag(command, "--transport", options.transport);
  if (options.transport == "nccl" &&
      NeedsOwnNcclHost(deployment.seating, role, seat)) {
    child.environment["NCCL_HOSTID"] = "baton-" + child.name;
  }
  // The hooks serve only UCX's registration cache, and take a while to install.
  // Without them it does not cache, and workers register each buffer once.
  if (!deployment.ucx_cache_configured) {
    child.environment["UCX_MEM_MMAP_HOOK_MODE"] = "none";
  }
  if (!prefill && !options.require_link.empty()) {
    AddFlag(command, "--require-link", options.require_link);
  }
  if (!prefill && options.local_prefill_tokens >= 0) {
    AddFlag(command, "--local-prefill-tokens", options.local_prefill_tokens);
  }
  return child;
}

// All but the keys, which every user of the machine could read there.
void AddFrontEndArguments(CommandLine& command,
                          const FrontEndOptions& options) {
  if (!options.api_keys_file.empty()) {
    AddFlag(command, "--api-keys-file", options.api_keys_file);
  }
  if (!options.tls_cert.empty()) {
    AddFlag(command, "--tls-cert", options.tls_cert);
    AddFlag(command, "--tls-key", options.tls_key);
  }
  if (options.protect_metrics) command.emplace_back("--protect-metrics");
  if (options.allow_unauthenticated) {
    command.emplace_back(kAllowUnauthenticatedFlag);
  }
  AddFlag(command, "--max-connections", options.max_connections);
  AddFlag(command, "--idle-timeout", options.idle_timeout);
}

ChildSpec DescribeRouter(const ServerOptions& options,
                         const Deployment& deployment) {
  CommandLine command = {deployment.router_program};
  AddFlag(command, "--model", deployment.model_folder);
  AddFlag(command, "--served-model-name", ServedName(options));
  if (!options.chat_template.empty()) {
    AddFlag(command, "--chat-template", options.chat_template);
  }
  AddFlag(command, "--host", options.host);
  AddFlag(command, "--http-port", deployment.http_port);
  AddFlag(command, "--grpc-port", deployment.grpc_port);
  for (const int port : deployment.prefill_ports) {
    AddFlag(command, "--prefill", fmt::format("{}:{}", kWorkerHost, port));
  }
  for (const int port : deployment.decode_ports) {
    AddFlag(command, "--decode", fmt::format("{}:{}", kWorkerHost, port));
  }
  AddFlag(command, "--drain-timeout", options.drain_timeout);
  AddFlag(command, "--failover-timeout", options.failover_timeout);
  AddFlag(command, "--log-format", options.log_format);
  AddFrontEndArguments(command, options.front_end);
  Environment secrets = {{kWorkerSecretVariable, deployment.worker_secret},
                         {kAdminKeyVariable, deployment.admin_key}};
  if (!options.front_end.api_key.empty()) {
    secrets[kApiKeyVariable] = options.front_end.api_key;
  }
  return {.name = "router",
          .role = Role::kRouter,
          .command = command,
          .environment = secrets};
}

}  // namespace

std::string ServedName(const ServerOptions& options) {
  return options.served_model_name.empty() ? options.model
                                           : options.served_model_name;
}

std::string WorkerName(Role role, size_t index) {
  return fmt::format("{}-{}", role == Role::kPrefill ? "prefill" : "decode",
                     index);
}

std::vector<ChildSpec> DescribeChildren(const ServerOptions& options,
                                        const Deployment& deployment) {
  std::vector<ChildSpec> children;
  for (size_t i = 0; i < deployment.prefill_ports.size(); ++i) {
    children.push_back(DescribeWorker(options, deployment, Role::kPrefill, i));
  }
  for (size_t i = 0; i < deployment.decode_ports.size(); ++i) {
    children.push_back(DescribeWorker(options, deployment, Role::kDecode, i));
  }
  children.push_back(DescribeRouter(options, deployment));
  return children;
}

}  // namespace baton::cli
