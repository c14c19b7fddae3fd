// One memory-mapped .safetensors file.
#ifndef BATON_ENGINE_WEIGHTS_SAFETENSORS_H_
#define BATON_ENGINE_WEIGHTS_SAFETENSORS_H_

#include <string>

#include "absl/status/statusor.h"
#include "engine/weights/stored_tensor.h"

namespace baton {

// Checks the header, and that every tensor has its own bytes inside the file.
// Errors name the file, and the tensor where there is one.
absl::StatusOr<TensorMap> MapSafetensors(const std::string& path);

}  // namespace baton

#endif  // BATON_ENGINE_WEIGHTS_SAFETENSORS_H_
