// Attention with a window, inside images, and with heads of 512.
#include <vector>

#include "kernels/tests/heads_test.h"

namespace baton::kernels::test {
namespace {

constexpr Heads kWindowHeads[] = {
    {6, 2, 64}, {5, 1, 128}, {2, 2, 256}, {3, 1, 512}, {4, 1, 24}};
constexpr Quantization kDenseFormats[] = {Quantization::kNone,
                                          Quantization::kFp8};

class WindowTest : public HeadsTest {};
BATON_ON_EVERY_BACKEND(WindowTest);

// The slots before each chunk's first window hold NaN.
TEST_P(WindowTest, RaggedBatchMatchesReference) {
  int turn = 0;
  ForEach(kWindowHeads, [&](Rig& rig, const Heads& heads) {
    const Text text = MakeUnevenText(heads, 600);
    for (const int window : {1, 23, 300}) {
      SCOPED_TRACE(testing::Message() << "window " << window);
      ++turn;
      EXPECT_TRUE(Agree(AttentionError(rig, heads,
                                       {{&text, 0, 30},
                                        {&text, 599, 1},
                                        {&text, 245, 40},
                                        {&text, window - 1, 2},
                                        {&text, 254 + window, 3}},
                                       {.page_size = kPageSizes[turn / 2 % 3],
                                        .padding = {2, 3, turn % 4 == 0},
                                        .quantization = kDenseFormats[turn % 2],
                                        .window = window})));
    }
  });
}

// All keys weigh the same, so one too many or too few shows.
TEST_P(WindowTest, CountsEveryKeyOnce) {
  ForEach(kWindowHeads, [&](Rig& rig, const Heads& heads) {
    Text text = {Tensor(1700, heads.q_cols()), Tensor(1700, heads.kv_cols())};
    for (int position = 0; position < text.kv.rows; ++position) {
      for (int head = heads.kv; head < 2 * heads.kv; ++head) {
        text.kv[position][head * heads.dim + position % heads.dim] = 1;
      }
    }
    EXPECT_TRUE(Agree(AttentionError(
        rig, heads, {{&text, 1699, 1}, {&text, 1276, 6}}, {.window = 1024})));
  });
}

// Images longer and shorter than the window, side by side, at a chunk's ends
// and across a segment's. The second text has none at the same positions.
TEST_P(WindowTest, ImagesAreBidirectional) {
  int turn = 0;
  ForEach(kWindowHeads, [&](Rig& rig, const Heads& heads) {
    Text text = MakeText(heads, 330);
    const Text plain = text;
    text.images = {{0, 5}, {200, 210}, {210, 211}, {220, 300}, {318, 330}};
    for (const int window : {0, 31}) {
      const StepOptions options = {
          .quantization = kDenseFormats[++turn / 2 % 2], .window = window};
      EXPECT_TRUE(Agree(AttentionError(
          rig, heads, {{&text, 0, 9}, {&plain, 218, 6}, {&text, 200, 130}},
          options)));
      // Few enough rows that a GPU splits their segments.
      EXPECT_TRUE(
          Agree(AttentionError(rig, heads, {{&text, 316, 14}}, options)));
    }
  });
}

TEST_P(WindowTest, IsRowInvariant) {
  ForEach(kWindowHeads, [&](Rig& rig, const Heads& heads) {
    Text text = MakeText(heads, 620);
    text.images = {{250, 260}};
    for (const auto& [window, format] :
         {std::pair(37, Quantization::kFp8), {290, Quantization::kNone}}) {
      StepOptions options = {.quantization = format, .window = window};
      const Tensor whole = Attend(rig, heads, {{&text, 0, 620}}, options);
      int turn = 0;
      for (const Chunk& chunk : std::vector<Chunk>{{&text, 30, 70},
                                                   {&text, 249, 12},
                                                   {&text, 292, 1},
                                                   {&text, 543, 4},
                                                   {&text, 619, 1}}) {
        options.page_size = kPageSizes[turn++ % 3];
        EXPECT_TRUE(SameBits(Attend(rig, heads, {chunk}, options),
                             whole.RowRange(chunk.first, chunk.rows)))
            << "window " << window << " from " << chunk.first;
      }
    }
  });
}

TEST_P(WindowTest, WideHeadsMatchReferenceAndAreRowInvariant) {
  constexpr Heads kWide[] = {{8, 1, 512}, {6, 2, 512}};
  int turn = 0;
  ForEach(kWide, [&](Rig& rig, const Heads& heads) {
    const Text text = MakeUnevenText(heads, 1100);
    for (const Quantization format : kDenseFormats) {
      const StepOptions options = {.page_size = kPageSizes[turn++ % 3],
                                   .quantization = format};
      EXPECT_TRUE(Agree(AttentionError(
          rig, heads, {{&text, 0, 35}, {&text, 1099, 1}, {&text, 254, 3}},
          options)));
      EXPECT_TRUE(SameBits(
          Attend(rig, heads, {{&text, 540, 1}}, options),
          Attend(rig, heads, {{&text, 500, 41}}, options).RowRange(40, 1)));
    }
  });
}

// A GPU keeps its lists of work from one layer of a step to the next.
TEST_P(WindowTest, LayersOfOneStepMayDiffer) {
  const Heads heads = {4, 2, 64};
  Rig rig(GetParam());
  rig.Prepare(heads);
  const Text text = MakeText(heads, 900);
  const std::vector<Chunk> chunks = {{&text, 899, 1}, {&text, 300, 50}};
  const std::vector<int> windows = {40, 0, 40, 400, 0, 40};
  auto [batch, cache, q] = BeginChunks(rig, heads, chunks, {});
  std::vector<Rows> outputs;
  for (const int window : windows) {
    cache.window = window;
    outputs.push_back(rig.PoisonedRows(q.rows, q.cols));
    rig.device().Attention(batch, q, cache, ScaleFor(heads), outputs.back(),
                           {});
  }
  for (size_t i = 0; i < windows.size(); ++i) {
    EXPECT_TRUE(SameBits(rig.Get(outputs[i]),
                         Attend(rig, heads, chunks, {.window = windows[i]})));
  }
}

}  // namespace
}  // namespace baton::kernels::test
