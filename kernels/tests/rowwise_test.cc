// The table's ops, lookups, the norm, and the ops of rowwise_ops.h.
#include <cmath>
#include <numbers>
#include <vector>

#include "kernels/rowwise_ops.h"
#include "kernels/tests/conformance.h"

namespace baton::kernels::test {
namespace {

using RowwiseTest = ConformanceTest;
BATON_ON_EVERY_BACKEND(RowwiseTest);

constexpr float kEps = 1e-5f;

TEST_P(RowwiseTest, ScatterStoresOnlyItsPatches) {
  Rig rig(GetParam());
  rig.Prepare();
  for (const int count : {0, 1, 33, 3001}) {
    std::vector<int32_t> expected = random_.Ints(5000, 1 << 30);
    int32_t* target = rig.Put(expected);
    std::vector<Patch> patches;
    for (const int32_t index : random_.Permutation(expected.size())) {
      patches.push_back({index, -index});
    }
    rig.device().Scatter(rig.Put(patches), count, target);
    for (int i = 0; i < count; ++i) {
      expected[patches[i].index] = patches[i].value;
    }
    EXPECT_EQ(rig.Get(target, expected.size()), expected) << count;
  }
}

TEST_P(RowwiseTest, BeginStepPlacesRowsAndAdvancesLengths) {
  Rig rig(GetParam());
  rig.Prepare();
  std::vector<Sequence> specs = {{0, 1}, {40, 600}, {7, 0}, {15, 2}};
  while (specs.size() < 120) {
    specs.push_back({random_.Below(100), 1 + random_.Below(3)});
  }
  for (const Padding& padding : {Padding{}, Padding{8, 37, true}}) {
    Sequences sequences(rig, specs);
    const Batch batch = sequences.MakeBatch(padding);
    rig.device().BeginStep(batch);

    std::vector<int32_t> seats;
    std::vector<int32_t> positions;
    std::vector<int32_t> lengths(sequences.num_seats(), kGarbage);
    for (size_t seq = 0; seq < specs.size(); ++seq) {
      for (int i = 0; i < specs[seq].rows; ++i) {
        seats.push_back(sequences.seat(seq));
        positions.push_back(specs[seq].length + i);
      }
      lengths[sequences.seat(seq)] = specs[seq].length + specs[seq].rows;
    }
    seats.resize(batch.num_rows, -1);
    EXPECT_EQ(rig.Get(batch.row_seats, seats.size()), seats);
    EXPECT_EQ(rig.Get(batch.row_positions, positions.size()), positions);
    EXPECT_EQ(rig.Get(batch.table.lengths, lengths.size()), lengths);
  }
}

TEST_P(RowwiseTest, EmbedLooksUpTheTablesTokens) {
  for (const int cols : {5, 72, 4104}) {
    Rig rig(GetParam());
    if (!rig.SupportsSize(cols)) continue;
    const Tensor table = random_.Normal(104, cols, DType::kBFloat16);
    const Matrix& embeddings =
        rig.Load(table, {DType::kBFloat16, DType::kBFloat16});
    rig.Prepare();
    const std::vector<Sequence> specs = {
        {.length = 0, .rows = 2, .tokens = {103, 0}},
        {.length = 30, .rows = 1, .tokens = random_.Ints(31, table.rows)},
        {.length = 9, .rows = 70, .tokens = random_.Ints(79, table.rows)}};
    Tensor expected;
    for (const Sequence& spec : specs) {
      for (int i = 0; i < spec.rows; ++i) {
        expected.Append(table.RowRange(spec.tokens[spec.length + i], 1));
      }
    }
    const Batch batch = Sequences(rig, specs).MakeBatch({.seqs = 1, .rows = 4});
    const Rows out = rig.PoisonedRows(batch.num_rows, cols);
    rig.device().BeginStep(batch);
    rig.device().Embed(batch, embeddings, out);
    EXPECT_TRUE(SameBits(rig.Get(out).RowRange(0, expected.rows), expected));
  }
}

TEST_P(RowwiseTest, GatherRowsCopiesTheChosenRows) {
  Rig rig(GetParam());
  rig.Prepare();
  const std::vector<int32_t> indices = {49, 0, -1, 7, 7, -1, 23};
  for (const int cols : {3, 72, 4104}) {
    if (!rig.SupportsSize(cols)) continue;
    const Tensor from = Normal(50, cols);
    const Rows out = rig.PoisonedRows(indices.size(), cols);
    rig.device().GatherRows(rig.Put(from), rig.Put(indices), out);
    const Tensor actual = rig.Get(out);
    for (size_t i = 0; i < indices.size(); ++i) {
      if (indices[i] < 0) continue;
      EXPECT_TRUE(
          SameBits(actual.RowRange(i, 1), from.RowRange(indices[i], 1)));
    }
  }
}

TEST_P(RowwiseTest, AddRmsNormMatchesReference) {
  Rig rig(GetParam());
  rig.Prepare();
  for (const int cols : {1, 8, 37, 72, 576, 4104, 16384, 21504}) {
    if (!rig.SupportsSize(cols)) continue;
    for (const std::string mode : {"add", "no delta", "out is delta"}) {
      SCOPED_TRACE(mode + ", width " + std::to_string(cols));
      const Rig::Scope scope(rig);
      // Some rows are small enough for eps to matter, and one is all zeros.
      Tensor start(1, cols);
      Tensor addend(1, cols);
      for (const float deviation : {1.0f, 300.0f, 0.002f}) {
        start.Append(Normal(3, cols, deviation));
        addend.Append(Normal(3, cols, deviation));
      }
      const Tensor weight = Floats(cols);
      const bool add = mode != "no delta";
      const Rows residual = rig.Put(start);
      const Rows delta = add ? rig.Put(addend) : Rows{};
      const Rows out =
          mode == "out is delta" ? delta : rig.PoisonedRows(start.rows, cols);
      rig.device().AddRmsNorm(delta, residual, PutVector(rig, weight), kEps,
                              out);

      const Tensor sum =
          add ? reference::Add(start, addend).RoundedTo(dtype()) : start;
      EXPECT_TRUE(SameBits(rig.Get(residual), sum));
      EXPECT_TRUE(Near(rig.Get(out), reference::RmsNorm(sum, weight, kEps),
                       RoundedOnce()));
    }
  }
}

TEST_P(RowwiseTest, AddRmsNormRewritesSomeColumnsInPlace) {
  Rig rig(GetParam());
  rig.Prepare();
  const Tensor start = Normal(5, 136);
  const Tensor weight = Floats(72);
  const Rows whole = rig.Put(start);
  const Rows middle = whole.Columns(24, 72);
  rig.device().AddRmsNorm({}, middle, PutVector(rig, weight), kEps, middle);

  const Tensor actual = rig.Get(whole);
  EXPECT_TRUE(Near(actual.ColumnRange(24, 72),
                   reference::RmsNorm(start.ColumnRange(24, 72), weight, kEps),
                   RoundedOnce()));
  EXPECT_TRUE(SameBits(actual.ColumnRange(0, 24), start.ColumnRange(0, 24)));
  EXPECT_TRUE(SameBits(actual.ColumnRange(96, 40), start.ColumnRange(96, 40)));
}

TEST_P(RowwiseTest, AddRmsNormIsRowInvariant) {
  Rig rig(GetParam());
  rig.Prepare();
  for (const int cols : {37, 576, 2056}) {
    if (!rig.SupportsSize(cols)) continue;
    const Tensor start = Normal(310, cols);
    const Tensor addend = Normal(310, cols);
    const float* weight = PutVector(rig, Floats(cols));
    const auto norm = [&](int first, int rows) {
      const Rig::Scope scope(rig);
      const Rows out = rig.PoisonedRows(rows, cols);
      rig.device().AddRmsNorm(rig.Put(addend.RowRange(first, rows)),
                              rig.Put(start.RowRange(first, rows)), weight,
                              kEps, out);
      return rig.Get(out);
    };
    const Tensor whole = norm(0, start.rows);
    for (const int rows : kRowCounts) {
      EXPECT_TRUE(SameBits(norm(5, rows), whole.RowRange(5, rows)));
    }
  }
}

template <typename Function>
Tensor Mapped(Tensor tensor, const Function& function) {
  for (float& value : tensor.values) value = function(double{value});
  return tensor;
}

TEST_P(RowwiseTest, ScaleAddNormedAndGeluGateMatchReference) {
  Rig rig(GetParam());
  rig.Prepare();
  RowwiseOps& ops = rig.device().rowwise();
  for (const int cols : {1, 8, 37, 264, 8200}) {
    if (!rig.SupportsSize(cols)) continue;
    SCOPED_TRACE(cols);
    const Tensor a = Normal(35, cols, 2);
    const Tensor b = Normal(35, cols);
    const Tensor weight = Floats(cols);
    const auto times = [](double value) { return value * 0.75; };

    const Rows scaled = rig.Put(a);
    ops.Scale(scaled, 0.75f);
    EXPECT_TRUE(SameBits(rig.Get(scaled), Mapped(a, times).RoundedTo(dtype())));

    const auto add_normed = [&](int first, int rows) {
      const Rows sum = rig.Put(b.RowRange(first, rows));
      ops.AddNormed(rig.Put(a.RowRange(first, rows)), PutVector(rig, weight),
                    kEps, 0.75f, sum);
      return rig.Get(sum);
    };
    const Tensor sum = add_normed(0, a.rows);
    EXPECT_TRUE(Near(
        sum,
        Mapped(reference::Add(b, reference::RmsNorm(a, weight, kEps)), times),
        RoundedOnce()));
    EXPECT_TRUE(SameBits(add_normed(33, 1), sum.RowRange(33, 1)));

    Tensor gated = Mapped(a, [](double x) {
      return x / 2 *
             (1 + std::tanh(std::sqrt(2 / std::numbers::pi) *
                            (x + 0.044715 * x * x * x)));
    });
    for (size_t i = 0; i < b.values.size(); ++i) gated.values[i] *= b.values[i];
    const Rows gate = rig.Put(a);
    ops.GeluGate(gate, rig.Put(b));
    EXPECT_TRUE(Near(rig.Get(gate), gated, RoundedOnce()));
  }
}

TEST_P(RowwiseTest, SoftCapMatchesReferenceAndKeepsNan) {
  Rig rig(GetParam());
  rig.Prepare();
  for (const int cols : {1, 267, 4098}) {
    Tensor logits = random_.Normal(4, cols, DType::kFloat32, 40);
    logits[3][0] = std::nanf("");
    const Rows rows = rig.Put(logits, DType::kFloat32);
    rig.device().rowwise().SoftCap(rows, 30);
    const Tensor actual = rig.Get(rows);
    EXPECT_TRUE(Near(actual.RowRange(0, 3),
                     Mapped(logits.RowRange(0, 3),
                            [](double x) { return 30 * std::tanh(x / 30); }),
                     {1e-6, 1e-6}));
    EXPECT_TRUE(std::isnan(actual[3][0]));
  }
}

TEST_P(RowwiseTest, ABatchThatLooksBackLiesAtTheLastCachedPosition) {
  Rig rig(GetParam());
  rig.Prepare();
  Sequences sequences(rig, {{1, 1}, {40, 1}});
  Batch batch = sequences.MakeBatch({1, 1}, /*look_ahead=*/0);
  batch.look_ahead = 2;
  batch.looks_back = true;
  rig.device().BeginStep(batch);
  EXPECT_EQ(rig.Get(batch.row_positions, 2), (std::vector{0, 39}));
  EXPECT_EQ(rig.Get(batch.table.lengths + sequences.seat(1), 1)[0], 40);
}

}  // namespace
}  // namespace baton::kernels::test
