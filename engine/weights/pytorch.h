// One memory-mapped file written by torch.save: a zip archive that holds
// NAME/data.pkl, a pickled dict of tensors, and NAME/data/KEY, the bytes of
// each storage that they view.
#ifndef BATON_ENGINE_WEIGHTS_PYTORCH_H_
#define BATON_ENGINE_WEIGHTS_PYTORCH_H_

#include <string>

#include "absl/status/statusor.h"
#include "engine/weights/stored_tensor.h"

namespace baton {

// Runs nothing from the file. Checks that every tensor is contiguous and lies
// inside its storage. Errors name the file, and the tensor where there is one.
absl::StatusOr<TensorMap> MapPytorch(const std::string& path);

}  // namespace baton

#endif  // BATON_ENGINE_WEIGHTS_PYTORCH_H_
