// SelectBlocks.
#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/block_sparse_ops.h"
#include "kernels/tests/block_sparse/reference.h"
#include "kernels/tests/heads_test.h"

namespace baton::kernels::test {
namespace {

// KV heads, head size, index heads, index size, block size, top-k, local.
constexpr BlockSparseShape kShapes[] = {
    {4, 128, 4, 128, 128, 3, 1}, {3, 64, 3, 64, 8, 5, 2},
    {2, 64, 2, 128, 75, 2, 0},   {1, 64, 1, 64, 1, 40, 1},
    {2, 64, 2, 64, 16, 2, 2},    {2, 24, 2, 6, 5, 4, 1}};

class SelectBlocksTest : public HeadsTest {
 protected:
  // Calls body(rig) for each of `shapes` that the device supports.
  template <typename Body>
  void ForShapes(std::span<const BlockSparseShape> shapes, const Body& body) {
    Rig rig(GetParam());
    rig.Prepare();
    for (const BlockSparseShape& shape : shapes) {
      const std::string cause = rig.device().block_sparse().Unsupported(shape);
      if (!rig.on_cpu() && shape.index_dim % 64 != 0) continue;
      ASSERT_EQ(cause, "");
      SCOPED_TRACE(testing::Message() << "blocks of " << shape.block_size);
      shape_ = shape;
      body(rig);
    }
  }

  Text MakeIndex(int length) {
    return {Normal(length, shape_.index_heads * shape_.index_dim),
            Normal(length, shape_.index_dim)};
  }

  // Every sum is exact, in FP8 too, and many scores are equal.
  Text MakeCoarseIndex(int length) {
    const Text text = MakeIndex(length);
    return {text.q.Quantized(2),
            WithUnevenSizes(text.kv.Quantized(2), shape_.index_dim, random_)};
  }

  // [row][head * top_k], with the padding rows.
  Tensor Select(Rig& rig, const std::vector<Chunk>& chunks,
                const StepOptions& options = {}, int32_t length_bound = 0) {
    const Rig::Scope scope(rig);
    Step step = BeginChunks(rig, {shape_.index_heads, 1, shape_.index_dim},
                            chunks, options, /*keys_only=*/true);
    if (length_bound > 0) step.batch.max_seq_length = length_bound;
    Tensor result(step.q.rows, shape_.index_heads * shape_.top_k + 1);
    const BlockSelection selection = {
        rig.Put(std::vector(result.values.size(), -7)), result.cols,
        shape_.block_size, shape_.top_k};
    rig.device().block_sparse().SelectBlocks(step.batch, step.q, step.cache,
                                             shape_.local_blocks, selection);
    std::ranges::copy(rig.Get(selection.blocks, result.values.size()),
                      result.values.begin());
    EXPECT_TRUE(SameBits(result.ColumnRange(result.cols - 1, 1),
                         Tensor(result.rows, 1, -7)));
    return result.ColumnRange(0, result.cols - 1);
  }

  void ExpectReference(Rig& rig, const std::vector<Chunk>& chunks,
                       StepOptions options = {}, int32_t length_bound = 0) {
    Tensor expected;
    for (const Chunk& chunk : chunks) {
      for (int at = chunk.first; at < chunk.first + chunk.rows; ++at) {
        Tensor row(1, shape_.index_heads * shape_.top_k);
        for (int64_t head = 0; head < shape_.index_heads; ++head) {
          const std::vector<double> scores = reference::BlockScores(
              chunk.text->q[at] + head * shape_.index_dim, chunk.text->kv,
              options.first_key, at, shape_.block_size);
          std::ranges::copy(reference::TopBlocks(scores, shape_),
                            row[0] + head * shape_.top_k);
        }
        expected.Append(row);
      }
    }
    expected.Append(Tensor(options.padding.rows, expected.cols, -1));
    EXPECT_TRUE(SameBits(Select(rig, chunks, options, length_bound), expected));
    options.quantization = Quantization::kFp8;
    EXPECT_TRUE(SameBits(Select(rig, chunks, options, length_bound), expected))
        << "in FP8";
  }

  BlockSparseShape shape_;
};
BATON_ON_EVERY_BACKEND(SelectBlocksTest);

TEST_P(SelectBlocksTest, RaggedBatchMatchesReference) {
  int turn = 0;
  ForShapes(kShapes, [&](Rig& rig) {
    const Text a = MakeCoarseIndex(1300);
    const Text b = MakeCoarseIndex(660);
    ExpectReference(rig,
                    {{&a, 0, 50},
                     {&a, 1299, 1},
                     {&b, 0, 0},
                     {&b, 370, 270},
                     {&a, 767, 2},
                     {&b, 3, 1},
                     {&a, 1020, 5}},
                    {kPageSizes[turn++ % 3], {2, 3, true}});
  });
}

TEST_P(SelectBlocksTest, ManySequencesMatchReference) {
  ForShapes(std::span(kShapes).subspan(1, 1), [&](Rig& rig) {
    const Text text = MakeCoarseIndex(300);
    std::vector<Chunk> chunks;
    while (chunks.size() < 140)
      chunks.push_back({&text, random_.Below(300), 1});
    ExpectReference(rig, chunks);
  });
}

// Scores for so long a context fill the workspace with a few rows.
TEST_P(SelectBlocksTest, TakesRowsInTurnsWhenTheContextMayBeHuge) {
  ForShapes(std::span(kShapes).subspan(1, 1), [&](Rig& rig) {
    const Text text = MakeCoarseIndex(300);
    ExpectReference(rig, {{&text, 290, 1}, {&text, 100, 70}, {&text, 200, 9}},
                    {.padding = {1, 20}}, /*length_bound=*/1 << 22);
  });
}

TEST_P(SelectBlocksTest, EarlierBlocksWinTies) {
  ForShapes(std::span(kShapes).subspan(1, 1), [&](Rig& rig) {
    const Text text = {Tensor(100, 3 * 64, 1), Tensor(100, 64, -1)};
    EXPECT_EQ(Select(rig, {{&text, 99, 1}}).ColumnRange(0, 5).values,
              (std::vector<float>{0, 1, 2, 11, 12}));
  });
}

TEST_P(SelectBlocksTest, PassesOverNanAndTheMaskedSlot) {
  ForShapes(kShapes, [&](Rig& rig) {
    Text text = MakeCoarseIndex(700);
    std::fill_n(text.kv[0], text.kv.cols, 256);
    text.kv[9][1] = text.q[690][2] = std::nanf("");
    ExpectReference(rig, {{&text, 0, 3}, {&text, 685, 15}, {&text, 600, 1}},
                    {.first_key = 1});
  });
}

TEST_P(SelectBlocksTest, IsRowInvariant) {
  ForShapes(std::span(kShapes).first(3), [&](Rig& rig) {
    Text text = MakeIndex(800);
    // Keys so alike that rounding decides between their blocks.
    for (int at = 1; at < text.kv.rows; ++at) {
      std::copy_n(text.kv[0], text.kv.cols, text.kv[at]);
      text.kv[at][random_.Below(2) * 40] *= 1 + random_.Below(2);
    }
    for (const Quantization format :
         {Quantization::kNone, Quantization::kFp8}) {
      const Tensor whole = Select(rig, {{&text, 500, 300}}, {256, {}, format});
      int first = 500;
      for (const int rows : {1, 2, 7, 17, 65, 130}) {
        const Tensor part = Select(rig, {{&text, 90, 3}, {&text, first, rows}},
                                   {16, {1, 1, rows % 2 == 0}, format});
        EXPECT_TRUE(SameBits(part.RowRange(3, rows),
                             whole.RowRange(first - 500, rows)));
        first += rows;
      }
    }
  });
}

TEST_P(SelectBlocksTest, RefusesAShapeByName) {
  Rig rig(GetParam());
  const auto cause = [&](int32_t BlockSparseShape::* field, int32_t value) {
    BlockSparseShape shape = kShapes[0];
    shape.*field = value;
    return rig.device().block_sparse().Unsupported(shape);
  };
  using Shape = BlockSparseShape;
  EXPECT_TRUE(cause(&Shape::index_heads, 8).ends_with("4 KV heads, not 8"));
  EXPECT_TRUE(cause(&Shape::block_size, 0).ends_with("block size, not 0"));
  EXPECT_TRUE(cause(&Shape::top_k, 0).ends_with("top-k of blocks, not 0"));
  EXPECT_TRUE(cause(&Shape::local_blocks, 4).ends_with("local blocks, not 4"));
  EXPECT_TRUE(cause(&Shape::index_dim, 7).ends_with("not 7"));
  EXPECT_EQ(cause(&Shape::head_dim, 256).empty(), rig.on_cpu());
}

}  // namespace
}  // namespace baton::kernels::test
