// The ops of vision_ops.h, as plainly as they can be written. Here their
// pointers are to host memory.
#ifndef BATON_KERNELS_TESTS_VISION_REFERENCE_H_
#define BATON_KERNELS_TESTS_VISION_REFERENCE_H_

#include "kernels/tests/tensor.h"
#include "kernels/vision_ops.h"

namespace baton::kernels::test::vision {

// A row for each patch.
Tensor Patches(const Pixels& pixels, const PatchFormat& format,
               const PatchGrid& grid, int cols);
Tensor Positions(const PositionTable& table, const PatchGrid& grid, int cols);

Tensor Finished(Tensor sums, const float* bias, const Clip& clip);
Tensor Normed(Tensor rows, const Norm& norm);
Tensor Added(Tensor rows, const Tensor& added);
// `up` may be empty.
Tensor Activated(Tensor rows, Gelu gelu, const Tensor& up);
Tensor Pooled(const Tensor& rows, int count, const Pooling& pooling);

// StoreHeads, which rounds to `dtype`, and then Attend.
Tensor Attended(const Tensor& qkv, const StoreHeadsArgs& args,
                const PatchHeads& heads, float scale, DType dtype);

}  // namespace baton::kernels::test::vision

#endif  // BATON_KERNELS_TESTS_VISION_REFERENCE_H_
