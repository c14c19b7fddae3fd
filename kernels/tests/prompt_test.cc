// Attention over prompts with enough queries that a GPU takes its kernel for
// prefill: 4,096 in one sequence.
#include <algorithm>
#include <vector>

#include "kernels/tests/heads_test.h"

namespace baton::kernels::test {
namespace {

constexpr Heads kManyHeads[] = {
    {32, 8, 128}, {35, 5, 64}, {20, 20, 128}, {20, 1, 64}};
constexpr int kLength = 2100;
constexpr int kFewRows = 50;  // Too few for that kernel.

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

// Prompts, a chunk after a prefix, and decoding rows, of which the long ones
// are split.
std::vector<Chunk> MixedBatch(const Text& text) {
  return {{&text, kLength - 1, 1}, {&text, 0, 333}, {&text, 0, 1},
          {&text, 707, 230},       {&text, 255, 2}, {&text, 0, 7},
          {&text, 1500, 3}};
}

void ExpectSameInPieces(Rig& rig, const Heads& heads, const Text& text,
                        StepOptions options) {
  Tensor expected;
  for (const Chunk& chunk : MixedBatch(text)) {
    for (int done = 0; done < chunk.rows; done += kFewRows) {
      const Chunk piece = {&text, chunk.first + done,
                           std::min(kFewRows, chunk.rows - done)};
      expected.Append(Attend(rig, heads, {piece}, options));
    }
  }
  options.padding = {3, 9, true};
  EXPECT_TRUE(
      SameBits(Attend(rig, heads, MixedBatch(text), options), expected));
}

TEST_P(PromptTest, MatchesReference) {
  ForEach(kManyHeads, [&](Rig& rig, const Heads& heads) {
    const Text text = MakeText(heads, 600);
    EXPECT_TRUE(
        Agree(AttentionError(rig, heads, {{&text, 70, 210}, {&text, 599, 1}})));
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
    text.images = {{55, 99}, {760, 800}};
    for (const int window : {0, 16, 300}) {
      SCOPED_TRACE(window);
      ExpectSameInPieces(rig, heads, text, {.window = window});
    }
  });
}

}  // namespace
}  // namespace baton::kernels::test
