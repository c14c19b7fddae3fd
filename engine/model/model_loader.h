// Gives a model's parts their weights, by published name, and their working
// memory. The same constructors therefore check a checkpoint and load it.
#ifndef BATON_ENGINE_MODEL_MODEL_LOADER_H_
#define BATON_ENGINE_MODEL_MODEL_LOADER_H_

#include <cstdint>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/model/device_arena.h"
#include "engine/model/rope.h"
#include "engine/weights/checkpoint.h"
#include "kernels/batch.h"

namespace baton {

// The most that one step may ask of a model.
struct StepLimits {
  int32_t rows = 0;
  int32_t seqs = 0;
  int32_t logit_rows = 0;  // At a time.
  int32_t positions = 0;
};

struct Linear {
  const kernels::Matrix* weight = nullptr;
  const float* bias = nullptr;
};

// After a failure calls return null, and Finish says why. Not thread-safe.
class ModelLoader {
 public:
  // With no `arena` it only checks names, types and shapes, and every result is
  // null. `checkpoint` and `arena` outlive all that it returns.
  ModelLoader(const Checkpoint& checkpoint, kernels::DType dtype,
              const StepLimits& limits, DeviceArena* arena)
      : checkpoint_(&checkpoint),
        dtype_(dtype),
        limits_(limits),
        arena_(arena) {}

  const Checkpoint& checkpoint() const { return *checkpoint_; }
  kernels::DType dtype() const { return dtype_; }
  const StepLimits& limits() const { return limits_; }
  DeviceArena* arena() const { return status_.ok() ? arena_ : nullptr; }

  bool Has(std::string_view name) const {
    return checkpoint_->tensors().contains(name);
  }
  const float* Vector(const std::string& name, int64_t size);
  const kernels::Matrix* Matrix(const std::string& name, int64_t rows,
                                int64_t cols);
  // Stacks projections of one input, each given as (name, outputs).
  Linear Projections(
      const std::string& prefix,
      std::initializer_list<std::pair<const char*, int64_t>> projections,
      int64_t inputs, bool has_bias);
  // Declares the tensors whose names start with `prefix` to be of no use.
  void Ignore(std::string_view prefix);
  void Fail(const absl::Status& status) { status_.Update(status); }

  // Activations for the largest step. Layers that ask for the same `use` and
  // width share them.
  kernels::Rows Activations(const std::string& use, int32_t cols);
  const float* Rotations(const RopeConfig& rope, int32_t dim);

  // The first failure. A tensor that nothing asked for is one too, since
  // ignoring it would change the answers: only those under `scopes` count.
  absl::Status Finish(std::initializer_list<std::string_view> scopes) const;

  // Goes on with another checkpoint and the same working memory.
  void Switch(const Checkpoint& checkpoint);

 private:
  using Parts = std::vector<kernels::HostMatrix>;

  void Append(const std::string& name, const std::vector<int64_t>& shape,
              Parts& parts);

  const Checkpoint* checkpoint_;
  const kernels::DType dtype_;
  const StepLimits limits_;
  DeviceArena* const arena_;
  std::set<std::string> used_;
  std::map<std::pair<std::string, int32_t>, kernels::Rows> activations_;
  std::map<std::pair<std::string, int32_t>, const float*> rotations_;
  absl::Status status_;
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_MODEL_LOADER_H_
