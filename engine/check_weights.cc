#include "common/status.h"
#include "engine/model/decoder.h"
#include "engine/plan.h"
#include "engine/weights/checkpoint.h"

namespace baton {

absl::Status CheckWeights(const std::string& model_dir, const Plan& plan) {
  BATON_ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                         Checkpoint::Open(model_dir));
  ModelLoader loader(checkpoint, plan.dtype, {}, nullptr);
  const Decoder decoder(plan.config, loader);
  return loader.Finish({});
}

}  // namespace baton
