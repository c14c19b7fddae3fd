#include "engine/model_parts.h"

#include <utility>

#include "common/status.h"
#include "engine/vision/load.h"

namespace baton {

absl::StatusOr<Checkpoints> Checkpoints::Open(const std::string& model_dir,
                                              const DraftConfig& draft) {
  Checkpoints checkpoints;
  BATON_ASSIGN_OR_RETURN(checkpoints.target, Checkpoint::Open(model_dir));
  if (!draft.dir().empty()) {
    BATON_ASSIGN_OR_RETURN(checkpoints.draft, Checkpoint::Open(draft.dir()));
  }
  return checkpoints;
}

absl::Status Checkpoints::CheckUnchanged() const {
  BATON_RETURN_IF_ERROR(target.CheckUnchanged());
  return draft ? draft->CheckUnchanged() : absl::OkStatus();
}

absl::StatusOr<ModelParts> ModelParts::Load(
    const Plan& plan, const Checkpoints& checkpoints, const StepLimits& limits,
    DeviceArena* arena, kernels::Communicator* communicator) {
  ModelLoader loader(checkpoints.target, plan.dtype, limits, arena, plan.shard,
                     communicator);
  auto decoder = std::make_unique<Decoder>(plan.config, loader);
  std::unique_ptr<ImageFeeder> images =
      LoadImageFeeder(plan.config, plan.image_cache_bytes, loader);
  BATON_RETURN_IF_ERROR(loader.Finish({}));
  std::unique_ptr<Drafter> drafter =
      LoadDrafter(plan.draft, plan.config, *decoder,
                  checkpoints.draft ? &*checkpoints.draft : nullptr, loader);
  BATON_RETURN_IF_ERROR(Annotate(loader.Finish({}), "--draft"));
  return ModelParts{std::move(decoder), std::move(drafter), std::move(images)};
}

absl::Status CheckWeights(const std::string& model_dir, const Plan& plan) {
  BATON_ASSIGN_OR_RETURN(const Checkpoints checkpoints,
                         Checkpoints::Open(model_dir, plan.draft));
  return ModelParts::Load(plan, checkpoints, {}, nullptr).status();
}

}  // namespace baton
