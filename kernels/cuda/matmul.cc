#include "kernels/cuda/matmul.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "kernels/cuda/matrix_store.h"
#include "kernels/cuda/quantized/dense.h"

namespace baton::kernels::cuda {

void Multiplier::Prepare(const Queue& queue, std::span<const Rows> matrices,
                         const Workload& workload, Scratch scratch,
                         Failure& failure) {
  scratch_ = scratch;
  if (!workload.row_invariant) library_->AllowSplits(failure);
  std::map<Shape, std::vector<Rows>> by_shape;
  for (const Rows& matrix : matrices) {
    for (const DType dtype : {DType::kBFloat16, DType::kFloat32}) {
      by_shape[{matrix.rows, matrix.cols, dtype}].push_back(matrix);
    }
  }
  for (const auto& [shape, alike] : by_shape) {
    if (!failure.ok()) return;
    if (choices_.contains(shape)) continue;
    const DType dtype = std::get<DType>(shape);
    // The warpgroup kernel adds a bias itself. That leaves the head, whose
    // shape only the embeddings share, as the one large product in float32.
    if (queue.warpgroups && dtype == DType::kFloat32 && alike.size() > 2) {
      continue;
    }
    choices_[shape] =
        TuneMatMul(queue, *library_, alike, dtype, workload.max_rows, failure);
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
            : RunPlain(queue, part, {});
    if (status != cudaSuccess) return status;
  }
  if (!product.gated) return cudaSuccess;
  return LaunchGate(queue, sums, product.gating,
                    product.out.First(product.x.rows));
}

cudaError_t Multiplier::RunPlain(const Queue& queue, const Product& product,
                                 Rows gate_and_up) const {
  if (product.bias != nullptr && SuitsWarpgroups(queue, product)) {
    return RunOwn(queue, product);
  }
  const Product ungated = {product.x, product.weights,
                           product.gated
                               ? gate_and_up.Columns(0, product.weights.rows)
                               : product.out,
                           product.bias};
  const Choice* choice = ChoiceFor(
      product, product.bias == nullptr ? ungated.out.dtype : DType::kFloat32);
  if (choice == nullptr || !choice->algorithm) return RunOwn(queue, product);
  if (!product.gated) return RunLibrary(queue, product);
  if (!choice->also_gated || !IsChunked(product.out) ||
      !IsChunked(ungated.out)) {
    return RunOwn(queue, product);
  }
  const cudaError_t status = RunLibrary(queue, ungated);
  if (status != cudaSuccess) return status;
  return LaunchGate(queue, ungated.out, product.gating,
                    product.out.First(product.x.rows));
}

const Choice* Multiplier::ChoiceFor(const Product& product,
                                    DType out_dtype) const {
  const auto found =
      choices_.find({product.weights.rows, product.weights.cols, out_dtype});
  if (found == choices_.end()) return nullptr;
  const Choices& choices = found->second;
  const auto choice = choices.lower_bound(product.x.rows);
  return &(choice == choices.end() ? std::prev(choice) : choice)->second;
}

cudaError_t Multiplier::RunOwn(const Queue& queue,
                               const Product& product) const {
  const Choice* choice = ChoiceFor(product, product.out.dtype);
  if (choice == nullptr) choice = ChoiceFor(product, DType::kBFloat16);
  return choice != nullptr && choice->tiling && SuitsWarpgroups(queue, product)
             ? LaunchWarpgroupGemm(queue, product, *choice->tiling)
             : LaunchGemm(queue, product);
}

bool Multiplier::TryLibrary(const Queue& queue, const Product& plain) const {
  const Choice* choice = ChoiceFor(plain, plain.out.dtype);
  return choice != nullptr && choice->algorithm && IsAligned(plain.out) &&
         library_->Run(*choice->algorithm, plain, queue.stream);
}

cudaError_t Multiplier::RunLibrary(const Queue& queue,
                                   const Product& ungated) const {
  if (ungated.bias == nullptr) {
    if (TryLibrary(queue, ungated)) return cudaSuccess;
  } else if (IsChunked(ungated.out) && IsAligned(ungated.bias)) {
    return RunBiased(queue, ungated);
  }
  return RunOwn(queue, ungated);
}

// The library would round the bias to bfloat16. So it leaves float32 sums in
// the scratch memory, as many rows at a time as fit.
cudaError_t Multiplier::RunBiased(const Queue& queue,
                                  const Product& product) const {
  const int32_t cols = product.out.cols;
  const auto fit = static_cast<int32_t>(scratch_.bytes / sizeof(float) / cols);
  if (fit == 0) return RunOwn(queue, product);
  for (int32_t first = 0; first < product.x.rows; first += fit) {
    const int32_t count = std::min(fit, product.x.rows - first);
    Product part = product;
    part.x = Slice(product.x, first, count);
    part.out = Slice(product.out, first, count);
    const Rows sums = {scratch_.data, DType::kFloat32, count, cols, cols};
    const cudaError_t status =
        TryLibrary(queue, {part.x, part.weights, sums})
            ? LaunchAddBias(queue, sums, part.bias, part.out)
            : RunOwn(queue, part);
    if (status != cudaSuccess) return status;
  }
  return cudaSuccess;
}

}  // namespace baton::kernels::cuda
