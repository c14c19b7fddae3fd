// Attention over one rank's slots of a dealt cache, and its softmax's sums.
#include <algorithm>
#include <vector>

#include "kernels/tests/heads_test.h"

namespace baton::kernels::test {
namespace {

constexpr Heads kDealtHeads[] = {
    {6, 2, 64}, {8, 1, 128}, {2, 1, 256}, {2, 1, 512}, {4, 1, 24}};
constexpr Heads kBlockHeads[] = {{6, 2, 64}, {4, 1, 128}};
constexpr DealtSlots kDeals[] = {
    {32, 2, 0}, {32, 2, 1}, {64, 4, 3}, {144, 3, 1}, {256, 2, 1}};

StepOptions OptionsFor(const DealtSlots& dealt, const Heads& heads, int turn) {
  return {.page_size = dealt.page_size,
          .padding = {2, 3, turn % 4 == 0},
          .quantization = kFormats[turn % (heads.dim == 512 ? 2 : 3)],
          .team = dealt.team,
          .member = dealt.member};
}

class DealtTest : public HeadsTest {
 protected:
  // Calls body(rig, heads, text, options) for each shape and deal.
  template <typename Body>
  void ForDeals(std::span<const Heads> shapes, int length, const Body& body) {
    int turn = 0;
    ForEach(shapes, [&](Rig& rig, const Heads& heads) {
      const Text text = MakeUnevenText(heads, length);
      for (const DealtSlots& dealt : kDeals) {
        SCOPED_TRACE(testing::Message()
                     << "member " << dealt.member << " of " << dealt.team);
        body(rig, heads, text, OptionsFor(dealt, heads, turn++));
      }
    });
  }
};
BATON_ON_EVERY_BACKEND(DealtTest);

// The first rows come before any slot of the later members. The others lie on
// either side of the edges of a member's page, a whole page and a segment.
TEST_P(DealtTest, RaggedBatchMatchesReference) {
  ForDeals(
      kDealtHeads, 1100,
      [](Rig& rig, const Heads& heads, const Text& text, StepOptions options) {
        const int own = options.page_size / options.team;
        EXPECT_TRUE(Agree(AttentionError(rig, heads,
                                         {{&text, 0, 1},
                                          {&text, 0, 70},
                                          {&text, own - 1, 2},
                                          {&text, options.page_size - 2, 4},
                                          {&text, 256 * options.team - 1, 2},
                                          {&text, 1099, 1}},
                                         options)));
        options.first_key = 1;
        EXPECT_TRUE(Agree(AttentionError(
            rig, heads, {{&text, 1, 2}, {&text, own, 1}}, options)));
      });
}

// A short window often holds none of a member's slots.
TEST_P(DealtTest, WindowsAndImagesMatchReference) {
  ForDeals(kDealtHeads, 700,
           [](Rig& rig, const Heads& heads, Text text, StepOptions options) {
             text.images = {{250, 270}};
             for (const int window : {5, 600}) {
               options.window = window;
               EXPECT_TRUE(Agree(AttentionError(rig, heads,
                                                {{&text, 0, 20},
                                                 {&text, 127, 1},
                                                 {&text, 136, 1},
                                                 {&text, 246, 30},
                                                 {&text, 698, 2}},
                                                options)))
                   << "window " << window;
             }
           });
}

// Blocks of several whole pages, of part of one, and across their edges.
TEST_P(DealtTest, SelectedBlocksMatchReference) {
  ForDeals(
      kBlockHeads, 1100,
      [&](Rig& rig, const Heads& heads, Text text, StepOptions options) {
        for (const int block_size : {128, 8, 75}) {
          options.block_size = block_size;
          options.top_k = 6;
          text.blocks = RandomBlocks(heads, 1100, options, random_);
          EXPECT_TRUE(Agree(AttentionError(
              rig, heads, {{&text, 0, 40}, {&text, 254, 4}, {&text, 1098, 2}},
              options)))
              << "blocks of " << block_size;
        }
      });
}

// On a GPU the row is split when alone, whole in a long chunk, and taken by a
// warp in a crowd of FP8 sequences.
TEST_P(DealtTest, RowsDoNotDependOnTheBatch) {
  const bool on_cpu = GetParam().kind == DeviceKind::kCpu;
  const int length = on_cpu ? 300 : 2200;
  ForDeals(
      kBlockHeads, length,
      [&](Rig& rig, const Heads& heads, const Text& text,
          const StepOptions& options) {
        const Chunk last = {&text, length - 1, 1};
        const Tensor alone = Attend(rig, heads, {last}, options);
        for (const std::vector<Chunk>& chunks :
             {std::vector<Chunk>{{&text, 3, 2}, {&text, length - 150, 150}},
              std::vector<Chunk>(on_cpu ? 3 : 100, last)}) {
          const Tensor together = Attend(rig, heads, chunks, options);
          EXPECT_TRUE(SameBits(together.RowRange(together.rows - 1, 1), alone));
        }
      });
}

}  // namespace
}  // namespace baton::kernels::test
