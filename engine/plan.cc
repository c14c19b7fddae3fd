#include "engine/plan.h"

#include <algorithm>
#include <numeric>

#include "common/status.h"
#include "engine/cache/bound.h"
#include "engine/model/workload.h"

namespace baton {
namespace {

using kernels::DeviceKind;
using kernels::DType;
using kernels::Quantization;

// A pool that holds less than this is a mistake, not a small server.
constexpr int32_t kLeastUsefulContext = 48;
constexpr int64_t kMostHostPages = 1 << 26;  // As for --kv-pages.
// Cache kernels work in tiles of this many slots.
constexpr int32_t kPageSizeStep = 16;
// The sequence table is indexed with 32 bits.
constexpr int64_t kMaxTableTokens = int64_t{1} << 30;

absl::StatusOr<Quantization> ChooseQuantization(const std::string& kv_dtype,
                                                const ModelConfig& config) {
  if (kv_dtype == "auto") return Quantization::kNone;
  if (kv_dtype == "fp8") return Quantization::kFp8;
  if (config.index.block_size > 0) return Quantization::kNvFp4;
  return InvalidArgument(
      "--kv-dtype nvfp4 is for MiniMax-M3's sparse layers, and this {} model "
      "has none; use --kv-dtype fp8",
      config.model_type);
}

absl::StatusOr<Shard> ChooseShard(const EngineOptions& options,
                                  const Plan& plan) {
  Parallelism parallelism = options.parallelism;
  BATON_RETURN_IF_ERROR(CheckParallelism(plan.config, parallelism));
  if (const ModelConfig* drafter = plan.draft.OwnModel()) {
    BATON_RETURN_IF_ERROR(
        Annotate(CheckDivides(*drafter, parallelism), "--draft"));
  }
  const int32_t step = kPageSizeStep * parallelism.context_ranks;
  if (options.page_size % step != 0) {
    return InvalidArgument(
        "context parallelism of {} needs a --page-size that is a multiple of "
        "{}, not {}",
        parallelism.context_ranks, step, options.page_size);
  }
  if (parallelism.ranks == 1) parallelism.data_parallel = false;
  return Shard{parallelism};
}

}  // namespace

int64_t Plan::SlotsPerRequest() const {
  return SlotBound(max_context, draft.tokens);
}

int32_t Plan::PromptRows() const {
  return std::max(chunk_tokens,
                  config.bidirectional_images ? MaxImageTokens() : 0);
}

int32_t Plan::PagesToHold(int64_t tokens) const {
  return static_cast<int32_t>(
      PageBound(layout, tokens, {PromptRows(), draft.tokens}));
}

int64_t Plan::MostTokensIn(int64_t pages) const {
  int64_t fits = 0;
  for (int64_t too_many = pages * layout.page_size; too_many - fits > 1;) {
    const int64_t tokens = std::midpoint(fits, too_many);
    (PageBound(layout, tokens, {PromptRows(), draft.tokens}) <= pages
         ? fits
         : too_many) = tokens;
  }
  return fits;
}

int64_t Plan::TokensHeld(int64_t slots, int64_t length) const {
  return slots * layout.PagesFor(length) / layout.PagesOfPrompt(length);
}

absl::Status Plan::SetPoolSize(int64_t pages) {
  pool_pages = static_cast<int32_t>(std::max<int64_t>(pages, 0));
  if (pool_pages >= PagesPerRequest()) return absl::OkStatus();

  const int32_t least = max_context_is_explicit
                            ? max_context
                            : std::min(max_context, kLeastUsefulContext);
  const int64_t fits = MostTokensIn(pool_pages);
  if (fits < least) {
    return InvalidArgument(
        "the pool is too small for one request: it has {} pages of {} tokens, "
        "and {} tokens need {}; raise --kv-pages{}{}",
        pool_pages, layout.page_size, least, PagesToHold(least),
        max_context_is_explicit ? " or lower --max-context" : "",
        layout.window > 0 && least > PromptRows() ? " or lower --chunk-tokens"
                                                  : "");
  }
  max_context = static_cast<int32_t>(fits);
  max_context_set_by_pool = true;
  return absl::OkStatus();
}

absl::StatusOr<DeviceKind> ChooseDevice(const EngineOptions& options,
                                        int gpus) {
  const bool needs_cpu = options.dtype == "float32";
  if (options.device != "cuda") {
    return options.device == "auto" && gpus > 0 && !needs_cpu
               ? DeviceKind::kCuda
               : DeviceKind::kCpu;
  }
  if (needs_cpu) {
    return InvalidArgument(
        "--device cuda computes in bfloat16; --dtype float32 needs --device "
        "cpu");
  }
  if (gpus == 0) {
    return FailedPrecondition(
        "--device cuda: no usable GPU (no driver, no visible device, or a "
        "build without CUDA)");
  }
  return DeviceKind::kCuda;
}

absl::StatusOr<Plan> MakePlan(const std::string& model_dir,
                              const EngineOptions& options, DeviceKind device) {
  BATON_ASSIGN_OR_RETURN(Plan plan, MakeCachePlan(model_dir, options, device));
  BATON_RETURN_IF_ERROR(plan.config.weights_support);
  return plan;
}

std::string UnsupportedLayers(const Plan& plan, kernels::Ops& ops) {
  std::string why = UnsupportedLayers(plan.config, plan.shard, plan.layout,
                                      RegionOwner::kTarget, ops);
  const DraftLayer draft = plan.draft.LayerIn(plan.config);
  if (!why.empty() || draft.config == nullptr) return why;
  return UnsupportedLayers(*draft.config, plan.shard, plan.layout,
                           RegionOwner::kDraft, ops);
}

absl::StatusOr<Plan> MakeCachePlan(const std::string& model_dir,
                                   const EngineOptions& options,
                                   DeviceKind device) {
  if (options.page_size % kPageSizeStep != 0) {
    return InvalidArgument("--page-size {} is not a multiple of {}",
                           options.page_size, kPageSizeStep);
  }
  Plan plan;
  BATON_ASSIGN_OR_RETURN(plan.config, ReadModelConfig(model_dir));
  if (options.quantize == "fp8") {
    if (!plan.config.weights.empty()) {
      return InvalidArgument(
          "--quantize fp8: the weights in {} are already quantised ({})",
          model_dir, plan.config.weights.Describe());
    }
    plan.config.weights = WeightQuantization::Fp8AtLoad();
  }
  BATON_ASSIGN_OR_RETURN(plan.generation, ReadGenerationConfig(model_dir));
  BATON_ASSIGN_OR_RETURN(plan.draft, ReadDraftConfig(options, plan.config));
  BATON_ASSIGN_OR_RETURN(plan.shard, ChooseShard(options, plan));
  // Tiny and padded models list ids that they can never produce.
  std::erase_if(plan.generation.eos_tokens,
                [&](int32_t id) { return id >= plan.config.vocab_size; });

  const bool on_gpu = device == DeviceKind::kCuda;
  const bool bfloat16 =
      options.dtype == "auto" ? on_gpu : options.dtype == "bfloat16";
  plan.dtype = bfloat16 ? DType::kBFloat16 : DType::kFloat32;
  BATON_ASSIGN_OR_RETURN(plan.quantization,
                         ChooseQuantization(options.kv_dtype, plan.config));
  plan.layout = MakeCacheLayout(plan.config, plan.dtype, options.page_size,
                                plan.draft.LayerIn(plan.config),
                                plan.quantization, plan.shard);
  plan.chunk_tokens = options.chunk_tokens;
  if (plan.chunk_tokens == 0) plan.chunk_tokens = on_gpu ? 4096 : 256;
  plan.max_running = options.max_running;
  plan.image_cache_bytes = int64_t{options.image_cache_mib} << 20;
  plan.host_pages = static_cast<int32_t>(
      std::min((int64_t{options.host_cache_mib} << 20) / plan.layout.page_bytes,
               kMostHostPages));
  if (options.host_cache_mib > 0 && plan.host_pages == 0) {
    return InvalidArgument(
        "--host-cache-mib {} is less than one page of {} bytes",
        options.host_cache_mib, plan.layout.page_bytes);
  }

  if (options.max_context > plan.config.max_positions) {
    return InvalidArgument(
        "--max-context {} is more than the {} positions that config.json "
        "allows (max_position_embeddings)",
        options.max_context, plan.config.max_positions);
  }
  plan.max_context_is_explicit = options.max_context != 0;
  plan.max_context = plan.max_context_is_explicit ? options.max_context
                                                  : plan.config.max_positions;
  if (options.kv_pages != 0) {
    BATON_RETURN_IF_ERROR(plan.SetPoolSize(options.kv_pages));
  }
  const int64_t most_tokens =
      kMaxTableTokens / (1 + plan.layout.window_tables / plan.layout.page_size);
  if (int64_t{plan.max_running} * plan.max_context > most_tokens) {
    return InvalidArgument(
        "--max-running {} times a context of {} is more than {} tokens; lower "
        "it or --max-context",
        plan.max_running, plan.max_context, most_tokens);
  }
  return plan;
}

}  // namespace baton
