// A model on a device with its pool: everything that a worker sets up before
// it can take a step.
#ifndef BATON_ENGINE_LOADED_MODEL_H_
#define BATON_ENGINE_LOADED_MODEL_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/device_arena.h"
#include "engine/model_parts.h"
#include "engine/plan.h"
#include "engine/speculation/step_costs.h"
#include "engine/step_runner.h"
#include "kernels/communicator.h"
#include "kernels/device.h"

namespace baton {

namespace group {
class Group;
}
class HostMemory;
class RankLinks;

struct LoadOptions {
  // The share of the device's memory to use, if the plan has no pool size.
  double memory_fraction = 0;
  bool capture_graphs = false;
  // False for a worker that only computes prompts, and so never drafts.
  bool generates = true;

  // Null for one rank. Otherwise all its ranks load together, and it outlives
  // their models.
  group::Group* group = nullptr;
  kernels::CollectiveOptions collectives;
  // False if another rank, on this host, fingerprints the same files.
  bool fingerprints = true;
};

class LoadedModel {
 public:
  // `device` outlives the result. Errors name the file, tensor or flag.
  static absl::StatusOr<std::unique_ptr<LoadedModel>> Load(
      const std::string& model_dir, Plan plan, const LoadOptions& options,
      kernels::Device& device);
  ~LoadedModel();

  const Plan& plan() const { return plan_; }  // With its pool sized.
  const std::string& weights_fingerprint() const { return fingerprint_; }
  // Of the checkpoint that --draft names; otherwise empty.
  const std::string& draft_fingerprint() const { return draft_fingerprint_; }
  size_t draft_state_bytes() const { return runner_->draft_state_bytes(); }
  // Empty unless the budget of drafts is dynamic.
  const std::optional<StepCosts>& step_costs() const { return step_costs_; }
  // Its pages, and after them a spare one on which to try transfers.
  void* pool() const { return pool_; }
  const std::vector<BoundRegion>& regions() const { return regions_; }
  // Null without --host-cache-mib.
  HostMemory* host_memory() const { return host_memory_.get(); }
  // Null without a vision tower.
  const ImageFeeder* images() const { return parts_->images.get(); }
  ImageCounts image_counts() const;  // Any thread may call it.
  StepRunner& runner() { return *runner_; }
  group::Group* group() const { return group_; }
  // How the ranks exchange activations; empty for one.
  std::string collectives() const;

  // Fails if weights that are read in place have changed on disk. Any thread
  // may call it.
  absl::Status CheckFiles() const;

 private:
  LoadedModel(Plan plan, Checkpoints checkpoints, kernels::Device& device,
              group::Group* group);

  absl::Status JoinRanks(const kernels::CollectiveOptions& options);
  absl::Status LoadWeights();
  absl::StatusOr<int64_t> PagesThatFit(double memory_fraction) const;
  absl::Status AllocatePool(double memory_fraction);

  kernels::Device& device_;
  group::Group* const group_;
  Plan plan_;
  const Checkpoints checkpoints_;  // The CPU reads weights from them in place.
  std::string fingerprint_;
  std::string draft_fingerprint_;
  std::unique_ptr<RankLinks> links_;  // Outlives the graphs.
  DeviceArena arena_;
  std::optional<ModelParts> parts_;
  std::optional<StepRunner> runner_;
  std::optional<StepCosts> step_costs_;
  void* pool_ = nullptr;
  std::vector<BoundRegion> regions_;
  std::unique_ptr<HostMemory> host_memory_;  // Copies to and from the pool.
};

}  // namespace baton

#endif  // BATON_ENGINE_LOADED_MODEL_H_
