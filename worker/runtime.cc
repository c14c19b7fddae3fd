#include "worker/runtime.h"

#include <xxhash.h>

#include <string>
#include <utility>

#include "common/files.h"
#include "common/log.h"
#include "common/status.h"
#include "engine/build_id.h"
#include "engine/vision/tower_config.h"
#include "worker/convert.h"
#include "worker/transfers.h"

namespace baton {
namespace {

using kernels::DeviceKind;

absl::StatusOr<std::unique_ptr<kernels::Device>> OpenDevice(
    DeviceKind kind, const WorkerOptions& options) {
  if (kind == DeviceKind::kCpu) {
    return kernels::OpenCpuDevice(options.engine.threads);
  }
  std::string error;
  std::unique_ptr<kernels::Device> device =
      kernels::OpenCudaDevice(options.gpu, error);
  if (!device) return FailedPrecondition("--gpu {}: {}", options.gpu, error);
  return device;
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
  info.set_numerics(fmt::format(
      "{} {}{} build {}", device.info().numerics, NameOf(plan.dtype),
      plan.quantization == kernels::Quantization::kNone
          ? ""
          : fmt::format(" cache {}", NameOf(plan.quantization, plan.dtype)),
      BuildId()));
  return info;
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
    v1::WorkerRole role, const WorkerOptions& options, uint64_t incarnation) {
  if (options.transport == "nccl" && !options.required_link.empty()) {
    return InvalidArgument(
        "--require-link needs --transport ucx: NCCL does not tell which path "
        "it takes");
  }
  const int gpus =
      options.engine.device == "cpu" ? 0 : kernels::CountCudaDevices();
  BATON_ASSIGN_OR_RETURN(const DeviceKind kind,
                         ChooseDevice(options.engine, gpus));
  BATON_ASSIGN_OR_RETURN(Plan wanted,
                         MakePlan(options.model, options.engine, kind));
  BATON_ASSIGN_OR_RETURN(const std::string tokenizer,
                         TokenizerFingerprint(options.model));
  const bool on_gpu = kind == DeviceKind::kCuda;
  LoadOptions load{.memory_fraction = options.memory_fraction,
                   .capture_graphs = on_gpu,
                   .generates = role == v1::WORKER_ROLE_DECODE};
  if (load.memory_fraction == 0) load.memory_fraction = on_gpu ? 0.9 : 0.25;

  auto runtime = std::make_unique<Runtime>();
  BATON_ASSIGN_OR_RETURN(runtime->device, OpenDevice(kind, options));
  kernels::Device& device = *runtime->device;
  BATON_ASSIGN_OR_RETURN(
      runtime->model,
      LoadedModel::Load(options.model, std::move(wanted), load, device));
  LoadedModel& model = *runtime->model;
  const Plan& plan = model.plan();
  runtime->info = InfoOf(model, device);
  runtime->info.set_tokenizer_fingerprint(tokenizer);
  runtime->grammars = std::make_unique<text::GrammarCompiler>(
      options.model, tokenizer, plan.config.vocab_size);

  BATON_ASSIGN_OR_RETURN(
      runtime->transfer,
      StartTransfers(model, device, /*group=*/nullptr, options, incarnation));
  SchedulerOptions scheduling = SchedulerOptionsFor(model);
  scheduling.local_prefill_tokens = options.local_prefill_tokens;
  scheduling.max_waiting = options.engine.max_waiting;
  runtime->engine =
      std::make_unique<Engine>(model, device, std::move(scheduling));

  LogInfo("{} in {} on {}, with {} pages of {} tokens ({} MiB)",
          plan.config.model_type, NameOf(plan.dtype), device.info().name,
          plan.pool_pages, plan.layout.page_size,
          plan.pool_pages * plan.layout.page_bytes >> 20);
  if (load.generates && plan.draft.tokens > 0) {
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
  return runtime;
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
