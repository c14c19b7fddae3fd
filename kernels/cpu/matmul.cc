// Matrix products: how their work is divided, and what follows the sums.
#include <algorithm>
#include <stdexcept>
#include <string>

#include "kernels/cpu/kernels.h"
#include "kernels/gelu.h"

// clang-format off
#include "kernels/cpu/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cc"
#include <hwy/foreach_target.h>
#include "kernels/cpu/dot_products-inl.h"
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::cpu::HWY_NAMESPACE {
namespace {

using dot::kStripCols;
using dot::kTileRows;
using dot::MultiplyStrip;
using dot::Packed;
using dot::Strip;

// A task is a block of rows, which stays in the second-level cache, by a strip
// of outputs.
constexpr int kMinBlockRows = 24;
constexpr int kMaxBlockRows = 192;
constexpr int kBlockBytes = 384 * 1024;

// Fetching a weight from memory takes about as long as using it this often.
constexpr int kFetchCost = 4;

Packed Pack(Context& context, const Rows& x, const CpuMatrix& weights) {
  const dot::Terms terms = dot::TermsOf(x, weights);
  const int64_t width = dot::PackedWidth(terms, x.cols);
  const Packed packed = {terms, width, context.scratch.Floats(x.rows * width)};
  const auto pack = x.dtype == DType::kFloat32 ? dot::PackTile<float>
                                               : dot::PackTile<uint16_t>;
  context.pool.For(
      DivideUp(x.rows, kTileRows), kTileRows * width * kFetchCost,
      [&](int64_t tile, int) { pack(x, tile * kTileRows, packed); });
  return packed;
}

template <typename Body>
void ForEachStrip(Context& context, const Packed& x, const Rows& out,
                  int products, const Body& body) {
  const int64_t most_rows = std::clamp<int64_t>(
      kBlockBytes / (x.width * sizeof(float)), kMinBlockRows, kMaxBlockRows);
  const int block_rows =
      RoundUp(DivideUp(out.rows, DivideUp(out.rows, most_rows)), kTileRows);
  const int64_t strips = DivideUp(out.cols, kStripCols);
  const int64_t cost = (std::min(out.rows, block_rows) + kFetchCost) * x.width *
                       kStripCols * products;
  context.pool.For(DivideUp(out.rows, block_rows) * strips, cost,
                   [&](int64_t task, int) {
                     const int row = task / strips * block_rows;
                     const int col = task % strips * kStripCols;
                     body(Strip{row, std::min(block_rows, out.rows - row), col,
                                std::min(kStripCols, out.cols - col)});
                   });
}

// The vector at `col` of a row of products, with its bias if there is one.
HWY_INLINE Floats Biased(const float* products, const float* bias,
                         const Strip& strip, int col) {
  const Floats values = Read(products, col, strip.cols);
  if (bias == nullptr) return values;
  return hn::Add(values, Read(bias + strip.first_col, col, strip.cols));
}

template <typename T>
void LinearStrip(const Packed& x, const CpuMatrix& weights, const float* bias,
                 const Strip& strip, const Rows& out) {
  float products[kMaxBlockRows * kStripCols];
  MultiplyStrip(x, weights, 0, strip, products);
  for (int r = 0; r < strip.rows; ++r) {
    T* to = RowOf<T>(out, strip.first_row + r) + strip.first_col;
    for (int i = 0; i < strip.cols; i += kLanes) {
      Write(Biased(products + r * kStripCols, bias, strip, i), to, i,
            strip.cols);
    }
  }
}

// gate * sigmoid(slope * gate).
HWY_INLINE Floats SigmoidWeighted(Floats gate, Floats slope) {
  const Floats one = hn::Set(kF32, 1.0f);
  const Floats x = hn::Mul(gate, slope);
  const Floats small = ExpOfNonPositive(hn::Neg(hn::Abs(x)));
  const Floats numerator =
      hn::IfThenElse(hn::Lt(x, hn::Zero(kF32)), small, one);
  return hn::Div(hn::Mul(gate, numerator), hn::Add(one, small));
}

// Compares and selects, since Min and Max could drop a NaN.
HWY_INLINE Floats Gate(const Gating& gating, Floats gate, Floats up) {
  if (gating.gelu) {
    const Floats slope =
        hn::MulAdd(hn::Mul(gate, gate), hn::Set(kF32, kGeluCubic),
                   hn::Set(kF32, kGeluLinear));
    return hn::Mul(SigmoidWeighted(gate, slope), up);
  }
  const Floats most = hn::Set(kF32, gating.limit);
  const Floats least = hn::Neg(most);
  gate = hn::IfThenElse(hn::Gt(gate, most), most, gate);
  up = hn::IfThenElse(hn::Gt(up, most), most, up);
  up = hn::IfThenElse(hn::Lt(up, least), least, up);
  return hn::Mul(SigmoidWeighted(gate, hn::Set(kF32, gating.alpha)),
                 hn::Add(up, hn::Set(kF32, gating.up_offset)));
}

template <typename T>
void GatedStrip(const Packed& x, const CpuMatrix& weights, const float* bias,
                const Gating& gating, const Strip& strip, const Rows& out) {
  float gates[kMaxBlockRows * kStripCols];
  float ups[kMaxBlockRows * kStripCols];
  MultiplyStrip(x, weights, 0, strip, gates);
  MultiplyStrip(x, weights, out.cols, strip, ups);
  const float* up_bias = bias == nullptr ? nullptr : bias + out.cols;
  for (int r = 0; r < strip.rows; ++r) {
    T* to = RowOf<T>(out, strip.first_row + r) + strip.first_col;
    for (int i = 0; i < strip.cols; i += kLanes) {
      Floats gate = Biased(gates + r * kStripCols, bias, strip, i);
      Floats up = Biased(ups + r * kStripCols, up_bias, strip, i);
      if constexpr (sizeof(T) == 2) {
        gate = RoundToBFloat16(gate);
        up = RoundToBFloat16(up);
      }
      Write(Gate(gating, gate, up), to, i, strip.cols);
    }
  }
}

}  // namespace

void MatMul(Context& context, Rows x, const CpuMatrix& weights,
            const float* bias, Rows out) {
  const Packed packed = Pack(context, x, weights);
  const auto run =
      out.dtype == DType::kFloat32 ? LinearStrip<float> : LinearStrip<uint16_t>;
  ForEachStrip(context, packed, out, 1, [&](const Strip& strip) {
    run(packed, weights, bias, strip, out);
  });
}

void GatedMatMul(Context& context, Rows x, const CpuMatrix& weights,
                 const float* bias, const Gating& gating, Rows out) {
  const Packed packed = Pack(context, x, weights);
  const auto run =
      out.dtype == DType::kFloat32 ? GatedStrip<float> : GatedStrip<uint16_t>;
  ForEachStrip(context, packed, out, 2, [&](const Strip& strip) {
    run(packed, weights, bias, gating, strip, out);
  });
}

}  // namespace baton::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::cpu {
namespace {

void CheckShapes(const Rows& x, const CpuMatrix& weights, int32_t outputs) {
  if (x.cols == weights.cols() && outputs == weights.rows()) return;
  throw std::invalid_argument("a product with " + std::to_string(x.cols) +
                              " inputs and " + std::to_string(outputs) +
                              " outputs was given weights of shape [" +
                              std::to_string(weights.rows()) + ", " +
                              std::to_string(weights.cols()) + "]");
}

}  // namespace

HWY_EXPORT(MatMul);
HWY_EXPORT(GatedMatMul);

void MatMul(Context& context, Rows x, const CpuMatrix& weights,
            const float* bias, Rows out) {
  CheckShapes(x, weights, out.cols);
  if (x.rows > 0) HWY_DYNAMIC_DISPATCH(MatMul)(context, x, weights, bias, out);
}

void GatedMatMul(Context& context, Rows x, const CpuMatrix& weights,
                 const float* bias, const Gating& gating, Rows out) {
  CheckShapes(x, weights, 2 * out.cols);
  if (x.rows == 0) return;
  HWY_DYNAMIC_DISPATCH(GatedMatMul)(context, x, weights, bias, gating, out);
}

}  // namespace baton::kernels::cpu
#endif  // HWY_ONCE
