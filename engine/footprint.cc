#include "engine/footprint.h"

#include <algorithm>

#include "common/status.h"
#include "engine/model_parts.h"
#include "engine/step_limits.h"
#include "engine/vision/load.h"

namespace baton {
namespace {

Footprint Measure(const Plan& plan, const StepLimits& limits,
                  const Checkpoint& target, const Checkpoint& draft) {
  ModelLoader loader(target, plan.dtype, limits, nullptr, plan.shard);
  const Decoder decoder(plan.config, loader);
  LoadImageFeeder(plan.config, plan.image_cache_bytes, loader);
  LoadDrafter(plan.draft, plan.config, decoder, &draft, loader);
  const int64_t logits =
      int64_t{sizeof(float)} * limits.logit_rows * plan.config.vocab_size;
  const int64_t masks = int64_t{sizeof(uint32_t)} * MaskWordsOf(plan);
  return {loader.weight_bytes(), loader.working_bytes() + logits + masks};
}

int64_t MebibytesFor(int64_t bytes) { return (bytes + (1 << 20) - 1) >> 20; }

}  // namespace

Footprint MeasureFootprint(const Plan& plan, const StepLimits& limits) {
  const Checkpoint empty;
  return Measure(plan, limits, empty, empty);
}

absl::Status CheckFitsGpu(const Checkpoints& files, const Plan& plan,
                          const kernels::MemoryInfo& memory,
                          double memory_fraction) {
  Footprint need = Measure(plan, LimitsOf(plan), files.target,
                           files.draft ? *files.draft : files.target);
  const auto free = static_cast<int64_t>(memory.free);
  int64_t room = free;
  // With --kv-pages, a worker takes what it needs whatever its share.
  if (plan.pool_pages == 0) {
    need.working_bytes += kGpuOverheadBytes;
    room =
        std::min(free, static_cast<int64_t>(memory_fraction *
                                            static_cast<double>(memory.total)));
  }
  const int64_t missing = need.weight_bytes + need.working_bytes - room;
  if (missing <= 0) return absl::OkStatus();
  const int32_t ranks = plan.shard.parallelism.ranks;
  return ResourceExhausted(
      "the model does not fit, by {} MiB{}: its weights take {} MiB and its "
      "work {} MiB, and {} {} MiB; `baton plan --gpu-memory` tells how many "
      "ranks it needs",
      MebibytesFor(missing),
      ranks > 1 ? fmt::format(" on each of {} ranks", ranks) : "",
      MebibytesFor(need.weight_bytes), MebibytesFor(need.working_bytes),
      room < free ? "its share of the GPU (--memory-fraction) is"
                  : "the GPU's free memory is",
      room >> 20);
}

}  // namespace baton
