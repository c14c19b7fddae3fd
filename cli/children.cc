#include "cli/children.h"

#include <fmt/core.h>

#include <chrono>
#include <string_view>

#include "absl/strings/str_join.h"
#include "common/addresses.h"
#include "common/secret.h"

namespace baton::cli {
namespace {

// For a child to exit once its own --drain-timeout is over.
constexpr std::chrono::milliseconds kExitGrace{5000};

std::chrono::milliseconds PatienceFor(double seconds) {
  return kExitGrace + std::chrono::ceil<std::chrono::milliseconds>(
                          std::chrono::duration<double>(seconds));
}

// One word, so that a value that starts with a dash stays a value.
template <typename T>
void AddFlag(CommandLine& command, std::string_view flag, const T& value) {
  command.push_back(fmt::format("{}={}", flag, value));
}

ChildSpec DescribeWorker(const ServerOptions& options,
                         const Deployment& deployment, const Post& post) {
  const bool prefill = post.role == Role::kPrefill;
  const bool on_gpu = deployment.machine.gpus > 0;
  ChildSpec child{.name = post.name,
                  .role = post.role,
                  .command = {prefill ? deployment.prefill_program
                                      : deployment.decode_program},
                  .patience = PatienceFor(options.drain_timeout)};
  CommandLine& command = child.command;
  AddFlag(command, "--id", child.name);
  AddFlag(command, "--model", deployment.model_folder);
  AddFlag(command, "--host", kWorkerHost);
  AddFlag(command, "--port", post.port);
  AddFlag(command, "--metrics-port", post.metrics_port);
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
  const Parallelism parallelism =
      prefill ? options.groups.Prefill() : options.groups.Decode();
  for (std::string& word : ParallelArguments(parallelism)) {
    command.push_back(std::move(word));
  }
  const bool group = parallelism.ranks > 1;
  if (group) AddFlag(command, "--collectives", options.collectives);
  if (on_gpu) {
    AddFlag(command, group ? "--gpus" : "--gpu",
            absl::StrJoin(post.seat.gpus, ","));
  }
  AddFlag(command, "--memory-fraction",
          MemoryFraction(options, deployment.machine) / post.seat.sharers);

  AddFlag(command, "--drain-timeout", options.drain_timeout);
  if (options.transfer_timeout > 0) {
    AddFlag(command, "--transfer-timeout", options.transfer_timeout);
  }
  if (options.step_timeout > 0) {
    AddFlag(command, "--step-timeout", options.step_timeout);
  }
  AddFlag(command, "--transport", options.transport);
  // NCCL refuses to join two processes on one GPU unless they claim different
  // hosts, and then it uses sockets. Only a prefill and a decode worker are
  // ever joined, so every other worker keeps its real host and the fast paths.
  if (options.transport == "nccl" && post.beside_peer) {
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
  AddFlag(command, "--grpc-connection-age", options.grpc_connection_age);
}

ChildSpec DescribeRouter(const ServerOptions& options,
                         const Deployment& deployment, const Post& post) {
  CommandLine command = {deployment.router_program};
  AddFlag(command, "--id", post.name);
  AddFlag(command, "--model", deployment.model_folder);
  AddFlag(command, "--served-model-name", ServedName(options));
  if (!options.chat_template.empty()) {
    AddFlag(command, "--chat-template", options.chat_template);
  }
  AddFlag(command, "--host", options.host);
  AddFlag(command, "--http-port", deployment.http_port);
  AddFlag(command, "--grpc-port", deployment.grpc_port);
  AddFlag(command, "--http-sockets",
          absl::StrJoin(deployment.http_sockets, ","));
  AddFlag(command, "--grpc-sockets",
          absl::StrJoin(deployment.grpc_sockets, ","));
  AddFlag(command, "--member-port", post.port);
  AddFlag(command, "--supervisor", deployment.supervisor_address);
  AddFlag(command, "--drain-delay", options.drain_delay);
  AddFlag(command, "--drain-timeout", options.drain_timeout);
  AddFlag(command, "--failover-timeout", options.failover_timeout);
  AddFlag(command, "--log-format", options.log_format);
  AddFrontEndArguments(command, options.front_end);
  for (std::string& word : ImageArguments(options.images)) {
    command.push_back(std::move(word));
  }
  Environment secrets = {{kWorkerSecretVariable, deployment.worker_secret},
                         {kAdminKeyVariable, deployment.admin_key}};
  if (!options.front_end.api_key.empty()) {
    secrets[kApiKeyVariable] = options.front_end.api_key;
  }
  std::vector<int> sockets = deployment.http_sockets;
  sockets.insert(sockets.end(), deployment.grpc_sockets.begin(),
                 deployment.grpc_sockets.end());
  return {.name = post.name,
          .role = Role::kRouter,
          .command = command,
          .environment = secrets,
          .descriptors = sockets,
          .patience = PatienceFor(options.drain_delay + options.drain_timeout)};
}

}  // namespace

std::string ServedName(const ServerOptions& options) {
  return options.served_model_name.empty() ? options.model
                                           : options.served_model_name;
}

std::string ChildName(Role role, int number) {
  if (role == Role::kRouter && number == 0) return "router";
  return fmt::format("{}-{}", NameOf(role), number);
}

Environment HideFlagVariables(const char* const* environment) {
  Environment hidden;
  for (; *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    const std::string name(entry.substr(0, entry.find('=')));
    if (name.starts_with("BATON_") && name != "BATON_LOG_LEVEL" &&
        name != "BATON_BLOCK_SCALED" && name != kApiKeyVariable) {
      hidden[name] = "";
    }
  }
  return hidden;
}

ChildSpec DescribeChild(const ServerOptions& options,
                        const Deployment& deployment, const Post& post) {
  ChildSpec child = post.role == Role::kRouter
                        ? DescribeRouter(options, deployment, post)
                        : DescribeWorker(options, deployment, post);
  // What is set already stays.
  child.environment.insert(deployment.hidden.begin(), deployment.hidden.end());
  return child;
}

}  // namespace baton::cli
