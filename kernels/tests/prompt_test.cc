// Attention over prompts with enough queries that a GPU takes its kernel for
// prefill.
#include <algorithm>
#include <vector>

#include "kernels/tests/heads_test.h"

namespace baton::kernels::test {
namespace {

constexpr Heads kManyHeads[] = {
    {32, 8, 128}, {14, 2, 128}, {3, 3, 128}, {42, 6, 64}};
constexpr int kLength = 2100;

class PromptTest : public HeadsTest {
 protected:
  void SetUp() override {
    HeadsTest::SetUp();
    if (!IsSkipped() && Rig(GetParam()).on_cpu()) {
      GTEST_SKIP() << "the CPU has one kernel for any number of queries";
    }
  }
};
BATON_ON_EVERY_BACKEND(PromptTest);

// Prompts, chunks after a prefix, and decoding rows, of which the long ones are
// split. A block gets items for all its warpgroups, and items for only some.
std::vector<Chunk> MixedBatch(const Text& text) {
  std::vector<Chunk> chunks = {{&text, kLength - 1, 1}, {&text, 0, 333},
                               {&text, 707, 230},       {&text, 255, 2},
                               {&text, 1500, 3},        {&text, 2070, 20}};
  for (int i = 0; i < 8; ++i) chunks.push_back({&text, 40 * i, 1 + i % 2 * 24});
  return chunks;
}

// Rows of the batch must equal those of steps with too few queries for that
// kernel. Images lie inside pieces of nine rows.
void ExpectSameInPieces(Rig& rig, const Heads& heads, const Text& text,
                        StepOptions options) {
  constexpr int kFewRows = 9;
  std::vector<Chunk> pieces;
  for (const Chunk& chunk : MixedBatch(text)) {
    for (int done = 0; done < chunk.rows; done += kFewRows) {
      pieces.push_back(
          {&text, chunk.first + done, std::min(kFewRows, chunk.rows - done)});
    }
  }
  const Tensor expected = Attend(rig, heads, pieces, options);
  options.padding = {3, 9, true};
  EXPECT_TRUE(
      SameBits(Attend(rig, heads, MixedBatch(text), options), expected));
}

TEST_P(PromptTest, MatchesReference) {
  ForEach(kManyHeads, [&](Rig& rig, const Heads& heads) {
    const Text text = MakeText(heads, 600);
    EXPECT_TRUE(
        Agree(AttentionError(rig, heads, {{&text, 70, 300}, {&text, 599, 1}})));
  });
}

// The kernel guesses how large the scores are. With the middle spread it is
// sometimes wrong, and with the last nearly always.
TEST_P(PromptTest, IsRowInvariantAtAnySpreadOfScores) {
  int turn = 0;
  ForEach(kManyHeads, [&](Rig& rig, const Heads& heads) {
    for (const float spread : {2.5f, 12.f, 90.f}) {
      SCOPED_TRACE(spread);
      const Text text = {Normal(kLength, heads.q_cols(), spread),
                         Normal(kLength, heads.kv_cols())};
      ExpectSameInPieces(rig, heads, text, {kPageSizes[turn++ % 3]});
    }
    ++turn;
  });
}

TEST_P(PromptTest, IsRowInvariantWithWindowsImagesAndDealtSlots) {
  ForEach(kManyHeads, [&](Rig& rig, const Heads& heads) {
    Text text = MakeText(heads, kLength);
    ExpectSameInPieces(rig, heads, text,
                       {.page_size = 32, .team = 2, .member = 1});
    text.images = {{99, 108}, {763, 770}};
    for (const int window : {0, 16, 300}) {
      SCOPED_TRACE(window);
      ExpectSameInPieces(rig, heads, text, {.window = window});
    }
  });
}

}  // namespace
}  // namespace baton::kernels::test
