// Attention over selected blocks.
#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/block_sparse_ops.h"
#include "kernels/tests/heads_test.h"

namespace baton::kernels::test {
namespace {

struct Case {
  Heads heads;
  int32_t block_size;
  int32_t top_k;
};
constexpr Case kCases[] = {{{16, 1, 128}, 128, 5},
                           {{6, 2, 64}, 8, 40},
                           {{18, 1, 64}, 75, 4},
                           {{2, 2, 128}, 3, 2},
                           {{4, 2, 24}, 5, 20}};

class BlockAttentionTest : public HeadsTest {
 protected:
  // Calls body(rig, heads, options) for each case that the device supports.
  template <typename Body>
  void ForCases(const Body& body) {
    for (const Case& one : kCases) {
      ForEach({&one.heads, 1}, [&](Rig& rig, const Heads& heads) {
        body(rig, heads,
             StepOptions{.block_size = one.block_size, .top_k = one.top_k});
      });
    }
  }

  Text MakeSelectingText(const Heads& heads, int length,
                         const StepOptions& options) {
    Text text = MakeUnevenText(heads, length);
    text.blocks = RandomBlocks(heads, length, options, random_);
    return text;
  }
};
BATON_ON_EVERY_BACKEND(BlockAttentionTest);

TEST_P(BlockAttentionTest, RaggedBatchMatchesReference) {
  int turn = 0;
  ForCases([&](Rig& rig, const Heads& heads, StepOptions options) {
    const Text a = MakeSelectingText(heads, 1100, options);
    const Text b = MakeSelectingText(heads, 300, options);
    options.padding = {2, 3, ++turn % 2 == 0};
    for (const Quantization format : kFormats) {
      options.page_size = kPageSizes[turn++ % 3];
      options.quantization = format;
      EXPECT_TRUE(Agree(AttentionError(
          rig, heads,
          {{&b, 0, 20}, {&a, 1099, 1}, {&b, 0, 0}, {&b, 250, 9}, {&a, 1021, 5}},
          options)));
    }
  });
}

TEST_P(BlockAttentionTest, MaskedSlotMayHoldNan) {
  ForCases([&](Rig& rig, const Heads& heads, StepOptions options) {
    Text text = MakeSelectingText(heads, 400, options);
    std::fill_n(text.kv[0], text.kv.cols, std::nanf(""));
    options.first_key = 1;
    for (const Quantization format : kFormats) {
      options.quantization = format;
      EXPECT_TRUE(Agree(AttentionError(
          rig, heads, {{&text, 0, 9}, {&text, 396, 4}}, options)));
    }
  });
}

TEST_P(BlockAttentionTest, NanShowsOnlyInTheRowsThatSelectIt) {
  const Heads heads = {2, 1, 64};
  Rig rig(GetParam());
  rig.Prepare(heads);
  StepOptions options = {.block_size = 4, .top_k = 3};
  Text text = MakeSelectingText(heads, 60, options);
  text.kv[9][3] = text.kv[9][70] = std::nanf("");
  for (const Quantization format : kFormats) {
    options.quantization = format;
    const Tensor out = Attend(rig, heads, {{&text, 0, 60}}, options);
    for (int row = 0; row < out.rows; ++row) {
      const bool selects =
          std::count(&text.blocks[3 * row], &text.blocks[3 * row] + 3, 2) > 0;
      EXPECT_EQ(std::isnan(out[row][0]), selects && row >= 9) << row;
    }
  }
}

// A back end may share out a few rows' blocks, but not a full batch's.
TEST_P(BlockAttentionTest, IsRowInvariant) {
  int turn = 0;
  ForCases([&](Rig& rig, const Heads& heads, StepOptions options) {
    const int rows = rig.on_cpu() ? 100 : 2000;
    const Text text = MakeSelectingText(heads, 700 + rows, options);
    for (const Quantization format : kFormats) {
      options.quantization = format;
      const Tensor whole = Attend(rig, heads, {{&text, 700, rows}}, options);
      int first = 0;
      for (const int count : {1, 4, 70}) {
        options.page_size = kPageSizes[turn++ % 3];
        options.padding = {count % 3, count % 5, count == 4};
        const Tensor part = Attend(
            rig, heads, {{&text, 5, 2}, {&text, 700 + first, count}}, options);
        EXPECT_TRUE(
            SameBits(part.RowRange(2, count), whole.RowRange(first, count)));
        first += count;
      }
    }
  });
}

}  // namespace
}  // namespace baton::kernels::test
