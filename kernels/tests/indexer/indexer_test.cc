#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "kernels/fp8.h"
#include "kernels/tests/conformance.h"
#include "kernels/tests/indexer/layer.h"

namespace baton::kernels::test {
namespace {

using Selection = std::vector<int32_t>;

class IndexerTest : public ConformanceTest {
 protected:
  // The published shapes and awkward ones, each with and without FP8.
  std::vector<IndexerShape> Shapes() const {
    std::vector<IndexerShape> shapes = {{64, 128, 64, false, 40},
                                        {32, 128, 64, true, 40},
                                        {3, 32, 8, false, 24},
                                        {41, 48, 10, true, 7}};
    if (GetParam().kind == DeviceKind::kCpu)
      shapes.push_back({9, 7, 6, false, 1});
    std::vector<IndexerShape> both;
    for (IndexerShape shape : shapes) {
      shape.dtype = dtype();
      both.push_back(shape);
      shape.quantization = Quantization::kFp8;
      both.push_back(shape);
    }
    return both;
  }

  IndexerShape Tiny() const { return {3, 32, 8, false, 24, dtype()}; }

  // For vectors of about unit size.
  Tolerance Stored(const IndexerShape& shape) const {
    // FP8 has three bits of fraction, and least steps of 2^-9 in 448.
    return shape.quantization == Quantization::kFp8
               ? Tolerance{0x1p-4 + 4e-6, 4e-5}
               : RoundedOnce();
  }
};

std::vector<Selection> ReadSelections(Rig& rig, const int32_t* selection,
                                      int rows, int top_k) {
  const Selection all = rig.Get(selection, size_t{1} * (rows + 1) * top_k);
  std::vector<Selection> selections;
  for (auto row = all.begin(); row != all.end(); row += top_k) {
    selections.emplace_back(row, row + top_k);
  }
  EXPECT_EQ(selections.back(), Selection(top_k, kGarbage));
  selections.pop_back();
  return selections;
}

// Poison would pass for -1. One row more shows a write past the end.
int32_t* MakeSelections(Rig& rig, int rows, int top_k) {
  return rig.Put(Selection(size_t{1} * (rows + 1) * top_k, kGarbage));
}

std::vector<Selection> Select(Rig& rig, IndexerLayer& layer,
                              const IndexerStep& step, int slice_rows) {
  const int top_k = layer.shape().top_k;
  int32_t* selection = MakeSelections(rig, step.batch.num_rows, top_k);
  rig.device().indexer().Select(step.batch, layer.shape(), step.queries,
                                layer.cache(),
                                layer.Workspace(step, slice_rows), selection);
  return ReadSelections(rig, selection, step.batch.num_rows, top_k);
}

// Runs the first two stages on the whole step.
IndexSlice Score(Rig& rig, IndexerLayer& layer, const IndexerStep& step) {
  const IndexSlice slice = FirstIndexSlice(
      step.batch, layer.shape(), layer.Workspace(step, step.batch.num_rows));
  EXPECT_EQ(slice.rows, step.batch.num_rows);
  IndexerOps& ops = rig.device().indexer();
  ops.PrepareQueries(step.batch, layer.shape(), step.queries, slice);
  ops.Logits(step.batch, layer.shape(), layer.cache(), slice);
  return slice;
}

TEST_P(IndexerTest, StoresKeysAsTheReferenceDoes) {
  Rig rig(GetParam());
  for (const IndexerShape& shape : Shapes()) {
    for (const int page_size : {16, 48}) {
      SCOPED_TRACE(NameOf(shape));
      const Rig::Scope scope(rig);
      IndexerLayer layer(rig, shape, {1, 70, 33}, page_size);
      layer.Store(layer.Begin({{1, 0, 19}, {0, 0, 1}}, {.seqs = 2, .rows = 3}));
      layer.Store(layer.Begin({{2, 0, 33}, {1, 19, 51}}));
      for (int seq = 0; seq < 3; ++seq) {
        EXPECT_TRUE(
            Near(layer.StoredKeys(seq), layer.ExactKeys(seq), Stored(shape)));
      }
      EXPECT_TRUE(layer.OnlySlotsWereWritten());
    }
  }
}

TEST_P(IndexerTest, StoresNothingBelowTheFloor) {
  Rig rig(GetParam());
  IndexerShape shape = Tiny();
  shape.quantization = Quantization::kFp8;
  IndexerLayer layer(rig, shape, {20});
  IndexerStep step = layer.Begin({{0, 0, 20}});
  step.batch.table.floors = rig.Put(std::vector(layer.num_seats(), 17));
  layer.Store(step);
  const Tensor keys = layer.StoredKeys(0);
  for (int position = 0; position < 20; ++position) {
    EXPECT_EQ(std::isnan(keys[position][0]), position < 17) << position;
  }
}

TEST_P(IndexerTest, PreparesQueriesAsTheReferenceDoes) {
  Rig rig(GetParam());
  for (const IndexerShape& shape : Shapes()) {
    SCOPED_TRACE(NameOf(shape));
    const Rig::Scope scope(rig);
    IndexerLayer layer(rig, shape, {50, 90});
    layer.Fill();
    const IndexerStep step = layer.Begin({{1, 88, 2}, {0, 49}}, {.rows = 1});
    const IndexSlice slice = Score(rig, layer, step);
    for (int row = 0; row < 3; ++row) {
      const auto [seq, position, _] = step.rows[row];
      auto [queries, weights] = layer.Prepared(slice, row);
      // Whatever a weight has gained is its query's scale.
      const Tensor given = layer.Weights(seq, position);
      for (int head = 0; head < shape.heads; ++head) {
        const std::span query(queries[head], shape.dim);
        if (shape.quantization == Quantization::kFp8) {
          const auto [least, most] = std::ranges::minmax(query);
          EXPECT_EQ(std::max(-least, most), kFp8Max);
        }
        for (float& value : query) {
          value *= weights[0][head] / given[0][head] *
                   std::sqrt(shape.heads * shape.dim);
        }
      }
      EXPECT_TRUE(
          Near(queries,
               reference::IndexVectors(shape, layer.Queries(seq, position),
                                       layer.rotations(), position, 0),
               Stored(shape)));
    }
  }
}

TEST_P(IndexerTest, LogitsAndSelectionsMatchTheReference) {
  Rig rig(GetParam());
  int page_size = 16;
  for (const IndexerShape& shape : Shapes()) {
    SCOPED_TRACE(NameOf(shape));
    const Rig::Scope scope(rig);
    page_size = page_size % 48 + 16;
    IndexerLayer layer(rig, shape, {1301, 5, 60, 257, 130}, page_size);
    layer.Fill();
    IndexerStep step = layer.Begin(
        {{0, 1300}, {1, 0, 5}, {2, 17, 37}, {3, 254, 3}, {4, 121, 9}},
        {.seqs = 1, .rows = 2});
    step.batch.first_key = shape.interleaved ? 1 : 0;
    const IndexSlice slice = Score(rig, layer, step);
    const std::vector<Selection> selections = Select(rig, layer, step, 64);

    Tensor keys;
    for (int row = 0; row < std::ssize(step.rows); ++row) {
      SCOPED_TRACE(row);
      const auto [seq, position, _] = step.rows[row];
      if (row == 0 || seq != step.rows[row - 1].seq) {
        keys = layer.StoredKeys(seq);
      }
      if (position + 1 - step.batch.first_key > shape.top_k) {
        ASSERT_TRUE(Agree(layer.LogitsDifference(
            slice, row, keys.RowRange(0, position + 1))));
      }
      ASSERT_EQ(selections[row],
                reference::TopK(layer.Logits(slice, row, position + 1).values,
                                step.batch.first_key, shape.top_k));
    }
    EXPECT_EQ(selections.back(), Selection(shape.top_k, -1));
  }
}

// Long enough that a GPU's blocks each take many tiles, and several sequences.
TEST_P(IndexerTest, ScoresLongSequences) {
  Rig rig(GetParam());
  for (const Quantization format : {Quantization::kNone, Quantization::kFp8}) {
    const Rig::Scope scope(rig);
    const IndexerShape shape = {2, 16, 8, false, 2048, dtype(), format};
    const int length = rig.on_cpu() ? 9000 : 140000;
    const int rows = rig.on_cpu() ? 20 : 300;
    IndexerLayer layer(rig, shape, {length, 2500, length - 99});
    layer.Fill();
    const IndexerStep step = layer.Begin(
        {{0, length - 1}, {1, 2498, 2}, {2, length - 99 - rows, rows}});
    const IndexSlice slice = Score(rig, layer, step);
    const std::vector<Selection> selections = Select(rig, layer, step, 100);
    for (const int row : {0, 1, 2, 3, rows / 2, rows + 2}) {
      const auto [seq, position, _] = step.rows[row];
      ASSERT_TRUE(Agree(layer.LogitsDifference(
          slice, row, layer.StoredKeys(seq).RowRange(0, position + 1))));
      ASSERT_EQ(selections[row],
                reference::TopK(layer.Logits(slice, row, position + 1).values,
                                0, shape.top_k));
    }
  }
}

TEST_P(IndexerTest, TopKIsExactWhateverTheLogits) {
  const auto noise = [&] { return random_.Below(1 << 24) * 0x1p-23f - 1; };
  const std::vector<float> specials = {NAN,      -NAN,  -INFINITY, 0.0f,
                                       INFINITY, -0.0f, 1e-45f,    -1e-45f};
  const std::vector<std::function<float(int)>> patterns = {
      [&](int) { return noise(); },
      [&](int) { return std::ldexp(noise(), random_.Below(200) - 100); },
      [&](int) { return 1 + random_.Below(3000) * 0x1p-23f; },
      [&](int) { return std::round(3 * noise()); },
      [&](int) { return random_.Below(100) == 0 ? noise() : 0 * noise(); },
      [&](int) { return specials[random_.Below(8)]; },
      [&](int) { return random_.Below(200) == 0 ? noise() : NAN; },
      [](int i) { return i; },
      [](int i) { return -i; },
      // The best logits recur at one stride, which defeats a strided sample.
      [&](int i) { return noise() + (i % 1024 < 300 ? 5 : 0); },
  };
  const int rows = static_cast<int>(patterns.size());
  Rig rig(GetParam());
  int first_key = 0;
  for (const auto& [top_k, length] :
       std::vector<std::pair<int, int>>{{1, 2},
                                        {24, 1000},
                                        {2048, 2048},
                                        {2048, 2049},
                                        {2048, 2050},
                                        {2048, 8192},
                                        {2048, 8194},
                                        {1, 9000},
                                        {3000, 9000},
                                        {2048, 70001}}) {
    SCOPED_TRACE(length);
    const Rig::Scope scope(rig);
    first_key = 1 - first_key;
    // What lies beyond a row would win if it were read.
    Tensor logits(rows, length / 4 * 4 + 8, INFINITY);
    for (int row = 0; row < rows; ++row) {
      for (int i = first_key; i < length; ++i)
        logits[row][i] = patterns[row](i);
    }
    const Batch batch = {
        .num_rows = rows,
        .max_seq_length = length,
        .first_key = first_key,
        .row_seats = rig.Put(random_.Permutation(rows)),
        .row_positions = rig.Put(std::vector(rows, length - 1))};
    int32_t* selection = MakeSelections(rig, rows, top_k);
    rig.device().indexer().TopK(batch, top_k,
                                {.rows = rows,
                                 .logits = rig.Put(logits.values),
                                 .logits_stride = logits.cols},
                                selection);
    const auto selections = ReadSelections(rig, selection, rows, top_k);
    for (int row = 0; row < rows; ++row) {
      EXPECT_EQ(selections[row], reference::TopK(std::span(logits[row], length),
                                                 first_key, top_k))
          << "pattern " << row;
    }
  }
}

TEST_P(IndexerTest, ARowsBitsDoNotDependOnTheBatch) {
  Rig rig(GetParam());
  Rig other_rig(GetParam(), /*threads=*/1);
  for (const IndexerShape& shape : Shapes()) {
    SCOPED_TRACE(NameOf(shape));
    const Rig::Scope scope(rig);
    const Rig::Scope other_scope(other_rig);
    IndexerLayer whole(rig, shape, {300, 90});
    whole.Fill();
    const IndexerStep all = whole.Begin({{0, 260, 40}});
    const IndexSlice all_logits = Score(rig, whole, all);
    const std::vector<Selection> expected = Select(rig, whole, all, 40);
    for (const int slice_rows : {1, 3, 17}) {
      EXPECT_EQ(Select(rig, whole, all, slice_rows), expected);
    }

    // Here the keys arrive with their rows, and poison follows them.
    IndexerLayer pieces(other_rig, shape, {300, 90}, 64);
    pieces.Store(pieces.Begin({{1, 0, 90}, {0, 0, 260}}));
    int done = 0;
    for (const int rows : {1, 2, 3, 4, 5, 8, 17}) {
      const int ahead = rows % 3 + 1;
      const IndexerStep step =
          pieces.Begin({{1, 80, ahead}, {0, 260 + done, rows}},
                       {.seqs = 1, .rows = rows % 2, .loose_bounds = true});
      pieces.Store(step);
      const IndexSlice logits = Score(other_rig, pieces, step);
      const std::vector<Selection> got = Select(other_rig, pieces, step, 8);
      for (int row = ahead; row < ahead + rows; ++row, ++done) {
        ASSERT_TRUE(SameBits(pieces.Logits(logits, row, 261 + done),
                             whole.Logits(all_logits, done, 261 + done)));
        ASSERT_EQ(got[row], expected[done]);
      }
    }
  }
}

TEST_P(IndexerTest, TakesMoreRowsThanASliceHolds) {
  Rig rig(GetParam());
  constexpr int kRows = 2 * IndexSlice::kMaxRows + 77;
  IndexerLayer layer(rig, Tiny(), {kRows});
  layer.Fill();
  const IndexerStep step = layer.Begin({{0, 0, kRows}});
  const std::vector<Selection> selections = Select(rig, layer, step, kRows);
  EXPECT_EQ(selections, Select(rig, layer, step, 100));
  EXPECT_EQ(selections.back(),
            Select(rig, layer, layer.Begin({{0, kRows - 1}}), 1)[0]);
}

TEST_P(IndexerTest, AGraphFollowsTheLengthsOnTheDevice) {
  Rig rig(GetParam());
  const IndexerShape shape = Tiny();
  IndexerLayer layer(rig, shape, {600});
  layer.Fill();
  const IndexerStep step =
      layer.Begin({{0, 0, 2}}, {.seqs = 1, .rows = 1, .loose_bounds = true});
  const IndexWorkspace workspace = layer.Workspace(step, 2);
  int32_t* selection = MakeSelections(rig, 3, shape.top_k);
  Device& device = rig.device();
  const auto graph = device.Capture([&] {
    device.BeginStep(step.batch);
    device.indexer().Select(step.batch, shape, step.queries, layer.cache(),
                            workspace, selection);
  });
  ASSERT_NE(graph, nullptr) << device.error();
  for (const int32_t length : {598, 3, 23, 300}) {
    device.Upload(&length, step.batch.table.lengths + layer.seat(0),
                  sizeof(length));
    graph->Launch();
    IndexerStep eager = layer.Begin({{0, length, 2}}, {.rows = 1});
    eager.queries = step.queries;
    EXPECT_EQ(ReadSelections(rig, selection, 3, shape.top_k),
              Select(rig, layer, eager, 3));
  }
  rig.Sync();
}

TEST_P(IndexerTest, RefusesShapesByName) {
  Rig rig(GetParam());
  const IndexerOps& ops = rig.device().indexer();
  for (const IndexerShape& shape : Shapes()) {
    EXPECT_EQ(ops.Unsupported(shape), "");
  }
  std::map<std::string, IndexerShape> refused = {
      {"index_n_heads is 0", {0, 32, 8, false, 8, dtype()}},
      {"index_head_dim is 0", {2, 0, 0, false, 8, dtype()}},
      {"qk_rope_head_dim is 34", {2, 32, 34, false, 8, dtype()}},
      {"qk_rope_head_dim is 7", {2, 32, 7, false, 8, dtype()}},
      {"index_topk is 0", {2, 32, 8, false, 0, dtype()}},
      {"nvfp4", {2, 32, 8, false, 8, dtype(), Quantization::kNvFp4}}};
  if (!rig.on_cpu()) {
    refused["index_n_heads is 65"] = {65, 32, 8, false, 8, dtype()};
    refused["index_head_dim is 256"] = {2, 256, 8, false, 8, dtype()};
    refused["index_head_dim is 20"] = {2, 20, 8, false, 8, dtype()};
    refused["float32"] = {2, 32, 8, false, 8, DType::kFloat32};
  }
  for (const auto& [words, shape] : refused) {
    EXPECT_NE(ops.Unsupported(shape).find(words), std::string::npos) << words;
  }
}

TEST_P(IndexerTest, ATooSmallWorkspaceFailsTheDevice) {
  Rig rig(GetParam());
  IndexerLayer layer(rig, Tiny(), {100});
  const IndexerStep step = layer.Begin({{0, 99}});
  IndexWorkspace workspace = layer.Workspace(step, 1);
  --workspace.bytes;
  rig.device().indexer().Select(step.batch, Tiny(), step.queries, layer.cache(),
                                workspace, MakeSelections(rig, 1, 24));
  EXPECT_THROW(rig.Sync(), std::runtime_error);
  EXPECT_NE(rig.device().error().find("workspace"), std::string::npos);
}

BATON_ON_EVERY_BACKEND(IndexerTest);

TEST(IndexerSizesTest, ThePublishedPageAndABoundedWorkspace) {
  IndexerShape shape = {64, 128, 64, false, 2048, DType::kBFloat16};
  EXPECT_EQ(IndexBytesPerToken(shape), 256);
  shape.quantization = Quantization::kFp8;
  EXPECT_EQ(64 * IndexBytesPerToken(shape), 8448);
  for (const int32_t length : {1 << 17, 163840, 1 << 20}) {
    EXPECT_EQ(IndexWorkspaceBytes(shape, 16384, length), 256 << 20);
  }
  EXPECT_LT(IndexWorkspaceBytes(shape, 16384, 8192), 21 << 20);
}

}  // namespace
}  // namespace baton::kernels::test
