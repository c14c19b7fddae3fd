// What a worker will do with a model and its flags, worked out from configs
// alone. Workers, `baton up` and `baton plan` all go through here.
#ifndef BATON_ENGINE_PLAN_H_
#define BATON_ENGINE_PLAN_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "engine/cache/layout.h"
#include "engine/model/config.h"
#include "engine/model/generation_config.h"
#include "engine/options.h"
#include "engine/speculation/draft_config.h"
#include "kernels/device.h"

namespace baton {

// What a GPU process needs besides its own allocations: the context, library
// workspace, kernels loaded on first use, and graphs.
inline constexpr int64_t kGpuOverheadBytes = int64_t{1} << 30;

struct Plan {
  ModelConfig config;
  GenerationConfig generation;
  DraftConfig draft;
  kernels::DType dtype = kernels::DType::kFloat32;
  kernels::Quantization quantization =
      kernels::Quantization::kNone;  // --kv-dtype
  // Rank 0's share. Another rank sets its own number, and nothing else differs.
  Shard shard;
  CacheLayout layout;  // Of each rank's pages.
  int32_t chunk_tokens = 0;
  int32_t max_running = 0;
  int32_t max_context = 0;
  bool max_context_is_explicit = false;
  bool max_context_set_by_pool = false;
  int32_t pool_pages = 0;  // 0 until --kv-pages or SetPoolSize gives it.
  int64_t image_cache_bytes = 0;
  int32_t host_pages = 0;  // Of each rank's cache in host memory.

  // 0 for a model that takes no images.
  int32_t MaxImageTokens() const {
    return config.vision ? config.vision->max_image_tokens : 0;
  }
  // The most rows of prompts in a step: a chunk, or an image that cannot be
  // cut.
  int32_t PromptRows() const;

  // The bound (cache/bound.h) at max_context: in slots, and in pages of all
  // tables.
  int64_t SlotsPerRequest() const;
  int32_t PagesPerRequest() const { return PagesToHold(max_context); }
  int32_t PagesToHold(int64_t tokens) const;
  // The longest request whose bound is within `pages`; 0 if none is.
  int64_t MostTokensIn(int64_t pages) const;

  // The tokens that `slots` of the pool hold in requests of `length`. It is
  // `slots` unless windows take some of them.
  int64_t TokensHeld(int64_t slots, int64_t length) const;

  // Shortens a default context to what `pages` hold. Fails, naming the flags,
  // if --max-context does not fit or no useful request would.
  absl::Status SetPoolSize(int64_t pages);
};

// The device that --device and --dtype mean on a machine with `gpus` GPUs.
absl::StatusOr<kernels::DeviceKind> ChooseDevice(const EngineOptions& options,
                                                 int gpus);

// Errors name the file, config key or flag.
absl::StatusOr<Plan> MakePlan(const std::string& model_dir,
                              const EngineOptions& options,
                              kernels::DeviceKind device);

// The same for a model that is only to be sized, whose weights may be in a
// format that Baton cannot load.
absl::StatusOr<Plan> MakeCachePlan(const std::string& model_dir,
                                   const EngineOptions& options,
                                   kernels::DeviceKind device);

// Why `ops` cannot run the target's or the drafter's special layers; or empty.
std::string UnsupportedLayers(const Plan& plan, kernels::Ops& ops);

// Checks, from the files' headers, that every tensor is there, whole and of
// the right shape. Takes milliseconds.
absl::Status CheckWeights(const std::string& model_dir, const Plan& plan);

}  // namespace baton

#endif  // BATON_ENGINE_PLAN_H_
