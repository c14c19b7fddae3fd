#include <cmath>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "kernels/tests/conformance.h"

namespace baton::kernels::test {
namespace {

struct Shape {
  int outputs;
  int inputs;
};

constexpr Shape kShapes[] = {{1, 1},      {8, 8},     {7, 33},
                             {37, 100},   {72, 40},   {200, 576},
                             {136, 1544}, {24, 4104}, {2056, 64}};

// Long rows tempt a back end to split them when there are few.
constexpr Shape kInvarianceShapes[] = {
    {37, 100}, {72, 40}, {960, 576}, {264, 4104}};

class MatMulTest : public ConformanceTest {
 protected:
  // Outputs come out with about unit size.
  Tensor Weights(int outputs, int inputs, DType stored = DType::kBFloat16) {
    return random_.Normal(outputs, inputs, stored, 1 / std::sqrt(inputs));
  }

  // Tensor cores truncate as they add, so their sums drift further.
  Tolerance ForProduct(DType out) const {
    return {RoundingError(out),
            GetParam().kind == DeviceKind::kCpu ? 1e-5 : 1e-4};
  }
};
BATON_ON_EVERY_BACKEND(MatMulTest);

bool Supports(const Rig& rig, const Shape& shape) {
  return rig.SupportsSize(shape.outputs) && rig.SupportsSize(shape.inputs);
}

std::string Name(const Shape& shape) {
  return std::to_string(shape.outputs) + " outputs, " +
         std::to_string(shape.inputs) + " inputs";
}

Tensor Multiply(Rig& rig, const Tensor& x, const Matrix& weights,
                const Tensor& bias, DType out_dtype) {
  const Rig::Scope scope(rig);
  const Rows out = rig.PoisonedRows(x.rows, weights.rows(), out_dtype);
  rig.device().MatMul(rig.Put(x), weights, PutVector(rig, bias), out);
  return rig.Get(out);
}

Tensor MultiplyGated(Rig& rig, const Tensor& x, const Matrix& weights,
                     const Tensor& bias, const Gating& gating = {}) {
  const Rig::Scope scope(rig);
  const Rows scratch = rig.PoisonedRows(x.rows, weights.rows());
  const Rows out = rig.PoisonedRows(x.rows, weights.rows() / 2);
  rig.device().GatedMatMul(rig.Put(x), weights, PutVector(rig, bias), scratch,
                           out, gating);
  rig.Get(scratch);  // Checks its bounds.
  return rig.Get(out);
}

TEST_P(MatMulTest, MatchesReference) {
  for (const Shape& shape : kShapes) {
    Rig rig(GetParam());
    if (!Supports(rig, shape)) continue;
    const Tensor weights = Weights(shape.outputs, shape.inputs, dtype());
    const Matrix& matrix = rig.Load(weights);
    rig.Prepare();
    const Tensor x = Normal(300, shape.inputs);
    for (const Tensor& bias : {Tensor(), Floats(shape.outputs)}) {
      const Tensor expected = reference::MatMul(x, weights, bias);
      for (const DType out : {dtype(), DType::kFloat32}) {
        for (const int rows : {1, 5, 17, 70, 300}) {
          EXPECT_TRUE(
              Near(Multiply(rig, x.RowRange(0, rows), matrix, bias, out),
                   expected.RowRange(0, rows), ForProduct(out)))
              << Name(shape) << ", " << NameOf(out) << " out"
              << (bias.rows == 0 ? "" : ", bias");
        }
      }
    }
  }
}

// As routers, indexers and latent projections have. Their rows lie end to end,
// so most are not aligned.
TEST_P(MatMulTest, TakesAnyNarrowOutput) {
  for (const Shape& shape : {Shape{1, 64},
                             {6, 72},
                             {20, 72},
                             {32, 7168},
                             {64, 2048},
                             {128, 2048},
                             {576, 512}}) {
    Rig rig(GetParam());
    const Tensor weights = Weights(shape.outputs, shape.inputs);
    const Matrix& matrix = rig.Load(weights);
    rig.Prepare();
    const Tensor x = Normal(300, shape.inputs);
    const Rows inputs = rig.Put(x);
    for (const DType type : {dtype(), DType::kFloat32}) {
      SCOPED_TRACE(Name(shape) + ", " + std::string(NameOf(type)) + " out");
      const Tensor whole = Multiply(rig, x, matrix, {}, type);
      EXPECT_TRUE(Near(whole.RowRange(0, 20),
                       reference::MatMul(x.RowRange(0, 20), weights, {}),
                       ForProduct(type)));
      for (const int rows : {1, 17, 64, 300}) {
        const Rows flat = rig.PoisonedRows(1, rows * shape.outputs, type);
        rig.device().MatMul(
            inputs.First(rows), matrix, nullptr,
            {flat.data, type, rows, shape.outputs, shape.outputs});
        EXPECT_EQ(rig.Get(flat).values, whole.RowRange(0, rows).values) << rows;
      }
    }
  }
}

TEST_P(MatMulTest, StacksPartsOfAnyType) {
  constexpr DType kF32 = DType::kFloat32;
  constexpr DType kBF16 = DType::kBFloat16;
  constexpr DType kF16 = DType::kFloat16;
  const std::vector<DType> part_lists[] = {
      {kF32}, {kF16}, {kBF16, kBF16, kBF16}, {kBF16, kF32, kF16}};
  for (const std::vector<DType>& parts : part_lists) {
    // Each part has 40 rows, and all the precision that its type allows.
    Tensor weights;
    for (const DType part : parts) {
      weights.Append(part == kF16 ? Weights(40, 104, kF32).Quantized(0x1p-12f)
                                  : Weights(40, 104, part));
    }
    Rig rig(GetParam());
    const Matrix& matrix = rig.Load(weights, parts);
    rig.Prepare();
    EXPECT_EQ(matrix.rows(), weights.rows);
    EXPECT_EQ(matrix.cols(), weights.cols);
    const Tensor x = Normal(9, weights.cols);
    EXPECT_TRUE(Near(Multiply(rig, x, matrix, {}, kF32),
                     reference::MatMul(x, weights.RoundedTo(dtype()), {}),
                     ForProduct(kF32)))
        << parts.size() << " parts, from " << NameOf(parts[0]);
  }
}

TEST_P(MatMulTest, GatedMatchesReference) {
  for (const Shape& shape : kShapes) {
    Rig rig(GetParam());
    if (!Supports(rig, shape)) continue;
    // Coarse values make every sum exact, so that the rounding of gate and up
    // is the same in any order. The biases reach far into SiLU's tails.
    const Tensor weights =
        Weights(2 * shape.outputs, shape.inputs).Quantized(0x1p-8f);
    const Tensor x = Normal(130, shape.inputs).Quantized(0x1p-4f);
    Tensor biases = Floats(weights.rows, 4).Quantized(0x1p-8f);
    biases[0][0] = -200;
    biases[0][shape.outputs - 1] = 200;
    const Matrix& matrix =
        rig.Load(weights, {DType::kBFloat16, DType::kBFloat16});
    rig.Prepare();
    for (const Tensor& bias : {Tensor(), biases}) {
      const Tensor both =
          reference::MatMul(x, weights, bias).RoundedTo(dtype());
      for (const Gating& gating :
           {Gating{}, kClampedGating, Gating{.gelu = true}}) {
        const Tensor expected = reference::Gate(both, gating);
        for (const int rows : {1, 5, 17, 130}) {
          EXPECT_TRUE(Near(
              MultiplyGated(rig, x.RowRange(0, rows), matrix, bias, gating),
              expected.RowRange(0, rows), RoundedOnce()))
              << Name(shape) << (bias.rows == 0 ? "" : ", bias") << ", alpha "
              << gating.alpha;
        }
      }
    }
  }
}

TEST_P(MatMulTest, IsRowInvariant) {
  for (const Shape& shape : kInvarianceShapes) {
    // A second device has chosen its algorithms, or its threads, afresh.
    Rig rig(GetParam());
    Rig other(GetParam(), /*threads=*/1);
    if (!Supports(rig, shape)) continue;
    SCOPED_TRACE(Name(shape));
    const Tensor weights = Weights(shape.outputs, shape.inputs, dtype());
    const Matrix& matrix = rig.Load(weights);
    const Matrix& other_matrix = other.Load(weights);
    rig.Prepare();
    other.Prepare();
    const Tensor x = Normal(310, shape.inputs);
    // Float32 shows differences that rounding to bfloat16 would mostly hide.
    for (const DType out : {dtype(), DType::kFloat32}) {
      const Tensor bias = out == dtype() ? Floats(shape.outputs) : Tensor();
      const Tensor whole = Multiply(other, x, other_matrix, bias, out);
      for (const int rows : kRowCounts) {
        EXPECT_TRUE(
            SameBits(Multiply(rig, x.RowRange(5, rows), matrix, bias, out),
                     whole.RowRange(5, rows)))
            << NameOf(out) << " out";
      }
    }
  }
}

TEST_P(MatMulTest, GatedIsRowInvariant) {
  for (const Shape& shape : kInvarianceShapes) {
    Rig rig(GetParam());
    if (!Supports(rig, shape)) continue;
    const Matrix& matrix =
        rig.Load(Weights(2 * shape.outputs, shape.inputs), {DType::kBFloat16});
    rig.Prepare();
    const Tensor x = Normal(310, shape.inputs);
    const Tensor whole = MultiplyGated(rig, x, matrix, {}, kClampedGating);
    for (const int rows : kRowCounts) {
      EXPECT_TRUE(SameBits(
          MultiplyGated(rig, x.RowRange(5, rows), matrix, {}, kClampedGating),
          whole.RowRange(5, rows)))
          << Name(shape);
    }
  }
}

// A GPU has kernels for few rows, and norms the fewest in one. Their blocks
// here get part of a tile, several tiles, and more than they can hold at once.
TEST_P(MatMulTest, NormAndProductOfFewRowsMatchTheTwoOpsOfMany) {
  constexpr float kEps = 1e-6f;
  for (const Shape& shape : {Shape{16, 64},
                             {272, 1344},
                             {1072, 4096},
                             {48, 8256},
                             {20016, 576},
                             {1032, 3072}}) {
    Rig rig(GetParam());
    if (rig.on_cpu() && shape.outputs > 1000) continue;
    SCOPED_TRACE(Name(shape));
    const Matrix& matrix = rig.Load(Weights(shape.outputs, shape.inputs));
    rig.Prepare();
    const Tensor start = Normal(20, shape.inputs);
    const Tensor addend = Normal(20, shape.inputs);
    const float* weight = PutVector(rig, Floats(shape.inputs));
    const float* biases = PutVector(rig, Floats(shape.outputs));
    for (const std::string mode :
         {"plain", "float32, no delta", "gated", "no bias"}) {
      const bool gated = mode == "gated";
      const bool floats = mode == "float32, no delta";
      const float* bias = mode == "no bias" ? nullptr : biases;
      // The outputs and the new residual.
      const auto run = [&](int rows, bool at_once) {
        const Rig::Scope scope(rig);
        Device& device = rig.device();
        const Rows delta = rig.Put(addend.RowRange(0, rows));
        const NormArgs norm = {floats ? Rows{} : delta,
                               rig.Put(start.RowRange(0, rows)), weight, kEps,
                               delta};
        const Rows both = rig.PoisonedRows(rows, shape.outputs);
        const Rows out = rig.PoisonedRows(rows, shape.outputs / (gated ? 2 : 1),
                                          floats ? DType::kFloat32 : dtype());
        if (at_once) {
          gated ? device.NormAndGatedMatMul(norm, matrix, bias, both, out, {})
                : device.NormAndMatMul(norm, matrix, bias, out);
        } else {
          device.AddRmsNorm(norm.delta, norm.residual, weight, kEps, delta);
          gated ? device.GatedMatMul(delta, matrix, bias, both, out, {})
                : device.MatMul(delta, matrix, bias, out);
        }
        return std::pair(rig.Get(out), rig.Get(norm.residual));
      };
      const auto [outputs, residual] = run(start.rows, false);
      for (const int rows : {1, 2, 3, 4, 5, 8, 9}) {
        const auto [few_outputs, few_residual] = run(rows, true);
        EXPECT_TRUE(SameBits(few_outputs, outputs.RowRange(0, rows)))
            << mode << ", " << rows;
        EXPECT_TRUE(SameBits(few_residual, residual.RowRange(0, rows)))
            << mode << ", " << rows;
      }
    }
  }
}

TEST_P(MatMulTest, NanStaysInItsRow) {
  Rig rig(GetParam());
  const Matrix& matrix = rig.Load(Weights(48, 72));
  rig.Prepare();
  Tensor x = Normal(9, 72);
  const auto run = [&](bool gated) {
    return gated ? MultiplyGated(rig, x, matrix, {}, kClampedGating)
                 : Multiply(rig, x, matrix, {}, dtype());
  };
  for (const bool gated : {false, true}) {
    x[4][0] = 0;
    const Tensor clean = run(gated);
    x[4][0] = std::numeric_limits<float>::quiet_NaN();
    const Tensor actual = run(gated);
    for (const int first : {0, 5}) {
      EXPECT_TRUE(
          SameBits(actual.RowRange(first, 4), clean.RowRange(first, 4)));
    }
    for (int col = 0; col < actual.cols; ++col) {
      ASSERT_TRUE(std::isnan(actual[4][col])) << col;
    }
  }
}

}  // namespace
}  // namespace baton::kernels::test
