// Finds the tensors that together hold a quantised matrix.
#ifndef BATON_ENGINE_WEIGHTS_QUANTIZED_TENSORS_H_
#define BATON_ENGINE_WEIGHTS_QUANTIZED_TENSORS_H_

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/weights/stored_tensor.h"
#include "engine/weights/weight_quantization.h"
#include "kernels/host_matrix.h"

namespace baton {

// The tensor with the values or codes of the matrix called `name`, which a
// packed one is stored beside; or null.
const TensorMap::value_type* FindCodes(const TensorMap& tensors,
                                       const std::string& name);
bool HoldsCodes(const StoredTensor& tensor);

// For a `name` whose FindCodes HoldsCodes. `shape` is in weights: two sizes, or
// three for several matrices. The tensors' types decide the encoding, and
// `expected` the blocks. Adds the names of the tensors to `used`.
absl::StatusOr<std::vector<kernels::HostMatrix>> ReadQuantized(
    const TensorMap& tensors, const std::string& name,
    const std::vector<int64_t>& shape, const WeightScheme& expected,
    std::set<std::string>& used);

// Whether a quantised checkpoint's tensor is of no use here: a calibrated scale
// for activations or the cache, or a packed matrix's shape.
bool IsCalibration(std::string_view name);

}  // namespace baton

#endif  // BATON_ENGINE_WEIGHTS_QUANTIZED_TENSORS_H_
