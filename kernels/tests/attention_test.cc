// Attention.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/tests/heads_test.h"

namespace baton::kernels::test {
namespace {

class AttentionTest : public HeadsTest {};
BATON_ON_EVERY_BACKEND(AttentionTest);

void ExpectReference(Rig& rig, const Heads& heads,
                     const std::vector<Chunk>& chunks, int page_size,
                     const Padding& padding = {}, double score_error = 2e-5) {
  EXPECT_TRUE(Agree(
      AttentionError(rig, heads, chunks, {page_size, padding}, score_error)));
}

TEST_P(AttentionTest, RaggedBatchMatchesReference) {
  int turn = 0;
  ForEach(kHeads, [&](Rig& rig, const Heads& heads) {
    const Text a = MakeText(heads, 530);
    const Text b = MakeText(heads, 300);
    ExpectReference(rig, heads,
                    {{&a, 0, 1},
                     {&b, 0, 131},
                     {&a, 529, 1},
                     {&b, 245, 37},
                     {&a, 15, 2},
                     {&b, 63, 1},
                     {&a, 64, 1},
                     {&a, 510, 5}},
                    kPageSizes[turn++ % 3]);
  });
}

TEST_P(AttentionTest, PaddedDecodeBatchMatchesReference) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    const Text text = MakeText(heads, 520);
    std::vector<Chunk> chunks;
    for (const int position : {0, 1, 15, 16, 127, 128, 255, 256, 511, 512}) {
      chunks.push_back({&text, position, 1});
    }
    while (chunks.size() < 70) chunks.push_back({&text, random_.Below(90), 1});
    ExpectReference(rig, heads, chunks, 16, {.seqs = 10, .rows = 10});
  });
}

TEST_P(AttentionTest, LongContextMatchesReference) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    const Text text = MakeText(heads, 4200);
    ExpectReference(rig, heads, {{&text, 4199, 1}}, 16);
    ExpectReference(rig, heads, {{&text, 2040, 19}, {&text, 3000, 1}}, 48,
                    {2, 5, true});
  });
}

// Among thousands of random keys, one that is dropped can go unnoticed. Here
// all weigh the same, and each column of the output counts a share of them.
TEST_P(AttentionTest, CountsEveryKeyOnce) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    Text text = {Tensor(2600, heads.q_cols()), Tensor(2600, heads.kv_cols())};
    for (int position = 0; position < text.kv.rows; ++position) {
      for (int head = heads.kv; head < 2 * heads.kv; ++head) {
        text.kv[position][head * heads.dim + position % heads.dim] = 1;
      }
    }
    ExpectReference(rig, heads, {{&text, 2599, 1}}, 16);
    ExpectReference(rig, heads, {{&text, 1020, 9}}, 16);
  });
}

// exp() of these scores would overflow. They are a hundred times the usual
// size, and so is their error.
TEST_P(AttentionTest, SurvivesHugeScores) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    const Text text = {Normal(600, heads.q_cols(), 250),
                       Normal(600, heads.kv_cols())};
    ExpectReference(rig, heads, {{&text, 0, 20}, {&text, 599, 1}}, 16, {},
                    /*score_error=*/2e-3);
  });
}

TEST_P(AttentionTest, NanKeyShowsInTheRowsThatSeeIt) {
  const Heads heads = {2, 1, 64};
  Rig rig(GetParam());
  rig.Prepare(heads);
  Text text = MakeText(heads, 700);
  const Tensor clean = Attend(rig, heads, {{&text, 0, 40}});
  text.kv[21][3] = std::numeric_limits<float>::quiet_NaN();
  const Tensor actual = Attend(rig, heads, {{&text, 0, 40}, {&text, 699, 1}});
  EXPECT_TRUE(SameBits(actual.RowRange(0, 21), clean.RowRange(0, 21)));
  for (const float value : actual.RowRange(21, 20).values) {
    ASSERT_TRUE(std::isnan(value));
  }
}

TEST_P(AttentionTest, IsRowInvariant) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    const Text text = MakeText(heads, 700);
    const Text neighbor = MakeText(heads, 1100);
    Rig other(GetParam(), /*threads=*/1);
    other.Prepare(heads);
    const Tensor whole = Attend(other, heads, {{&text, 0, 700}});

    // Consecutive chunks, from positions 0 and 62.
    for (int first : {0, 62}) {
      int turn = first;
      for (const int rows : kRowCounts) {
        const int page_size = kPageSizes[turn++ % 3];
        SCOPED_TRACE(testing::Message() << rows << " rows from " << first
                                        << ", pages of " << page_size);
        const Chunk chunk = {&text, first, rows};
        const Tensor expected = whole.RowRange(first, rows);
        EXPECT_TRUE(
            SameBits(Attend(rig, heads, {chunk}, {page_size}), expected))
            << "alone";
        const Tensor batched = Attend(
            rig, heads, {{&neighbor, 3, 21}, chunk, {&neighbor, 1099, 1}},
            {page_size, {3, 9, turn % 2 == 0}});
        EXPECT_TRUE(SameBits(batched.RowRange(21, rows), expected))
            << "batched";
        first += rows;
      }
    }
  });
}

// A back end may share out one row's long context, but not a full batch's.
TEST_P(AttentionTest, DecodeEqualsPrefillInALongContext) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    const Text text = MakeText(heads, 4200);
    const Tensor prefill = Attend(rig, heads, {{&text, 4000, 200}}, {256});
    for (const int position : {4000, 4095, 4096, 4199}) {
      SCOPED_TRACE(position);
      const Tensor expected = prefill.RowRange(position - 4000, 1);
      std::vector<Chunk> chunks = {{&text, position, 1}};
      EXPECT_TRUE(SameBits(Attend(rig, heads, chunks), expected)) << "alone";
      if (position != 4096) continue;
      EXPECT_TRUE(
          SameBits(Attend(rig, heads, chunks, {48, {7, 7, true}}), expected))
          << "padded";
      chunks.resize(128, {&text, 20, 1});
      EXPECT_TRUE(SameBits(Attend(rig, heads, chunks).RowRange(0, 1), expected))
          << "in a full batch";
    }
  });
}

// The row at position 0 has no key left, and gives zeros.
TEST_P(AttentionTest, MaskedSlotMayHoldNan) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    Text text = MakeText(heads, 600);
    std::fill_n(text.kv[0], text.kv.cols, std::nanf(""));
    for (const Quantization format : kFormats) {
      const StepOptions options = {.quantization = format, .first_key = 1};
      EXPECT_TRUE(Agree(AttentionError(
          rig, heads, {{&text, 0, 20}, {&text, 1, 3}, {&text, 597, 3}},
          options)));
      const std::vector<Chunk> single = {
          {&text, 0, 1}, {&text, 1, 1}, {&text, 599, 1}};
      EXPECT_TRUE(Agree(AttentionError(rig, heads, single, options)));

      const Tensor decode = Attend(rig, heads, single, options);
      Tensor prefill =
          Attend(rig, heads, {{&text, 0, 20}}, options).RowRange(0, 2);
      prefill.Append(
          Attend(rig, heads, {{&text, 560, 40}}, options).RowRange(39, 1));
      EXPECT_TRUE(SameBits(decode, prefill));
      EXPECT_TRUE(SameBits(decode.RowRange(0, 1), Tensor(1, decode.cols)));
    }
  });
}

TEST_P(AttentionTest, LookAheadRowsSeeKeysPastTheLength) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    const Text text = MakeText(heads, 520);
    const std::vector<Chunk> chunks = {
        {&text, 3, 1}, {&text, 17, 1}, {&text, 254, 4}, {&text, 513, 1}};
    const Tensor expected = Attend(rig, heads, chunks);
    for (const int ahead : {0, 1, 3}) {
      EXPECT_TRUE(SameBits(
          Attend(rig, heads, chunks, {.padding = {2, 2}, .look_ahead = ahead}),
          expected));
    }
  });
}

// A drafter's steps follow one another in one graph, over one Batch's arrays,
// and each must be planned afresh.
TEST_P(AttentionTest, LookAheadStepsReplayAndLeaveTheLength) {
  const Heads heads = {4, 2, 64};
  Rig rig(GetParam());
  rig.Prepare(heads);
  Device& device = rig.device();
  const Text text = MakeText(heads, 258);
  Sequences sequences(rig, {{255, 1, 2}});
  Batch batch = sequences.MakeBatch({.loose_bounds = true});
  const KvCache cache = sequences.MakeCache(heads, {text.kv});
  std::vector<Rows> queries;
  std::vector<Rows> outputs;
  for (int position = 255; position < 258; ++position) {
    queries.push_back(rig.Put(text.q.RowRange(position, 1)));
    outputs.push_back(rig.PoisonedRows(1, heads.q_cols()));
  }
  const auto graph = device.Capture([&] {
    for (batch.look_ahead = 0; batch.look_ahead < 3; ++batch.look_ahead) {
      device.BeginStep(batch);
      device.Attention(batch, queries[batch.look_ahead], cache, ScaleFor(heads),
                       outputs[batch.look_ahead], {});
    }
  });
  ASSERT_NE(graph, nullptr) << device.error();
  graph->Launch();
  graph->Launch();
  Tensor actual;
  for (const Rows& output : outputs) actual.Append(rig.Get(output));
  EXPECT_TRUE(SameBits(actual, Attend(rig, heads, {{&text, 255, 3}})));
  EXPECT_EQ(rig.Get(batch.table.lengths + sequences.seat(0), 1)[0], 255);
}

// Which makes it as row-invariant, and as accurate, as that.
TEST_P(AttentionTest, QuantizedEqualsPlainOverTheDecodedCache) {
  int turn = 0;
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    Text text = MakeUnevenText(heads, 2400);
    // An outlier leaves the rest of its vector with subnormal codes.
    for (int position = 1; position < text.kv.rows; position += 7) {
      text.kv[position][text.kv.cols - 1 - position % heads.dim] = 0x1p15f;
    }
    std::vector<std::vector<Chunk>> batches = {
        {{&text, 0, 70}, {&text, 2399, 1}, {&text, 250, 37}, {&text, 15, 2}},
        {{&text, 0, 1}, {&text, 2399, 1}, {&text, 255, 2}, {&text, 64, 1}}};
    // A GPU goes another way about a batch with many keys and few queries.
    if (!rig.on_cpu()) {
      std::vector<Chunk> many = batches.back();
      while (many.size() < 125) {
        many.push_back({&text, random_.Below(2398), 1 + random_.Below(2)});
      }
      batches.push_back(many);
    }
    for (const Quantization format :
         {Quantization::kFp8, Quantization::kNvFp4}) {
      const Text decoded = {text.q, AsStored(text.kv, heads.dim, format)};
      for (std::vector<Chunk> chunks : batches) {
        const int32_t first_key = heads.dim == 64 ? 1 : 0;
        const Tensor actual =
            Attend(rig, heads, chunks,
                   {kPageSizes[turn % 3], {1, 2}, format, first_key});
        for (Chunk& chunk : chunks) chunk.text = &decoded;
        EXPECT_TRUE(SameBits(
            actual, Attend(rig, heads, chunks, {.first_key = first_key})))
            << "turn " << turn;
        ++turn;
      }
      ++turn;
    }
  });
}

}  // namespace
}  // namespace baton::kernels::test
