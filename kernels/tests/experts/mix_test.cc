#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/expert_ops.h"
#include "kernels/tests/conformance.h"

namespace baton::kernels::test {
namespace {

using MixTest = ConformanceTest;
BATON_ON_EVERY_BACKEND(MixTest);

// Rows, with their routes and the shared experts' results.
struct Inputs {
  Inputs RowRange(int first, int count) const {
    const auto begin = experts.begin() + first * weights.cols;
    return {x.RowRange(first, count),
            {begin, begin + count * weights.cols},
            weights.RowRange(first, count),
            shared.RowRange(first, count)};
  }

  Tensor x;
  std::vector<int32_t> experts;
  Tensor weights;
  Tensor shared;
};

HostMatrix OnHost(const Tensor& tensor, int first_row, int rows) {
  return {tensor[first_row], DType::kFloat32, rows, tensor.cols};
}

// Random experts on a device of their own.
class Layer {
 public:
  Layer(const Backend& backend, ExpertShape shape, int threads = 3)
      : rig_(backend, threads) {
    shape.dtype = backend.dtype;
    weights_ = ops().NewWeights(shape);
    if (weights_ == nullptr) throw std::runtime_error(rig_.device().error());
    const int size = shape.intermediate;
    for (int i = 0; i < shape.experts; ++i) {
      gate_up_.push_back(Projection(2 * size, shape.hidden));
      down_.push_back(Projection(shape.hidden, size));
    }
    for (const int32_t index : random_.Permutation(shape.held_count())) {
      const int32_t i = shape.held.first + index;
      weights_->Load(
          index, {OnHost(gate_up_[i], 0, size), OnHost(gate_up_[i], size, size),
                  OnHost(down_[i], 0, shape.hidden)});
    }
    rig_.Prepare();
  }

  Rig& rig() { return rig_; }
  ExpertOps& ops() { return rig_.device().experts(); }
  const ExpertWeights& weights() const { return *weights_; }
  const ExpertShape& shape() const { return weights_->shape(); }

  // Expert 0 is popular.
  Inputs Draw(int rows) {
    const auto& [dtype, experts, top_k, hidden, intermediate, encoding, held] =
        shape();
    Inputs inputs = {random_.Normal(rows, hidden, dtype).Quantized(0x1p-4f),
                     {},
                     random_.Normal(rows, top_k, DType::kFloat32),
                     random_.Normal(rows, hidden, dtype)};
    for (int row = 0; row < rows; ++row) {
      std::vector<int32_t> chosen = random_.Permutation(experts);
      chosen.resize(top_k);
      std::ranges::sort(chosen);
      if (row % 8 != 7) chosen[0] = 0;
      inputs.experts.insert(inputs.experts.end(), chosen.begin(), chosen.end());
    }
    return inputs;
  }

  MixArgs Put(const Inputs& inputs, const Gating& gating = {}) {
    const size_t bytes = ExpertWorkspaceBytes(shape(), inputs.x.rows);
    workspace_ = rig_.PoisonedRows(1, bytes / sizeof(float), DType::kFloat32);
    return {
        .x = rig_.Put(inputs.x),
        .routes = {rig_.Put(inputs.experts), rig_.Put(inputs.weights.values)},
        .gating = gating,
        .shared = rig_.Put(inputs.shared),
        .workspace = workspace_.data,
        .out = rig_.PoisonedRows(inputs.x.rows, inputs.x.cols)};
  }

  // `args` are from the latest Put.
  Tensor Run(const MixArgs& args) {
    ops().MixExperts(*weights_, args);
    rig_.Get(workspace_);  // Checks its bounds.
    return rig_.Get(args.out);
  }

  Tensor Run(const Inputs& inputs, const Gating& gating = {}) {
    const Rig::Scope scope(rig_);
    return Run(Put(inputs, gating));
  }

  // Gates and ups are exact, so the reference rounds them alike. Each later
  // rounding may err in proportion to what it rounds, which `errors` adds up.
  testing::AssertionResult MatchesReference(const Inputs& inputs,
                                            const Gating& gating) {
    Tensor expected = inputs.shared;
    Tensor errors(expected.rows, expected.cols);
    for (size_t pair = 0; pair < inputs.experts.size(); ++pair) {
      const int32_t expert = inputs.experts[pair];
      const int row = pair / shape().top_k;
      const float weight = inputs.weights.values[pair];
      const Tensor gated = reference::Gate(
          reference::MatMul(inputs.x.RowRange(row, 1), gate_up_[expert], {})
              .RoundedTo(shape().dtype),
          gating);
      const Tensor result = reference::MatMul(gated, down_[expert], {});
      float squares = 0;
      for (const float value : gated.values) squares += value * value;
      for (int col = 0; col < expected.cols; ++col) {
        expected[row][col] += weight * result[0][col];
        errors[row][col] +=
            std::abs(weight) *
            (std::abs(result[0][col]) + 3 * std::sqrt(squares / gated.cols));
      }
    }
    const double rounding = RoundingError(shape().dtype) + 1e-6;
    return Near(Run(inputs, gating), expected, {rounding, rounding, &errors});
  }

 private:
  // Coarse values make the sums of the first product exact.
  Tensor Projection(int outputs, int inputs) {
    return random_
        .Normal(outputs, inputs, DType::kBFloat16, 1 / std::sqrt(inputs))
        .Quantized(0x1p-8f);
  }

  Random random_{2};
  Rig rig_;
  std::vector<Tensor> gate_up_;
  std::vector<Tensor> down_;
  std::unique_ptr<ExpertWeights> weights_;
  Rows workspace_;
};

constexpr ExpertShape kSmall = {{}, 6, 2, 72, 40};

TEST_P(MixTest, MatchesReference) {
  constexpr ExpertShape kShapes[] = {
      {{}, 1, 1, 8, 8},      {{}, 5, 3, 37, 11},    {{}, 6, 2, 72, 40},
      {{}, 1024, 11, 16, 8}, {{}, 3, 2, 1096, 136}, {{}, 4, 1, 264, 648}};
  for (const ExpertShape& shape : kShapes) {
    if (GetParam().kind == DeviceKind::kCuda && shape.hidden % 8 != 0) continue;
    Layer layer(GetParam(), shape);
    for (const int rows : {1, 41}) {
      for (const Gating& gating :
           {Gating{}, kClampedGating, Gating{.gelu = true}}) {
        EXPECT_TRUE(layer.MatchesReference(layer.Draw(rows), gating))
            << shape.experts << " experts, " << rows << " rows, alpha "
            << gating.alpha;
      }
    }
  }
}

TEST_P(MixTest, MatchesReferenceWithManyRowsForAnExpert) {
  Layer layer(GetParam(), kSmall);
  EXPECT_TRUE(layer.MatchesReference(layer.Draw(1100), {}));
}

TEST_P(MixTest, IsRowInvariant) {
  // More panels than a GPU has multiprocessors, and more steps than stages.
  const ExpertShape shape = GetParam().kind == DeviceKind::kCuda
                                ? ExpertShape{{}, 24, 3, 1096, 648}
                                : ExpertShape{{}, 9, 3, 100, 52};
  Layer layer(GetParam(), shape);
  Layer other(GetParam(), shape, /*threads=*/1);
  Inputs inputs = layer.Draw(700);
  inputs.x = Normal(700, shape.hidden);  // Now the order of a sum shows.
  const Tensor whole = other.Run(inputs);
  // Expert 0 meets every width of tile, and then needs two.
  for (const int rows :
       {1, 2, 9, 32, 33, 64, 90, 128, 160, 200, 235, 280, 330}) {
    EXPECT_TRUE(
        SameBits(layer.Run(inputs.RowRange(5, rows)), whole.RowRange(5, rows)))
        << rows << " rows";
  }
}

TEST_P(MixTest, WritesInPlaceAndNeedsNoSharedExperts) {
  Layer layer(GetParam(), kSmall);
  Inputs inputs = layer.Draw(19);
  const Tensor expected = layer.Run(inputs);
  for (const auto place : {&MixArgs::x, &MixArgs::shared}) {
    MixArgs args = layer.Put(inputs);
    args.out = args.*place;
    EXPECT_TRUE(SameBits(layer.Run(args), expected));
  }
  inputs.shared = Tensor(19, kSmall.hidden);
  const Tensor with_zeros = layer.Run(inputs);
  MixArgs args = layer.Put(inputs);
  args.shared = {};
  EXPECT_TRUE(SameBits(layer.Run(args), with_zeros));
}

TEST_P(MixTest, SharesOfTheExpertsAddUpInFloat32) {
  Layer whole(GetParam(), kSmall);
  Inputs inputs = whole.Draw(19);
  inputs.shared = Tensor(19, kSmall.hidden);
  const auto run = [&](Layer& layer) {
    MixArgs args = layer.Put(inputs);
    args.out = layer.rig().PoisonedRows(19, kSmall.hidden, DType::kFloat32);
    return layer.Run(args);
  };
  Tensor sum = inputs.shared;
  for (const Range held : {Range{0, 1}, Range{1, 2}, Range{3, 3}}) {
    ExpertShape shape = kSmall;
    shape.held = held;
    Layer share(GetParam(), shape);
    std::ranges::transform(sum.values, run(share).values, sum.values.begin(),
                           std::plus());
  }
  EXPECT_TRUE(Near(sum, run(whole), {1e-6, 1e-6}));
  EXPECT_TRUE(SameBits(run(whole).RoundedTo(dtype()), whole.Run(inputs)));
}

TEST_P(MixTest, NanStaysInItsRow) {
  Layer layer(GetParam(), kSmall);
  Inputs inputs = layer.Draw(9);
  const Tensor clean = layer.Run(inputs, kClampedGating);
  inputs.x[4][70] = std::numeric_limits<float>::quiet_NaN();
  const Tensor actual = layer.Run(inputs, kClampedGating);
  for (const int first : {0, 5}) {
    EXPECT_TRUE(SameBits(actual.RowRange(first, 4), clean.RowRange(first, 4)));
  }
  EXPECT_TRUE(std::ranges::all_of(actual.RowRange(4, 1).values,
                                  [](float x) { return std::isnan(x); }));
}

TEST_P(MixTest, AGraphFollowsTheRoutesAndThePadding) {
  constexpr int kRows = 40;
  Layer layer(GetParam(), kSmall);
  Rig& rig = layer.rig();
  Inputs inputs = layer.Draw(kRows);
  const MixArgs args = layer.Put(inputs);
  float* logits = rig.Poisoned<float>(kRows * kSmall.experts);
  auto* seats = rig.Poisoned<int32_t>(kRows);
  const auto graph = rig.device().Capture([&] {
    layer.ops().Route(
        {logits, DType::kFloat32, kRows, kSmall.experts, kSmall.experts}, seats,
        kSmall.top_k, {}, args.routes);
    layer.ops().MixExperts(layer.weights(), args);
  });
  ASSERT_NE(graph, nullptr) << rig.device().error();

  for (const int rows : {3, 0, kRows, 17}) {
    const Tensor values = Floats(kRows * kSmall.experts);
    std::vector<int32_t> row_seats(rows, 0);
    row_seats.resize(kRows, -1);
    rig.device().Upload(values[0], logits, values.cols * sizeof(float));
    rig.device().Upload(row_seats.data(), seats, kRows * sizeof(int32_t));
    graph->Launch();
    const Tensor actual = rig.Get(args.out);
    if (rows == 0) continue;
    inputs.experts = rig.Get(args.routes.experts, inputs.experts.size());
    inputs.weights.values = rig.Get(args.routes.weights, inputs.experts.size());
    EXPECT_TRUE(
        SameBits(actual.RowRange(0, rows), layer.Run(inputs.RowRange(0, rows))))
        << rows << " rows";
  }
}

TEST_P(MixTest, RefusesByName) {
  const Tensor zeros(16, 8);
  const HostMatrix square = OnHost(zeros, 0, 8);
  // The device's error after `misuse` of two experts, the first one loaded.
  const auto error_after = [&](const auto& misuse) {
    Rig rig(GetParam());
    ExpertOps& ops = rig.device().experts();
    const auto weights = ops.NewWeights({dtype(), 2, 1, 8, 8});
    EXPECT_TRUE(weights->Load(0, {square, square, square}));
    misuse(ops, *weights);
    return rig.device().error();
  };
  EXPECT_EQ(error_after([&](ExpertOps&, ExpertWeights& weights) {
              EXPECT_FALSE(weights.Load(2, {square, square, square}));
            }),
            "there is no expert 2 among 2");
  EXPECT_EQ(error_after([&](ExpertOps&, ExpertWeights& weights) {
              weights.Load(1, {square, OnHost(zeros, 0, 16), square});
            }),
            "an expert's up projection has shape [16, 8], not [8, 8]");
  EXPECT_EQ(error_after([](ExpertOps& ops, ExpertWeights& weights) {
              ops.MixExperts(weights, {});
            }),
            "expert 1 was never loaded");
  if (GetParam().kind == DeviceKind::kCpu) return;
  EXPECT_EQ(error_after([&](ExpertOps& ops, ExpertWeights&) {
              EXPECT_EQ(ops.NewWeights({dtype(), 2, 1, 8, 12}), nullptr);
            }),
            "the CUDA back end needs experts whose sizes are multiples of 8, "
            "not 12");
  EXPECT_NE(error_after([&](ExpertOps& ops, ExpertWeights&) {
              ops.NewWeights({dtype(), 1024, 1, 16384, 16384});
            }).find("out of GPU memory"),
            std::string::npos);
}

}  // namespace
}  // namespace baton::kernels::test
