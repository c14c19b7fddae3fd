// A matrix on its way from a checkpoint to a device.
#ifndef BATON_ENGINE_MODEL_WEIGHTS_H_
#define BATON_ENGINE_MODEL_WEIGHTS_H_

#include <cstdint>

#include "kernels/host_matrix.h"

namespace baton {

// Only the part that is kept is converted, and only when it is loaded.
struct Weights {
  enum class Conversion : uint8_t { kNone, kWiden, kToFp8 };

  kernels::HostMatrix stored;  // Without data, it is only a shape.
  Conversion conversion = Conversion::kNone;

  Weights Part(kernels::Range rows, kernels::Range cols = {}) const {
    return {stored.RowsIn(rows).ColumnsIn(cols), conversion};
  }
  // For an op that reads weights of the activations' type.
  Weights Plain() const { return {stored, Conversion::kWiden}; }

  // These two describe what Converted gives.
  kernels::Encoding encoding() const {
    if (conversion == Conversion::kToFp8) return kernels::Encoding::kFp8;
    return conversion == Conversion::kNone && IsLoadable(stored)
               ? stored.encoding
               : kernels::Encoding::kPlain;
  }
  int64_t Bytes(kernels::DType dtype) const {
    return kernels::HeldBytes(
        {.rows = stored.rows, .cols = stored.cols, .encoding = encoding()},
        dtype);
  }

  kernels::HostMatrix Converted(kernels::DType dtype) const {
    if (encoding() == stored.encoding) return stored;
    return conversion == Conversion::kToFp8 ? QuantizedToFp8(stored)
                                            : Widened(stored, dtype);
  }
};

struct StoredExpert {
  Weights gate;
  Weights up;
  Weights down;
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_WEIGHTS_H_
