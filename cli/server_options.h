// The flags of `baton up`, which `baton plan` takes too.
#ifndef BATON_CLI_SERVER_OPTIONS_H_
#define BATON_CLI_SERVER_OPTIONS_H_

#include <string>

#include "absl/status/statusor.h"
#include "cli/devices.h"
#include "common/flags.h"
#include "common/front_end.h"
#include "common/image_limits.h"
#include "engine/options.h"
#include "engine/plan.h"

namespace baton::cli {

// Of one role.
inline constexpr int kMaxMembers = 256;

// A value outside its flag's range leaves the choice to the worker.
struct ServerOptions {
  std::string model;
  std::string revision;
  std::string draft_revision;
  std::string served_model_name;
  std::string chat_template;

  std::string host = "127.0.0.1";
  int http_port = 8000;
  int grpc_port = 50051;
  int probe_port = 0;
  FrontEndOptions front_end;
  ImageLimits images;
  std::string log_format = "text";
  std::string metrics_targets;

  RoleRequest prefill;
  RoleRequest decode;
  GroupSizes groups;
  std::string collectives = "auto";
  EngineOptions engine;
  double memory_fraction = 0;  // For all the workers on a device together.
  int local_prefill_tokens = -1;
  std::string transport = "ucx";
  std::string require_link;
  double transfer_timeout = 0;
  double step_timeout = 0;
  double drain_delay = 0;
  double drain_timeout = 30;
  double failover_timeout = 60;

  // `prefill` and `decode`, with their ranks from `groups`.
  RoleRequest PrefillRequest() const;
  RoleRequest DecodeRequest() const;
};

void AddServerFlags(Flags& flags, ServerOptions& options);

// The GPUs that the workers will use: none if --device and --dtype, or this
// machine, leave them the CPU.
absl::StatusOr<Machine> ChooseMachine(const EngineOptions& options);

// --memory-fraction, or its default.
double MemoryFraction(const ServerOptions& options, const Machine& machine);

struct PlannedModel {
  std::string folder;
  std::string draft;  // --draft, with a folder in place of a model id.
  Plan plan;          // A decode worker's.
  Plan prefill_plan;
};

// Finds or downloads the model and its drafter, and checks their configs
// against each other and the flags before any weights are fetched.
absl::StatusOr<PlannedModel> PlanModel(const ServerOptions& options,
                                       const Machine& machine,
                                       bool configs_only);

}  // namespace baton::cli

#endif  // BATON_CLI_SERVER_OPTIONS_H_
