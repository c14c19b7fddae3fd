#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "kernels/expert_ops.h"
#include "kernels/tests/conformance.h"

namespace baton::kernels::test {
namespace {

using RouteTest = ConformanceTest;
BATON_ON_EVERY_BACKEND(RouteTest);

using Ints = std::vector<int32_t>;
constexpr auto kSoftmax = Routing::Score::kSoftmax;
constexpr auto kSigmoid = Routing::Score::kSigmoid;

struct Router {
  const char* name;
  int experts;
  int top_k;
  Routing routing;
  bool biased = false;
};

constexpr Router kRouters[] = {
    {"Qwen3-30B-A3B", 128, 8, {kSoftmax, nullptr, 1, 1, true}},
    {"DeepSeek-V3", 256, 8, {kSigmoid, nullptr, 8, 4, true, 2.5f}, true},
    {"MiniMax-M3", 128, 4, {kSigmoid, nullptr, 1, 1, true, 2}, true},
    {"softmax as it is", 7, 3, {kSoftmax}},
    {"all experts", 5, 5, {kSigmoid}},
    {"one expert", 1, 1, {kSoftmax}},
    {"whole groups", 15, 6, {kSigmoid, nullptr, 5, 2, false, 1.5f}, true},
    {"many groups", 1024, 32, {kSigmoid, nullptr, 512, 40, true}, true}};

struct Routed {
  Ints experts;
  Tensor weights;
};

Routed Route(Rig& rig, const Tensor& logits, int top_k, Routing routing,
             const Tensor& bias = {}, const Ints& seats = {}) {
  const Rig::Scope scope(rig);
  const int pairs = logits.rows * top_k;
  const Routes routes = {rig.Poisoned<int32_t>(pairs),
                         rig.Poisoned<float>(pairs)};
  routing.bias = PutVector(rig, bias);
  rig.device().experts().Route(rig.Put(logits, DType::kFloat32),
                               seats.empty() ? nullptr : rig.Put(seats), top_k,
                               routing, routes);
  Routed routed = {rig.Get(routes.experts, pairs), Tensor(logits.rows, top_k)};
  routed.weights.values = rig.Get(routes.weights, pairs);
  return routed;
}

Tensor Row(const std::vector<float>& values) {
  Tensor row(1, values.size());
  row.values = values;
  return row;
}

// Indices, the greatest value's first.
Ints Descending(const std::vector<double>& values) {
  Ints order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](int32_t i) { return std::pair(-values[i], i); });
  return order;
}

// The definition, in double precision.
Routed Reference(const Router& router, const Tensor& row, const Tensor& bias) {
  const Routing& routing = router.routing;
  std::vector<double> scores = reference::Softmax(row, 1);
  std::vector<double> ranks(router.experts);
  for (int i = 0; i < router.experts; ++i) {
    if (routing.score == kSigmoid) {
      scores[i] = 1 / (1 + std::exp(-double{row[0][i]}));
    }
    ranks[i] = scores[i] + (router.biased ? bias[0][i] : 0);
  }
  if (routing.groups > 1) {
    const int size = router.experts / routing.groups;
    std::vector<double> worth;
    for (auto first = ranks.begin(); first != ranks.end(); first += size) {
      const Ints order = Descending({first, first + size});
      worth.push_back(first[order[0]] + first[order[1]]);
    }
    const Ints order = Descending(worth);
    for (int i = routing.top_groups; i < routing.groups; ++i) {
      std::fill_n(&ranks[order[i] * size], size, -INFINITY);
    }
  }
  Routed routed = {Descending(ranks), Tensor(1, router.top_k)};
  routed.experts.resize(router.top_k);
  std::ranges::sort(routed.experts);
  double sum = 0;
  for (const int32_t expert : routed.experts) sum += scores[expert];
  for (int i = 0; i < router.top_k; ++i) {
    routed.weights[0][i] = scores[routed.experts[i]] /
                           (routing.normalize ? sum : 1) * routing.scale;
  }
  return routed;
}

TEST_P(RouteTest, MatchesReferenceInAnyBatch) {
  Rig rig(GetParam());
  rig.Prepare();
  for (const Router& router : kRouters) {
    SCOPED_TRACE(router.name);
    const Tensor logits =
        random_.Normal(40, router.experts, DType::kFloat32, 2);
    const Tensor bias = router.biased ? Floats(router.experts, 0.3f) : Tensor();
    const Routed whole = Route(rig, logits, router.top_k, router.routing, bias);
    for (int row = 0; row < logits.rows; ++row) {
      const Tensor one = logits.RowRange(row, 1);
      const Routed expected = Reference(router, one, bias);
      const auto first = whole.experts.begin() + row * router.top_k;
      ASSERT_EQ(Ints(first, first + router.top_k), expected.experts) << row;
      const Tensor weights = whole.weights.RowRange(row, 1);
      ASSERT_TRUE(Near(weights, expected.weights, {4e-6})) << row;
      if (row % 13 != 0) continue;
      const Routed alone = Route(rig, one, router.top_k, router.routing, bias);
      EXPECT_EQ(alone.experts, expected.experts);
      EXPECT_TRUE(SameBits(alone.weights, weights));
    }
  }
}

TEST_P(RouteTest, TiesGoToTheLowerIndex) {
  Rig rig(GetParam());
  rig.Prepare();
  Tensor logits(1, 96, 0.5f);
  EXPECT_EQ(Route(rig, logits, 3, {kSoftmax}).experts, (Ints{0, 1, 2}));
  // These saturate, so their scores tie though their logits do not.
  for (const int expert : {90, 69, 37, 38, 5}) logits[0][expert] = 30 + expert;
  EXPECT_EQ(Route(rig, logits, 3, {kSigmoid}).experts, (Ints{5, 37, 38}));
  // The last three of four groups tie.
  EXPECT_EQ(
      Route(rig, Row({0, 1, 2, 1, 1, 2, 2, 1}), 3, {kSigmoid, nullptr, 4, 2})
          .experts,
      (Ints{2, 3, 5}));
}

TEST_P(RouteTest, AGroupIsWorthItsTwoBest) {
  Rig rig(GetParam());
  rig.Prepare();
  // The first has the best expert, and the last has the best sum of all three.
  const Tensor logits = Row({9, -9, -9, 2, -9, 2, 1, 1, 1});
  const Routing routing = {kSigmoid, nullptr, 3, 1};
  EXPECT_EQ(Route(rig, logits, 2, routing).experts, (Ints{3, 5}));
  // A dropped expert loses even to a rank below zero.
  EXPECT_EQ(Route(rig, logits, 3, routing, Tensor(1, 9, -5)).experts,
            (Ints{3, 4, 5}));
}

TEST_P(RouteTest, BiasChoosesButDoesNotWeigh) {
  Rig rig(GetParam());
  rig.Prepare();
  const Routed routed = Route(rig, Row({3, 0, 1}), 1,
                              {.score = kSigmoid, .scale = 3}, Row({0, 1, 0}));
  EXPECT_EQ(routed.experts, Ints{1});
  EXPECT_EQ(routed.weights[0][0], 1.5f);
}

TEST_P(RouteTest, ExpertScalesWeighButDoNotChoose) {
  Rig rig(GetParam());
  rig.Prepare();
  const Routed routed =
      Route(rig, Row({2, 0, 2}), 2,
            {.normalize = true,
             .expert_scales = rig.Put(std::vector<float>{3, 100, 0.5f})});
  EXPECT_EQ(routed.experts, (Ints{0, 2}));
  EXPECT_TRUE(SameBits(routed.weights, Row({1.5f, 0.25f})));
}

TEST_P(RouteTest, ScoresOfZeroGiveWeightsOfZero) {
  Rig rig(GetParam());
  rig.Prepare();
  const Routed routed =
      Route(rig, Tensor(1, 4, -200), 2, {.score = kSigmoid, .normalize = true});
  EXPECT_TRUE(SameBits(routed.weights, Tensor(1, 2)));
}

TEST_P(RouteTest, NanShowsUnlessItsRowIsPadding) {
  Rig rig(GetParam());
  rig.Prepare();
  Tensor logits = random_.Normal(2, 64, DType::kFloat32);
  logits[0][50] = logits[1][50] = std::numeric_limits<float>::quiet_NaN();
  for (const Routing& routing :
       {Routing{kSoftmax}, Routing{kSigmoid, nullptr, 4, 2}}) {
    const Routed routed = Route(rig, logits, 2, routing, {}, {-1, 3});
    EXPECT_EQ(routed.experts[0], -1);
    EXPECT_EQ(routed.experts[1], -1);
    EXPECT_LE(0, routed.experts[2]);
    EXPECT_LT(routed.experts[2], routed.experts[3]);
    EXPECT_LT(routed.experts[3], 64);
    EXPECT_TRUE(std::isnan(routed.weights[1][0] + routed.weights[1][1]));
  }
}

TEST_P(RouteTest, RefusesByName) {
  Rig rig(GetParam());
  const auto refusal = [&](int experts, int top_k, int groups, int top_groups) {
    return rig.device().experts().Unsupported(
        {dtype(), experts, top_k, 64, 32},
        {.groups = groups, .top_groups = top_groups});
  };
  EXPECT_EQ(refusal(8, 2, 4, 1), "");
  EXPECT_EQ(refusal(8, 9, 1, 1), "a token cannot choose 9 of 8 experts");
  EXPECT_EQ(refusal(8, 2, 3, 1), "8 experts cannot form 3 equal groups");
  EXPECT_EQ(refusal(8, 2, 0, 0), "8 experts cannot form 0 equal groups");
  EXPECT_EQ(refusal(8, 2, 2, 3),
            "a token cannot choose 3 of 2 groups of experts");
  EXPECT_EQ(refusal(8, 5, 4, 2),
            "a token cannot choose 5 experts from 2 groups of 2");
  EXPECT_NE(refusal(8, 2, 8, 4).find("two best"), std::string::npos);
  EXPECT_EQ(refusal(2048, 2, 1, 1),
            rig.on_cpu()
                ? ""
                : "the CUDA back end needs at most 1024 experts, not 2048");

  rig.Prepare();
  EXPECT_THROW(Route(rig, Tensor(1, 8), 9, {}), std::runtime_error);
  EXPECT_EQ(rig.device().error(), "a token cannot choose 9 of 8 experts");
}

}  // namespace
}  // namespace baton::kernels::test
