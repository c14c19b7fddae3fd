// One memory-mapped .safetensors file.
#ifndef BATON_ENGINE_MODEL_SAFETENSORS_H_
#define BATON_ENGINE_MODEL_SAFETENSORS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

struct StoredTensor {
  std::string file;
  std::string dtype;  // As the file spells it: "BF16".
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;     // Inside the file; not aligned.
  std::shared_ptr<const void> mapping;  // Keeps `bytes` valid.
};

using TensorMap = std::map<std::string, StoredTensor, std::less<>>;

// Checks the header and that every tensor lies inside the file. Errors name
// the file, and the tensor where there is one.
absl::StatusOr<TensorMap> MapSafetensors(const std::string& path);

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_SAFETENSORS_H_
