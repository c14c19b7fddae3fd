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
#include "engine/model/shard.h"
#include "engine/model/weights.h"
#include "engine/weights/checkpoint.h"
#include "engine/weights/weight_quantization.h"
#include "kernels/batch.h"

namespace baton {

namespace kernels {
class Communicator;
}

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

struct Projection {
  std::string name;
  int64_t outputs = 0;
  bool has_bias = false;
  kernels::Range kept;  // Of its outputs.
};

// A projection to `heads` heads of `size` outputs each, of which the shard's
// are kept.
Projection OwnHeads(std::string name, int32_t heads, int32_t size,
                    bool has_bias, const Shard& shard);
// Of all of them together.
int32_t KeptOutputs(const std::vector<Projection>& projections);

// After a failure calls return null, and Finish says why. Not thread-safe.
class ModelLoader {
 public:
  // With no `arena` it only checks names, types and shapes, and every result is
  // null. `checkpoint`, `arena` and `communicator` outlive all that it returns.
  ModelLoader(const Checkpoint& checkpoint, kernels::DType dtype,
              const StepLimits& limits, DeviceArena* arena,
              const Shard& shard = {},
              kernels::Communicator* communicator = nullptr)
      : checkpoint_(&checkpoint),
        dtype_(dtype),
        limits_(limits),
        arena_(arena),
        shard_(shard),
        communicator_(communicator) {}

  virtual ~ModelLoader() = default;

  const Checkpoint& checkpoint() const { return *checkpoint_; }
  kernels::DType dtype() const { return dtype_; }
  const StepLimits& limits() const { return limits_; }
  DeviceArena* arena() const { return status_.ok() ? arena_ : nullptr; }
  // Each part loads only this share of its weights.
  const Shard& shard() const { return shard_; }
  // Null for one rank, or when only checking.
  kernels::Communicator* communicator() const { return communicator_; }

  bool Has(std::string_view name) const {
    return checkpoint_->tensors().contains(name);
  }
  // The same for a matrix, which may be stored packed under another name.
  bool HasMatrix(const std::string& name) const;
  bool HasAnyUnder(std::string_view prefix) const;

  // Rounded to the loader's type, as transformers does, then moved by `offset`.
  const float* Vector(const std::string& name, int64_t size, float offset = 0);
  // Never rounded.
  const float* ExactVector(const std::string& name, int64_t size);
  const kernels::Matrix* Matrix(const std::string& name, int64_t rows,
                                int64_t cols) {
    return Load({FindMatrix(name, rows, cols)});
  }
  // Stacks projections of one input. Over only some inputs the result is part
  // of a sum, and of those parts only the first has the biases.
  Linear Projections(const std::string& prefix,
                     const std::vector<Projection>& projections, int64_t inputs,
                     kernels::Range kept_inputs = {});
  // The same, each given as (name, outputs).
  Linear Projections(
      const std::string& prefix,
      std::initializer_list<std::pair<const char*, int64_t>> projections,
      int64_t inputs, bool has_bias);

  // A matrix in any format, where it lies in its file. Nothing is read or
  // counted until some of it is loaded. On failure it has a shape and no data.
  Weights FindMatrix(const std::string& name, int64_t rows, int64_t cols);
  // The same for `count` matrices that share a tensor.
  std::vector<Weights> FindMatrices(const std::string& name, int64_t count,
                                    int64_t rows, int64_t cols);
  // Stacks `parts`, which have equal widths.
  const kernels::Matrix* Load(const std::vector<Weights>& parts);
  // `experts` are those that `shape` holds. Sets shape.encoding.
  const kernels::ExpertWeights* Load(std::vector<StoredExpert> experts,
                                     kernels::ExpertShape& shape);

  // A plain tensor where it lies in its file, for the caller to load. Any sizes
  // before the last count as rows. Its data is null on failure.
  kernels::HostMatrix Tensor(const std::string& name,
                             const std::vector<int64_t>& shape);
  // Declares the tensors whose names start with `prefix` to be of no use.
  void Ignore(std::string_view prefix);
  void Fail(const absl::Status& status) { status_.Update(status); }

  // Activations for the largest step. Layers that ask for the same `use` and
  // width share them.
  kernels::Rows Activations(const std::string& use, int32_t cols) {
    return Activations(use, cols, dtype_);
  }
  kernels::Rows Activations(const std::string& use, int32_t cols,
                            kernels::DType dtype);
  // Shared in the same way. Layers that share memory can pass results in it.
  void* Workspace(const std::string& use, size_t bytes);
  const float* Rotations(const RopeConfig& rope);

  // What has been asked for, whether or not it was found or allocated.
  int64_t weight_bytes() const { return weight_bytes_; }
  int64_t working_bytes() const { return working_bytes_; }

  // The first failure. A tensor that nothing asked for is one too, since
  // ignoring it would change the answers: only those under `scopes` count.
  absl::Status Finish(std::initializer_list<std::string_view> scopes) const;

  // Comes before the checkpoint's first matrix.
  void Expect(WeightQuantization quantization) {
    quantization_ = std::move(quantization);
  }
  // Goes on with another, plain, checkpoint and the same working memory.
  void Switch(const Checkpoint& checkpoint);

 private:
  // A benchmark can make its weights up instead.
  virtual absl::StatusOr<kernels::HostMatrix> Find(
      const std::string& name, const std::vector<int64_t>& shape) {
    return checkpoint_->Get(name, shape);
  }
  // `shape` has two sizes, or three for several matrices.
  std::vector<Weights> FindWeights(const std::string& name,
                                   const std::vector<int64_t>& shape);
  kernels::HostMatrix FindPlain(const std::string& name,
                                const std::vector<int64_t>& shape);
  std::vector<float> Floats(const std::string& name, int64_t size,
                            kernels::DType rounding);

  const Checkpoint* checkpoint_;
  const kernels::DType dtype_;
  const StepLimits limits_;
  DeviceArena* const arena_;
  const Shard shard_;
  kernels::Communicator* const communicator_;
  WeightQuantization quantization_;
  std::set<std::string> used_;
  std::map<std::pair<std::string, size_t>, void*> workspaces_;
  int64_t weight_bytes_ = 0;
  int64_t working_bytes_ = 0;
  absl::Status status_;
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_MODEL_LOADER_H_
