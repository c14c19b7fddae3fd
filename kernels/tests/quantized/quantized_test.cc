#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "kernels/expert_ops.h"
#include "kernels/tests/conformance.h"
#include "kernels/tests/quantized/formats.h"

namespace baton::kernels::test {
namespace {

class QuantizedTest : public ConformanceTest {
 protected:
  bool on_gpu() const { return GetParam().kind == DeviceKind::kCuda; }

  std::unique_ptr<Matrix> Load(Rig& rig, const std::vector<HostMatrix>& parts) {
    auto matrix = rig.device().LoadMatrix(parts, dtype());
    if (matrix == nullptr) throw std::runtime_error(rig.device().error());
    return matrix;
  }

  // For Fp8Inputs. FP8 tensor cores keep about 13 bits of a sum.
  Tolerance ToleranceOf(Encoding encoding, DType out) const {
    const double on_cuda = encoding == Encoding::kFp8 ? 4e-3 : 5e-5;
    return {RoundingError(out), on_gpu() ? on_cuda : 1e-5};
  }

  // A GPU rounds a scaled INT4 weight to bfloat16. It holds FP4 ones exactly.
  Tensor AsMultiplied(const Tensor& values, Encoding encoding) const {
    return on_gpu() && encoding == Encoding::kInt4
               ? values.RoundedTo(DType::kBFloat16)
               : values;
  }
};
BATON_ON_EVERY_BACKEND(QuantizedTest);

constexpr DType kFloat32 = DType::kFloat32;
constexpr Format kOneOfEach[] = {kBlockFp8, kInt4, kNvFp4, kMxFp4};

Tensor Multiply(Rig& rig, const Tensor& x, const Matrix& weights, DType type,
                const Tensor& bias = {}) {
  const Rig::Scope scope(rig);
  const Rows out = rig.PoisonedRows(x.rows, weights.rows(), type);
  rig.device().MatMul(rig.Put(x), weights, PutVector(rig, bias), out);
  return rig.Get(out);
}

Tensor MultiplyGated(Rig& rig, const Tensor& x, const Matrix& weights,
                     const Tensor& bias = {}) {
  const Rig::Scope scope(rig);
  const Rows out = rig.PoisonedRows(x.rows, weights.rows() / 2);
  rig.device().GatedMatMul(rig.Put(x), weights, PutVector(rig, bias),
                           rig.PoisonedRows(x.rows, weights.rows()), out,
                           kClampedGating);
  return rig.Get(out);
}

TEST_P(QuantizedTest, MatchesTheDequantisedWeights) {
  Rig rig(GetParam());
  rig.Prepare();
  for (const Format& format : kFormats) {
    for (const auto& [outputs, inputs] :
         {std::pair(8, 8), std::pair(37, 72), std::pair(264, 328)}) {
      Tensor values;
      const auto matrix =
          Load(rig, {RandomWeights(format, outputs, inputs, random_, &values)});
      const Tensor bias = Floats(outputs);
      const Tensor x = Fp8Inputs(70, inputs, random_);
      const Tensor expected =
          reference::MatMul(x, AsMultiplied(values, format.encoding), bias);
      for (const int rows : {1, 9, 70}) {
        for (const DType type : {kFloat32, dtype()}) {
          EXPECT_TRUE(Near(
              Multiply(rig, x.RowRange(0, rows), *matrix, type, bias),
              expected.RowRange(0, rows), ToleranceOf(format.encoding, type)))
              << format.name << ", " << rows << " x " << outputs;
        }
      }
    }
  }
}

TEST_P(QuantizedTest, QuantisingInputsCostsAFewPercentAtAnySize) {
  Rig rig(GetParam());
  rig.Prepare();
  Tensor values;
  const auto matrix =
      Load(rig, {RandomWeights(kBlockFp8, 256, 512, random_, &values)});
  for (const float size : {0.0f, 0x1p-40f, 1.0f, 0x1p40f}) {
    const Tensor x = Normal(3, 512, size);
    EXPECT_TRUE(Near(Multiply(rig, x, *matrix, kFloat32),
                     reference::MatMul(x, values, {}),
                     {0, size * (on_gpu() ? 0.12 : 1e-5)}));
  }
}

TEST_P(QuantizedTest, StacksPartsOfAnyEncodingsAndTheirViews) {
  Rig rig(GetParam());
  constexpr Range kColumns = {128, 200};
  std::vector<HostMatrix> parts;
  Tensor values(0, kColumns.count);
  const auto add = [&](const Format& format, Range rows, bool plain = false) {
    Tensor whole;
    HostMatrix matrix = RandomWeights(format, 200, 384, random_, &whole);
    whole = AsMultiplied(whole, format.encoding);
    if (plain) {
      matrix = Widened(matrix, DType::kBFloat16);
      whole = whole.RoundedTo(DType::kBFloat16);
    }
    parts.push_back(matrix.RowsIn(rows).ColumnsIn(kColumns));
    values.Append(whole.RowRange(rows.first, rows.count)
                      .ColumnRange(kColumns.first, kColumns.count));
  };
  add(kBlockFp8, {64, 72});
  add(kFormats[2], {3, 21});
  add(kFormats[3], {100, 19});
  add(kBlockFp8, {5, 16}, /*plain=*/true);
  for (const Format& format : {kInt4, kNvFp4, kMxFp4}) add(format, {7, 16});
  const auto matrix = Load(rig, parts);
  rig.Prepare();
  const Tensor bias = Floats(values.rows);
  for (const int rows : {2, 40}) {
    const Tensor x = Fp8Inputs(rows, values.cols, random_);
    const Tensor both = Multiply(rig, x, *matrix, dtype(), bias);
    EXPECT_TRUE(Near(both, reference::MatMul(x, values, bias),
                     ToleranceOf(Encoding::kFp8, dtype())));
    EXPECT_TRUE(Near(MultiplyGated(rig, x, *matrix, bias),
                     reference::Gate(both, kClampedGating), RoundedOnce()));
  }
}

TEST_P(QuantizedTest, IsRowInvariant) {
  Rig rig(GetParam());
  rig.Prepare();
  // On a GPU: every kernel and tile, and more steps than stages.
  const int inputs = on_gpu() ? 5256 : 136;
  const int most = on_gpu() ? 700 : 40;
  const Tensor x = Normal(most + 5, inputs);
  std::vector<std::pair<Format, int>> cases;
  for (const Format& format : kOneOfEach) {
    cases.emplace_back(format, on_gpu() ? 264 : 20);
  }
  if (on_gpu())
    cases.insert(cases.end(), {{kBlockFp8, 2600}, {kBlockFp8, 4296}});
  for (const auto& [format, half] : cases) {
    const auto matrix =
        Load(rig, {RandomWeights(format, half, inputs, random_),
                   RandomWeights(format, half, inputs, random_)});
    const Tensor bias = Floats(2 * half);
    const Tensor sums = Multiply(rig, x, *matrix, kFloat32, bias);
    const Tensor both = Multiply(rig, x, *matrix, dtype(), bias);
    const Tensor gated = MultiplyGated(rig, x, *matrix, bias);
    EXPECT_TRUE(SameBits(both, sums.RoundedTo(dtype())));
    EXPECT_TRUE(
        Near(gated, reference::Gate(both, kClampedGating), RoundedOnce()));
    for (const int rows : {1, 4, 5, 16, 17, 33, 64, 90, 128, 130, 300}) {
      if (rows > most) break;
      const Tensor some = x.RowRange(5, rows);
      EXPECT_TRUE(SameBits(Multiply(rig, some, *matrix, kFloat32, bias),
                           sums.RowRange(5, rows)))
          << format.name << ", " << rows << " rows";
      EXPECT_TRUE(SameBits(MultiplyGated(rig, some, *matrix, bias),
                           gated.RowRange(5, rows)))
          << format.name << ", " << rows << " rows";
    }
  }
}

TEST_P(QuantizedTest, TakesMoreRowsThanOnePass) {
  Rig rig(GetParam());
  rig.Prepare();
  const Tensor x = Fp8Inputs(8195, 16, random_);
  for (const Format& format : {kBlockFp8, kNvFp4}) {
    Tensor values;
    const auto matrix =
        Load(rig, {RandomWeights(format, 8, 16, random_, &values)});
    EXPECT_TRUE(Near(Multiply(rig, x, *matrix, kFloat32),
                     reference::MatMul(x, values, {}),
                     ToleranceOf(format.encoding, kFloat32)));
  }
}

TEST_P(QuantizedTest, NanStaysInItsRow) {
  Rig rig(GetParam());
  rig.Prepare();
  for (const Format& format : kOneOfEach) {
    const auto matrix = Load(rig, {RandomWeights(format, 24, 136, random_)});
    for (const int rows : {3, 20}) {
      Tensor x = Normal(rows, 136);
      const Tensor clean = Multiply(rig, x, *matrix, dtype());
      x[0][130] = std::numeric_limits<float>::quiet_NaN();
      const Tensor actual = Multiply(rig, x, *matrix, dtype());
      EXPECT_TRUE(
          SameBits(actual.RowRange(1, rows - 1), clean.RowRange(1, rows - 1)));
      EXPECT_TRUE(std::ranges::all_of(actual.RowRange(0, 1).values,
                                      [](float y) { return std::isnan(y); }));
    }
  }
}

// Which the tests above hold to the reference, and to one set of bits.
TEST_P(QuantizedTest, ExpertsAreTheOrdinaryProductsInAnyBatch) {
  const int most = on_gpu() ? 300 : 20;
  for (const Format& format : kFormats) {
    // Whole steps of four-bit inputs take a shorter way to the second product.
    const int intermediate = format.encoding == Encoding::kNvFp4 ? 640 : 648;
    const ExpertShape shape = {dtype(),
                               6,
                               1,
                               on_gpu() ? 1160 : 136,
                               on_gpu() ? intermediate : 40,
                               format.encoding,
                               {1, 4}};
    Rig rig(GetParam());
    rig.Prepare();
    ExpertOps& ops = rig.device().experts();
    const auto weights = ops.NewWeights(shape);
    const Tensor x = Normal(most, shape.hidden);
    // Expert 2 is popular, and two are not held.
    std::vector<int32_t> routes = random_.Ints(most, 12);
    for (int32_t& expert : routes) expert = expert < 6 ? expert : 2;
    Tensor expected(most, shape.hidden);
    for (int i = 0; i < shape.held_count(); ++i) {
      const HostExpert expert = {
          RandomWeights(format, shape.intermediate, shape.hidden, random_),
          RandomWeights(format, shape.intermediate, shape.hidden, random_),
          RandomWeights(format, shape.hidden, shape.intermediate, random_)};
      ASSERT_TRUE(weights->Load(i, expert)) << rig.device().error();
      const Tensor results = Multiply(
          rig, MultiplyGated(rig, x, *Load(rig, {expert.gate, expert.up})),
          *Load(rig, {expert.down}), dtype());
      for (int row = 0; row < most; ++row) {
        if (routes[row] != shape.held.first + i) continue;
        std::copy_n(results[row], shape.hidden, expected[row]);
      }
    }
    const auto mix = [&](int rows) {
      const Rows workspace = rig.PoisonedRows(
          1,
          static_cast<int>(ExpertWorkspaceBytes(shape, rows) / sizeof(float)),
          kFloat32);
      const MixArgs args = {
          .x = rig.Put(x.RowRange(0, rows)),
          .routes = {rig.Put(routes), rig.Put(std::vector<float>(rows, 1))},
          .gating = kClampedGating,
          .workspace = workspace.data,
          .out = rig.PoisonedRows(rows, shape.hidden)};
      ops.MixExperts(*weights, args);
      rig.Get(workspace);  // Checks its bounds.
      return rig.Get(args.out);
    };
    const std::string numerics = rig.device().info().numerics;
    EXPECT_EQ(numerics.find("failed"), std::string::npos) << numerics;
    // Those products round their inputs in another way.
    const bool block_scaled = numerics.ends_with("block-scaled");
    const Tensor all = mix(most);
    EXPECT_TRUE(Near(all, expected, {0, block_scaled ? 0.15 : 0}))
        << format.name;
    for (const int rows : {1, 9, 20, 50, 96, 100, 150, 200}) {
      if (rows >= most) break;
      EXPECT_TRUE(SameBits(mix(rows), all.RowRange(0, rows)))
          << format.name << ", " << rows << " rows";
    }
  }
}

// Looks for races between stages. It also passes without FinishSharedLoads;
// bench/run --deepseek is the stronger check.
TEST_P(QuantizedTest, ExpertsRepeatTheirBitsOnABusyCard) {
  if (!on_gpu()) GTEST_SKIP() << "only a GPU has stages";
  for (const Format& format : {kBlockFp8, kNvFp4}) {
    const ExpertShape shape = {dtype(), 64, 8, 2048, 1024, format.encoding};
    Rig rig(GetParam());
    rig.Prepare();
    ExpertOps& ops = rig.device().experts();
    const auto weights = ops.NewWeights(shape);
    const HostMatrix wide =
        RandomWeights(format, shape.intermediate, shape.hidden, random_);
    const HostExpert expert = {
        wide, wide,
        RandomWeights(format, shape.hidden, shape.intermediate, random_)};
    for (int i = 0; i < shape.experts; ++i) {
      ASSERT_TRUE(weights->Load(i, expert)) << rig.device().error();
    }
    for (const int rows : {8, 160}) {
      std::vector<int32_t> routes(static_cast<size_t>(rows) * shape.top_k);
      std::iota(routes.begin(), routes.end(), 0);
      for (int32_t& route : routes) route %= shape.experts;
      const Rows workspace = rig.PoisonedRows(
          1,
          static_cast<int>(ExpertWorkspaceBytes(shape, rows) / sizeof(float)),
          kFloat32);
      const MixArgs args = {
          .x = rig.Put(Normal(rows, shape.hidden)),
          .routes = {rig.Put(routes),
                     rig.Put(std::vector<float>(routes.size(), 1))},
          .workspace = workspace.data,
          .out = rig.PoisonedRows(rows, shape.hidden, kFloat32)};
      ops.MixExperts(*weights, args);
      const Tensor first = rig.Get(args.out);
      for (int repeat = 0; repeat < 8000 / rows; ++repeat) {
        ops.MixExperts(*weights, args);
        ASSERT_TRUE(SameBits(rig.Get(args.out), first))
            << format.name << ", " << rows << " rows, repeat " << repeat;
      }
    }
  }
}

TEST(HostMatrixTest, QuantisingToFp8KeepsEachBlocksLargestAndRoundsTheRest) {
  Random random(3);
  Tensor values = random.Normal(130, 140, kFloat32);
  values[129][139] = 1000;
  const HostMatrix fp8 = QuantizedToFp8({values[0], kFloat32, 130, 140});
  Tensor decoded(130, 140);
  for (int row = 0; row < 130; ++row) DecodeRow(fp8, row, decoded[row]);
  EXPECT_FLOAT_EQ(decoded[129][139], 1000);
  EXPECT_TRUE(Near(decoded, values, {0x1p-4, 3e-3}));
  EXPECT_TRUE(
      Near(decoded.RowRange(0, 128), values.RowRange(0, 128), {0x1p-4, 2e-5}));
}

TEST(HostMatrixTest, APartCutAnywhereDecodesAsItsWholeDoes) {
  Random random(4);
  for (const Format& format : kFormats) {
    Tensor values;
    const HostMatrix whole = RandomWeights(format, 140, 300, random, &values);
    EXPECT_TRUE(IsLoadable(whole.ColumnsIn({128, 172})));
    for (const int first : {70, 71}) {
      const HostMatrix part =
          Widened(whole.RowsIn({100, 33}).ColumnsIn({first, 200}), kFloat32);
      Tensor decoded(33, 200);
      std::copy_n(static_cast<const float*>(part.data), 33 * 200, decoded[0]);
      EXPECT_TRUE(Near(
          decoded, values.RowRange(100, 33).ColumnRange(first, 200), {0, 0}))
          << format.name;
    }
    EXPECT_EQ(IsLoadable(whole.ColumnsIn({70, 200})), format.block_cols == 0);
  }
}

}  // namespace
}  // namespace baton::kernels::test
