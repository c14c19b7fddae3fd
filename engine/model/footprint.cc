#include "engine/model/footprint.h"

#include "engine/model/decoder.h"

namespace baton {

Footprint MeasureFootprint(const ModelConfig& target, const DraftLayer& draft,
                           kernels::DType dtype, const StepLimits& limits) {
  const Checkpoint empty;
  ModelLoader loader(empty, dtype, limits, nullptr);
  const Decoder decoder(target, loader);
  if (draft.config != nullptr) {
    const DecoderLayer layer(
        *draft.config,
        {.index = draft.index, .attention_inputs = target.hidden_size}, loader);
  }
  const int64_t logits =
      int64_t{sizeof(float)} * limits.logit_rows * target.vocab_size;
  return {loader.weight_bytes(), loader.working_bytes() + logits};
}

}  // namespace baton
