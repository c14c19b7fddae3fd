#include "engine/footprint.h"

#include "engine/model/decoder.h"
#include "engine/speculation/drafter.h"
#include "engine/step_limits.h"
#include "engine/vision/load.h"

namespace baton {

Footprint MeasureFootprint(const Plan& plan, const StepLimits& limits) {
  const Checkpoint empty;
  ModelLoader loader(empty, plan.dtype, limits, nullptr, plan.shard);
  const Decoder decoder(plan.config, loader);
  LoadImageFeeder(plan.config, plan.image_cache_bytes, loader);
  LoadDrafter(plan.draft, plan.config, decoder, &empty, loader);
  const int64_t logits =
      int64_t{sizeof(float)} * limits.logit_rows * plan.config.vocab_size;
  const int64_t masks = int64_t{sizeof(uint32_t)} * MaskWordsOf(plan);
  return {loader.weight_bytes(), loader.working_bytes() + logits + masks};
}

}  // namespace baton
