#include "cli/server_options.h"

#include <chrono>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "absl/strings/numbers.h"
#include "cli/hub/cache.h"
#include "cli/hub/model.h"
#include "cli/process.h"
#include "common/files.h"
#include "common/log.h"
#include "common/log_format.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using kernels::DeviceKind;

constexpr double kCpuMemoryFraction = 0.25;
constexpr double kMaxSeconds = 86'400;
// A driver that is not kept loaded takes seconds for each GPU.
constexpr std::chrono::seconds kCountGpusTimeout{120};

// A worker does the counting, so that this program links no CUDA.
absl::StatusOr<int> CountGpus() {
  BATON_ASSIGN_OR_RETURN(const std::string program,
                         SiblingProgram("baton-decode"));
  const absl::StatusOr<std::string> text =
      OutputOf({program, "--count-gpus"}, kCountGpusTimeout);
  BATON_RETURN_IF_ERROR(Annotate(text.status(), "cannot count the GPUs"));
  int count = 0;
  if (!absl::SimpleAtoi(*text, &count) || count < 0) {
    return Internal("{} --count-gpus printed '{}'", program, *text);
  }
  return count;
}

absl::Status CheckTransport(const ServerOptions& options,
                            const Machine& machine) {
  if (machine.gpus > 0) return absl::OkStatus();
  if (options.collectives == "nccl") {
    return InvalidArgument(
        "--collectives nccl joins GPUs, but the workers run on the CPU");
  }
  if (options.transport != "nccl") return absl::OkStatus();
  return InvalidArgument(
      "--transport nccl moves pages between GPUs, but the workers run on the "
      "CPU; use --transport ucx");
}

// A word without a slash is more likely a misspelt method than a model id.
bool IsDraftId(const std::string& draft) {
  return draft.find('/') != std::string::npos && IsModelId(draft) &&
         !FileExists(draft);
}

// The folder of the drafter that --draft names by its id. The model's configs
// are fetched first, so that a drafter that does not fit costs no download.
absl::StatusOr<std::string> FetchDrafter(const ServerOptions& options,
                                         DeviceKind device, bool configs_only) {
  const auto check_model = [](const std::string& folder) {
    return ReadModelConfig(folder).status();
  };
  BATON_ASSIGN_OR_RETURN(const std::string model_folder,
                         ResolveModel({.model = options.model,
                                       .revision = options.revision,
                                       .configs_only = true,
                                       .check_configs = check_model}));
  const auto check_fit = [&](const std::string& folder) {
    EngineOptions engine = options.engine;
    engine.draft = folder;
    const auto make = configs_only ? MakeCachePlan : MakePlan;
    return make(model_folder, engine, device).status();
  };
  return ResolveModel({.model = options.engine.draft,
                       .revision = options.draft_revision,
                       .flag = "--draft",
                       .revision_flag = "--draft-revision",
                       .configs_only = configs_only,
                       .text_files = false,
                       .check_configs = check_fit});
}

}  // namespace

void AddServerFlags(Flags& flags, ServerOptions& options) {
  flags.AddRequired("--model", options.model,
                    "A Hugging Face folder or model id");
  flags.Add("--revision", options.revision,
            "A model id's branch, tag or commit [main]");
  flags.Add("--served-model-name", options.served_model_name,
            "The model's name in the API [--model]");
  flags.Add("--chat-template", options.chat_template,
            "A Jinja file to use instead of the model's template");
  flags.Add("--host", options.host, "The address that the router listens on");
  flags.Add("--http-port", options.http_port, 0, 65535, "0 picks a free one");
  flags.Add("--grpc-port", options.grpc_port, 0, 65535, "0 picks a free one");
  flags.Add("--probe-port", options.probe_port, 1, 65535,
            "Also serve gRPC health on this port, never with TLS");
  flags.Add("--prefill", options.prefill.workers, 0, kMaxMembers,
            "Prefill workers; 0 makes a combined server");
  flags.Add("--decode", options.decode.workers, 1, kMaxMembers,
            "Decode workers");
  flags.AddList(
      "--prefill-gpus", options.prefill.gpus,
      "GPUs for prefill's ranks, counted within CUDA_VISIBLE_DEVICES");
  flags.AddList("--decode-gpus", options.decode.gpus,
                "GPUs for decode's ranks, counted within CUDA_VISIBLE_DEVICES");
  AddGroupSizeFlags(flags, options.groups);
  flags.AddChoice("--collectives", options.collectives,
                  {"auto", "one-shot", "two-shot", "nccl"},
                  "How a worker's ranks exchange activations");
  AddEngineFlags(flags, options.engine);
  flags.Add("--draft-revision", options.draft_revision,
            "The branch, tag or commit when --draft is a model id [main]");
  flags.Add("--memory-fraction", options.memory_fraction, 0.001, 1.0,
            "The share of a device's memory that its workers divide [0.9 of a "
            "GPU's, 0.25 of the host's]");
  flags.Add("--local-prefill-tokens", options.local_prefill_tokens, 0, 1 << 30,
            "Decode prefills by itself when fewer prompt tokens are uncached "
            "[128 on one GPU, else 0]");
  flags.AddChoice("--transport", options.transport, {"ucx", "nccl"},
                  "What moves KV pages; nccl needs GPUs");
  flags.AddChoice("--require-link", options.require_link, {"cuda_ipc", "rdma"},
                  "Refuse a pair of workers whose link is slower than this");
  flags.Add("--transfer-timeout", options.transfer_timeout, 1.0, kMaxSeconds,
            "Seconds that a peer may be silent during a hand-off");
  flags.Add("--step-timeout", options.step_timeout, 0.1, kMaxSeconds,
            "Restart a worker whose step takes this many seconds [60 on a GPU, "
            "600 on the CPU]");
  flags.Add("--failover-timeout", options.failover_timeout, 0.0, kMaxSeconds,
            "Seconds that a request whose worker has gone waits for another");
  flags.Add("--drain-delay", options.drain_delay, 0.0, kMaxSeconds,
            "Seconds to go on serving, unready, after a stop signal");
  flags.Add("--drain-timeout", options.drain_timeout, 0.0, kMaxSeconds,
            "Seconds that requests get to finish after a stop signal");
  AddFrontEndFlags(flags, options.front_end);
  AddImageFlags(flags, options.images);
  AddLogFormatFlag(flags, options.log_format);
  flags.Add("--metrics-targets", options.metrics_targets,
            "Write the workers' /metrics addresses to this file, for "
            "Prometheus's file_sd_configs");
}

RoleRequest ServerOptions::PrefillRequest() const {
  return {prefill.workers, prefill.gpus, groups.prefill_tp};
}

RoleRequest ServerOptions::DecodeRequest() const {
  return {decode.workers, decode.gpus, groups.decode_tp};
}

absl::StatusOr<Machine> ChooseMachine(const EngineOptions& options) {
  if (options.device == "cpu") return Machine{};
  BATON_ASSIGN_OR_RETURN(const int gpus, CountGpus());
  BATON_ASSIGN_OR_RETURN(const DeviceKind device, ChooseDevice(options, gpus));
  if (device == DeviceKind::kCpu) {
    LogInfo("using the CPU: {}",
            gpus == 0 ? "there is no usable GPU"
                      : "GPUs do not compute in --dtype " + options.dtype);
    return Machine{};
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return Machine{.gpus = gpus,
                 .visible_devices = visible != nullptr ? visible : ""};
}

double MemoryFraction(const ServerOptions& options, const Machine& machine) {
  if (options.memory_fraction > 0) return options.memory_fraction;
  return machine.gpus > 0 ? kSafeMemoryFraction : kCpuMemoryFraction;
}

absl::StatusOr<PlannedModel> PlanModel(const ServerOptions& options,
                                       const Machine& machine,
                                       bool configs_only) {
  BATON_RETURN_IF_ERROR(CheckTransport(options, machine));
  const DeviceKind device =
      machine.gpus > 0 ? DeviceKind::kCuda : DeviceKind::kCpu;
  EngineOptions engine = options.engine;
  if (IsDraftId(engine.draft)) {
    BATON_ASSIGN_OR_RETURN(engine.draft,
                           FetchDrafter(options, device, configs_only));
  } else if (!options.draft_revision.empty()) {
    return InvalidArgument(
        "--draft-revision is for model ids, but --draft {} is not one",
        engine.draft);
  }
  PlannedModel model{.draft = engine.draft};
  const auto make_plans = [&](const std::string& folder) -> absl::Status {
    const auto make = configs_only ? MakeCachePlan : MakePlan;
    // What fails without groups is no fault of their flags.
    BATON_ASSIGN_OR_RETURN(model.plan, make(folder, engine, device));
    model.prefill_plan = model.plan;
    for (const auto& [role, parallelism, plan] :
         {std::tuple("prefill", options.groups.Prefill(), &model.prefill_plan),
          std::tuple("decode", options.groups.Decode(), &model.plan)}) {
      if (parallelism == Parallelism{}) continue;
      EngineOptions divided = engine;
      divided.parallelism = parallelism;
      absl::StatusOr<Plan> made = make(folder, divided, device);
      BATON_RETURN_IF_ERROR(Annotate(
          made.status(), fmt::format("--{}-tp {}", role, parallelism.ranks)));
      *plan = *std::move(made);
    }
    return absl::OkStatus();
  };
  const ModelRequest request{.model = options.model,
                             .revision = options.revision,
                             .configs_only = configs_only,
                             .check_configs = make_plans};
  BATON_ASSIGN_OR_RETURN(model.folder, ResolveModel(request));
  BATON_RETURN_IF_ERROR(make_plans(model.folder));
  return model;
}

}  // namespace baton::cli
