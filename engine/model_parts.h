// A plan's target, drafter and image encoder, built from their files.
#ifndef BATON_ENGINE_MODEL_PARTS_H_
#define BATON_ENGINE_MODEL_PARTS_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "engine/model/decoder.h"
#include "engine/plan.h"
#include "engine/speculation/drafter.h"
#include "engine/vision/image_feeder.h"
#include "engine/weights/checkpoint.h"

namespace baton {

struct Checkpoints {
  static absl::StatusOr<Checkpoints> Open(const std::string& model_dir,
                                          const DraftConfig& draft);
  absl::Status CheckUnchanged() const;

  Checkpoint target;
  std::optional<Checkpoint> draft;  // If --draft names one.
};

struct ModelParts {
  // With no `arena` it only checks the tensors, and the result cannot run.
  // `checkpoints`, `arena` and `communicator` outlive the result. It loads
  // plan.shard, and calls no collective in doing so. With several ranks, all
  // make the same calls on the parts, and each gets whole results.
  static absl::StatusOr<ModelParts> Load(
      const Plan& plan, const Checkpoints& checkpoints,
      const StepLimits& limits, DeviceArena* arena,
      kernels::Communicator* communicator = nullptr);

  std::unique_ptr<Decoder> decoder;
  std::unique_ptr<Drafter> drafter;     // Null without one.
  std::unique_ptr<ImageFeeder> images;  // Null without a vision tower.
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_PARTS_H_
