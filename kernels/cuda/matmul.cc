#include "kernels/cuda/matmul.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "kernels/cuda/matrix_store.h"
#include "kernels/cuda/quantized/dense.h"

namespace baton::kernels::cuda {

void Multiplier::Prepare(const Queue& queue, std::span<const Rows> matrices,
                         int32_t max_rows, Scratch scratch, Failure& failure) {
  scratch_ = scratch;
  std::map<Shape, std::vector<Rows>> by_shape;
  for (const Rows& matrix : matrices) {
    for (const DType dtype : {DType::kBFloat16, DType::kFloat32}) {
      by_shape[{matrix.rows, matrix.cols, dtype}].push_back(matrix);
    }
  }
  for (const auto& [shape, alike] : by_shape) {
    if (!failure.ok()) return;
    if (choices_.contains(shape)) continue;
    choices_[shape] = TuneMatMul(queue, *library_, alike,
                                 std::get<DType>(shape), max_rows, failure);
  }
}

cudaError_t Multiplier::Run(const Queue& queue, const Matrix& weights,
                            Product product, Rows gate_and_up) const {
  const std::span<const Band> bands = BandsOf(weights);
  if (bands.size() == 1 && !bands[0].is_quantized()) {
    product.weights = bands[0].plain;
    return RunPlain(queue, product, gate_and_up);
  }
  if (product.gated && !(IsChunked(product.out) && IsChunked(gate_and_up))) {
    return cudaErrorInvalidValue;
  }
  if (bands.size() == 1 &&
      (!product.gated || GatesAtOnce(queue, bands[0].quantized, product))) {
    return MultiplyQuantized(queue, bands[0].quantized, product, scratch_);
  }
  const Rows& sums = product.gated ? gate_and_up : product.out;
  for (const Band& band : bands) {
    const Product part = {
        product.x, band.plain, sums.Columns(band.first_row, band.rows),
        product.bias == nullptr ? nullptr : product.bias + band.first_row};
    const cudaError_t status =
        band.is_quantized()
            ? MultiplyQuantized(queue, band.quantized, part, scratch_)
            : RunUngated(queue, part);
    if (status != cudaSuccess) return status;
  }
  if (!product.gated) return cudaSuccess;
  return LaunchGate(queue, sums, product.gating,
                    product.out.First(product.x.rows));
}

cudaError_t Multiplier::RunPlain(const Queue& queue, const Product& product,
                                 Rows gate_and_up) const {
  if (!product.gated) return RunUngated(queue, product);
  const Product both = {product.x, product.weights,
                        gate_and_up.Columns(0, product.weights.rows),
                        product.bias};
  if (!IsChunked(product.out) || !IsChunked(both.out) ||
      ChoiceFor(both) == nullptr) {
    return LaunchGemm(queue, product);
  }
  const cudaError_t status = RunUngated(queue, both);
  if (status != cudaSuccess) return status;
  return LaunchGate(queue, both.out, product.gating,
                    product.out.First(product.x.rows));
}

cudaError_t Multiplier::RunUngated(const Queue& queue,
                                   const Product& product) const {
  if (product.bias == nullptr) {
    if (TryLibrary(queue, product)) return cudaSuccess;
  } else if (IsChunked(product.out) && IsAligned(product.bias)) {
    return RunBiased(queue, product);
  }
  return LaunchGemm(queue, product);
}

const Algorithm* Multiplier::ChoiceFor(const Product& product) const {
  const auto found = choices_.find(
      {product.weights.rows, product.weights.cols, product.out.dtype});
  if (found == choices_.end() || !IsAligned(product.out)) return nullptr;
  const Choices& choices = found->second;
  auto choice = choices.lower_bound(product.x.rows);
  if (choice == choices.end()) choice = std::prev(choice);
  return choice->second ? &*choice->second : nullptr;
}

bool Multiplier::TryLibrary(const Queue& queue, const Product& plain) const {
  const Algorithm* choice = ChoiceFor(plain);
  return choice != nullptr && library_->Run(*choice, plain, queue.stream);
}

// The library would round the bias to bfloat16. So it leaves float32 sums in
// the scratch memory, as many rows at a time as fit.
cudaError_t Multiplier::RunBiased(const Queue& queue,
                                  const Product& product) const {
  const int32_t cols = product.out.cols;
  const auto fit = static_cast<int32_t>(scratch_.bytes / sizeof(float) / cols);
  if (fit == 0) return LaunchGemm(queue, product);
  for (int32_t first = 0; first < product.x.rows; first += fit) {
    const int32_t count = std::min(fit, product.x.rows - first);
    Product part = product;
    part.x = Slice(product.x, first, count);
    part.out = Slice(product.out, first, count);
    const Rows sums = {scratch_.data, DType::kFloat32, count, cols, cols};
    const cudaError_t status =
        TryLibrary(queue, {part.x, part.weights, sums})
            ? LaunchAddBias(queue, sums, part.bias, part.out)
            : LaunchGemm(queue, part);
    if (status != cudaSuccess) return status;
  }
  return cudaSuccess;
}

}  // namespace baton::kernels::cuda
