// A model folder's weights, in one file or in shards, memory-mapped.
#ifndef BATON_ENGINE_WEIGHTS_CHECKPOINT_H_
#define BATON_ENGINE_WEIGHTS_CHECKPOINT_H_

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/weights/stored_tensor.h"
#include "kernels/device.h"

namespace baton {

// A way to store weights: in `file`, or in the shards that `index` lists.
struct WeightFormat {
  const char* file;
  const char* index;
  absl::StatusOr<TensorMap> (*map)(const std::string& path);
};

// Of those that a folder has, the first is read.
std::span<const WeightFormat> WeightFormats();

// Immutable, so any thread may use it. What Get returns points into its files.
class Checkpoint {
 public:
  static absl::StatusOr<Checkpoint> Open(const std::string& model_dir);

  const TensorMap& tensors() const { return tensors_; }

  // A floating-point tensor of exactly `shape`, whose sizes before the last
  // count as rows. Errors name the tensor and both shapes.
  absl::StatusOr<kernels::HostMatrix> Get(
      std::string_view name, const std::vector<int64_t>& shape) const;

  // A copy of a vector of exactly `size` integers, stored as I64 or I32.
  absl::StatusOr<std::vector<int64_t>> GetIntegers(std::string_view name,
                                                   int64_t size) const;

  // A hash of every tensor's name, type, shape and bytes. It does not depend
  // on their format or sharding. Reads all the files, on several threads.
  std::string Fingerprint() const;

  // Fails, naming the file, if one has been written to since it was opened.
  absl::Status CheckUnchanged() const;

 private:
  absl::StatusOr<const StoredTensor*> Find(
      std::string_view name, const std::vector<int64_t>& shape) const;

  std::string dir_;
  TensorMap tensors_;
  std::set<const MappedFile*> files_;  // The tensors own them.
};

}  // namespace baton

#endif  // BATON_ENGINE_WEIGHTS_CHECKPOINT_H_
