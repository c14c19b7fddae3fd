#include "worker/runtime.h"

#include <xxhash.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "common/files.h"
#include "common/log.h"
#include "common/status.h"
#include "engine/build_id.h"
#include "engine/vision/tower_config.h"
#include "group/group.h"
#include "kernels/cpu/host_limits.h"
#include "worker/convert.h"
#include "worker/transfers.h"

namespace baton {
namespace {

using kernels::DeviceKind;

constexpr std::chrono::seconds kLastStepsTimeout(2);

absl::StatusOr<std::unique_ptr<kernels::Device>> OpenDevice(
    const Membership& member, const WorkerOptions& options) {
  if (member.device == DeviceKind::kCpu) {
    const int share = std::max(1, kernels::cpu::UsableCores() / member.sharers);
    return kernels::OpenCpuDevice(
        options.engine.threads > 0 ? options.engine.threads : share);
  }
  std::string error;
  std::unique_ptr<kernels::Device> device =
      kernels::OpenCudaDevice(member.gpu, error);
  if (!device) return FailedPrecondition("--gpu {}: {}", member.gpu, error);
  return device;
}

LoadOptions LoadOptionsOf(v1::WorkerRole role, const WorkerOptions& options,
                          const Membership& member) {
  const bool on_gpu = member.device == DeviceKind::kCuda;
  LoadOptions load{.memory_fraction = options.memory_fraction,
                   .capture_graphs = on_gpu,
                   .generates = role == v1::WORKER_ROLE_DECODE,
                   .group = member.group.get(),
                   .fingerprints = IsFirstOnHost(options)};
  if (load.memory_fraction == 0)
    load.memory_fraction = (on_gpu ? 0.9 : 0.25) / member.sharers;
  load.collectives.path = kernels::ParseCollectivePath(options.collectives)
                              .value_or(kernels::CollectivePath::kAuto);
  // The group notices a dead rank. One that is only slow may take a whole step.
  kernels::LinkOptions& links = load.collectives.links;
  links.timeout = std::max(links.timeout, options.step_timeout(on_gpu));
  return load;
}

// Pinning too much, or touching it later, would have the kernel kill a process.
absl::Status CheckHostCache(const WorkerOptions& options) {
  const int64_t mib = options.engine.host_cache_mib;
  if (mib == 0) return absl::OkStatus();
  const int ranks = options.engine.parallelism.ranks / options.group_hosts;
  const auto has =
      static_cast<int64_t>(kernels::cpu::UsableMemory().total >> 20);
  if (mib * ranks < has) return absl::OkStatus();
  return InvalidArgument(
      "--host-cache-mib {}{} does not fit the {} MiB of memory that this "
      "process may use",
      mib, ranks > 1 ? fmt::format(" for each of {} ranks", ranks) : "", has);
}

// The same weights under another config are another model to a stream.
std::string ConfigFingerprint(const LoadedModel& model) {
  std::string config;
  for (const auto& [name, value] : model.plan().config.Arithmetic())
    config += fmt::format("{}={}\n", name, value);
  return fmt::format("{:016x}", XXH3_64bits(config.data(), config.size()));
}

v1::ModelInfo InfoOf(const LoadedModel& model, const kernels::Device& device) {
  const Plan& plan = model.plan();
  const GenerationConfig& generation = plan.generation;
  v1::ModelInfo info;
  info.set_architecture(plan.config.model_type);
  info.set_vocab_size(plan.config.vocab_size);
  info.set_max_context(plan.max_context);
  if (model.images()) info.set_max_image_tokens(plan.MaxImageTokens());
  info.set_max_context_set_by_pool(plan.max_context_set_by_pool);
  info.mutable_eos_token_ids()->Add(generation.eos_tokens.begin(),
                                    generation.eos_tokens.end());
  v1::Sampling& sampling = *info.mutable_default_sampling();
  sampling.set_temperature(generation.temperature);
  sampling.set_top_k(generation.top_k);
  sampling.set_top_p(generation.top_p);
  sampling.set_min_p(generation.min_p);
  sampling.set_repetition_penalty(generation.repetition_penalty);
  info.set_weights_fingerprint(model.weights_fingerprint());
  info.set_config_fingerprint(ConfigFingerprint(model));
  std::string ranks = plan.shard.parallelism.Describe();
  // The page size then decides which keys each rank sums.
  if (plan.shard.parallelism.context_ranks > 1) {
    ranks += fmt::format(" page {}", plan.layout.page_size);
  }
  info.set_numerics(fmt::format(
      "{} {}{}{} build {}", device.info().numerics, NameOf(plan.dtype),
      plan.quantization == kernels::Quantization::kNone
          ? ""
          : fmt::format(" cache {}", NameOf(plan.quantization, plan.dtype)),
      ranks.empty() ? "" : " " + ranks, BuildId()));
  return info;
}

void LogModel(const LoadedModel& model, const kernels::Device& device,
              bool generates) {
  const Plan& plan = model.plan();
  LogInfo("{} in {} on {}, with {} pages of {} tokens ({} MiB)",
          plan.config.model_type, NameOf(plan.dtype), device.info().name,
          plan.pool_pages, plan.layout.page_size,
          plan.pool_pages * plan.layout.page_bytes >> 20);
  if (plan.host_pages > 0) {
    LogInfo("{} more pages in host memory ({} MiB)", plan.host_pages,
            plan.host_pages * plan.layout.page_bytes >> 20);
  }
  if (!plan.config.weights.empty()) {
    LogInfo("weights in {}; kernels for {}", plan.config.weights.Describe(),
            device.info().numerics);
  }
  if (model.group() != nullptr) {
    LogInfo("{} ranks ({}), each with those pages; collectives through {}",
            plan.shard.parallelism.ranks, plan.shard.parallelism.Describe(),
            model.collectives());
  }
  if (generates && plan.draft.tokens > 0) {
    LogInfo("{} drafts up to {} tokens a step, on a {} budget",
            NameOf(plan.draft.kind), plan.draft.tokens,
            plan.draft.dynamic ? "dynamic" : "fixed");
  }
  if (plan.draft.kind == DraftKind::kEagle3) {
    const Eagle3Config& eagle3 = plan.draft.eagle3;
    LogInfo("the drafter reads the inputs of layers {}, {} and {}",
            eagle3.taps[0], eagle3.taps[1], eagle3.taps[2]);
    if (eagle3.window > 0 && eagle3.window < plan.max_context) {
      LogWarning(
          "the drafter's sliding_window is not applied: past {} tokens, fewer "
          "of its drafts may be accepted",
          eagle3.window);
    }
  }
  if (plan.config.vision && model.images() == nullptr) {
    LogWarning("the checkpoint has no vision tower, so it takes no images");
  }
  if (plan.max_context_set_by_pool) {
    LogWarning("the pool limits a request to {} of the model's {} tokens",
               plan.max_context, plan.config.max_positions);
  }
}

// A router has checked all this, but the tower's memory depends on it.
absl::Status CheckImage(const v1::PromptImage& message,
                        const VisionConfig& config) {
  const ImageSize size = {message.width(), message.height()};
  BATON_ASSIGN_OR_RETURN(const int32_t tokens, TokensOfImage(config, size));
  if (std::ssize(message.pixels()) != 3 * size.pixels()) {
    return InvalidArgument("{} bytes are not {} by {} pixels",
                           message.pixels().size(), size.width, size.height);
  }
  if (message.tokens() != tokens) {
    return InvalidArgument("it fills {} tokens, not {}", tokens,
                           message.tokens());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Load(
    v1::WorkerRole role, const WorkerOptions& options,
    const Membership& member) {
  if (options.transport == "nccl" && !options.required_link.empty()) {
    return InvalidArgument(
        "--require-link needs --transport ucx: NCCL does not tell which path "
        "it takes");
  }
  BATON_RETURN_IF_ERROR(CheckHostCache(options));
  BATON_ASSIGN_OR_RETURN(const std::string tokenizer,
                         TokenizerFingerprint(options.model));
  const LoadOptions load = LoadOptionsOf(role, options, member);

  auto runtime = std::make_unique<Runtime>();
  runtime->member = member;
  BATON_ASSIGN_OR_RETURN(runtime->device, OpenDevice(member, options));
  kernels::Device& device = *runtime->device;
  BATON_ASSIGN_OR_RETURN(
      runtime->model,
      LoadedModel::Load(options.model, member.plan, load, device));
  LoadedModel& model = *runtime->model;
  runtime->info = InfoOf(model, device);
  runtime->info.set_tokenizer_fingerprint(tokenizer);
  BATON_ASSIGN_OR_RETURN(
      runtime->transfer,
      StartTransfers(model, device, load.group, options, member.incarnation));
  if (member.plan.shard.rank > 0) return runtime;

  runtime->grammars = std::make_unique<text::GrammarCompiler>(
      options.model, tokenizer, model.plan().config.vocab_size);
  SchedulerOptions scheduling = SchedulerOptionsFor(model);
  if (load.generates) {
    runtime->local_prefill_tokens =
        options.local_prefill_limit(member.device == DeviceKind::kCuda);
  }
  scheduling.local_prefill_tokens = runtime->local_prefill_tokens;
  scheduling.max_waiting = options.engine.max_waiting;
  runtime->engine = std::make_unique<Engine>(model, device, scheduling);

  LogModel(model, device, load.generates);
  return runtime;
}

// The others must hear of the end before this rank's collectives close, or NCCL
// would tell them of a failure.
Runtime::~Runtime() {
  if (!engine || !member.group) return;
  engine.reset();
  transfer.reset();
  device->Record()->Wait(kLastStepsTimeout);
  member.group->Fail(Cancelled("it has stopped"));
}

absl::Status Runtime::Check() const {
  if (member.group) BATON_RETURN_IF_ERROR(member.group->status());
  // An idle loop would not notice a failure that a transfer ran into.
  if (const std::string error = device->error(); !error.empty()) {
    return Internal("{} failed: {}", device->info().name, error);
  }
  return model->CheckFiles();
}

absl::StatusOr<Request> Runtime::RequestOf(
    const v1::TokenRequest& message) const {
  const std::optional<VisionConfig>& vision = model->plan().config.vision;
  for (int i = 0; i < message.images_size(); ++i) {
    if (!vision || model->images() == nullptr) {
      return InvalidArgument("images: this model takes none");
    }
    BATON_RETURN_IF_ERROR(Annotate(CheckImage(message.images(i), *vision),
                                   fmt::format("image {}", i + 1)));
  }
  Request request = FromProto(message);
  if (message.grammar().empty()) return request;
  BATON_ASSIGN_OR_RETURN(
      request.constraint,
      grammars->Compile(message.grammar(), request.stop_tokens));
  return request;
}

}  // namespace baton
