// RopeAndStore and Attention.
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/tests/conformance.h"

namespace baton::kernels::test {
namespace {

constexpr Heads kHeads[] = {{2, 2, 64},  {9, 3, 64},  {8, 2, 128},
                            {7, 1, 128}, {4, 1, 256}, {18, 1, 64},
                            {6, 2, 24},  {3, 1, 2},   {2, 1, 82}};
constexpr Heads kFewHeads[] = {
    {6, 2, 64}, {7, 1, 128}, {2, 2, 256}, {4, 1, 24}};
constexpr int kPageSizes[] = {16, 48, 256};

// The queries and [keys | values] of every position of a sequence.
struct Text {
  Tensor q;
  Tensor kv;
};

// The rows that a text brings to a step.
struct Chunk {
  const Text* text;
  int first;
  int rows;
};

class AttentionTest : public ConformanceTest {
 protected:
  // With ScaleFor, scores are spread enough for single keys to matter.
  Text MakeText(const Heads& heads, int length) {
    return {Normal(length, heads.q_cols(), 2.5f),
            Normal(length, heads.kv_cols())};
  }

  // Calls body(rig, heads) on a fresh device for each shape that it supports.
  template <typename Body>
  void ForEach(std::span<const Heads> shapes, const Body& body) {
    for (const Heads& heads : shapes) {
      Rig rig(GetParam());
      if (!rig.Supports(heads)) continue;
      SCOPED_TRACE(heads.Name());
      rig.Prepare(heads);
      body(rig, heads);
    }
  }
};
BATON_ON_EVERY_BACKEND(AttentionTest);

float ScaleFor(const Heads& heads) { return 0.9f / std::sqrt(heads.dim); }

// The chunks' outputs. The cache holds each text up to the end of its chunk.
Tensor Attend(Rig& rig, const Heads& heads, const std::vector<Chunk>& chunks,
              int page_size = 16, const Padding& padding = {}) {
  const Rig::Scope scope(rig);
  std::vector<Sequence> specs;
  std::vector<Tensor> contents;
  Tensor q;
  for (const Chunk& chunk : chunks) {
    specs.push_back({chunk.first, chunk.rows});
    contents.push_back(chunk.text->kv.RowRange(0, chunk.first + chunk.rows));
    q.Append(chunk.text->q.RowRange(chunk.first, chunk.rows));
  }
  const int real_rows = q.rows;
  q.Append(Tensor(padding.rows, q.cols, std::nanf("")));
  Sequences sequences(rig, specs, page_size);
  const Batch batch = sequences.MakeBatch(padding);
  const KvCache cache = sequences.MakeCache(heads, contents);
  const Rows out = rig.PoisonedRows(q.rows, q.cols);
  rig.device().BeginStep(batch);
  rig.device().Attention(batch, rig.Put(q), cache, ScaleFor(heads), out);
  return rig.Get(out).RowRange(0, real_rows);
}

void ExpectReference(Rig& rig, const Heads& heads,
                     const std::vector<Chunk>& chunks, int page_size,
                     const Padding& padding = {}, double score_error = 2e-5) {
  const Tensor actual = Attend(rig, heads, chunks, page_size, padding);
  // Tensor cores take the softmax's weights in bfloat16.
  const double weight_error =
      score_error + (rig.on_cpu() ? 0 : RoundingError(DType::kBFloat16));
  int row = 0;
  for (const Chunk& chunk : chunks) {
    const reference::Attended expected = reference::Attention(
        heads, chunk.text->q.RowRange(chunk.first, chunk.rows),
        chunk.text->kv.RowRange(0, chunk.first + chunk.rows), ScaleFor(heads));
    EXPECT_TRUE(
        Near(actual.RowRange(row, chunk.rows), expected.out,
             {RoundingError(rig.dtype()), weight_error, &expected.magnitudes}))
        << "rows from position " << chunk.first << ", pages of " << page_size;
    row += chunk.rows;
  }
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
        EXPECT_TRUE(SameBits(Attend(rig, heads, {chunk}, page_size), expected))
            << "alone";
        const Tensor batched = Attend(
            rig, heads, {{&neighbor, 3, 21}, chunk, {&neighbor, 1099, 1}},
            page_size, {3, 9, turn % 2 == 0});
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
    const Tensor prefill = Attend(rig, heads, {{&text, 4000, 200}}, 256);
    for (const int position : {4000, 4095, 4096, 4199}) {
      SCOPED_TRACE(position);
      const Tensor expected = prefill.RowRange(position - 4000, 1);
      std::vector<Chunk> chunks = {{&text, position, 1}};
      EXPECT_TRUE(SameBits(Attend(rig, heads, chunks), expected)) << "alone";
      if (position != 4096) continue;
      EXPECT_TRUE(
          SameBits(Attend(rig, heads, chunks, 48, {7, 7, true}), expected))
          << "padded";
      chunks.resize(128, {&text, 20, 1});
      EXPECT_TRUE(SameBits(Attend(rig, heads, chunks).RowRange(0, 1), expected))
          << "in a full batch";
    }
  });
}

struct Rope {
  static constexpr float kEps = 1e-3f;

  Heads heads;
  Tensor rotations;
  Tensor q_norm;
  Tensor k_norm;

  // [queries | keys | values] after the op, the last two from the cache.
  // `qkv` has rows for the padding too.
  Tensor Run(Rig& rig, const std::vector<Sequence>& specs, const Tensor& qkv,
             int page_size, const Padding& padding) const {
    const Rig::Scope scope(rig);
    Sequences sequences(rig, specs, page_size);
    const Batch batch = sequences.MakeBatch(padding);
    std::vector<Tensor> earlier;
    for (const Sequence& spec : specs) {
      earlier.emplace_back(spec.length, heads.kv_cols(), 7);
    }
    const KvCache cache = sequences.MakeCache(heads, earlier);
    const RopeArgs args = {
        rig.Put(qkv),           heads.q, PutVector(rig, q_norm),
        PutVector(rig, k_norm), kEps,    rig.Put(rotations.values)};
    rig.device().BeginStep(batch);
    rig.device().RopeAndStore(batch, args, cache);

    Tensor result = rig.Get(args.qkv).RowRange(0, qkv.rows - padding.rows);
    const std::vector<Tensor> cached = sequences.ReadCache(cache);
    for (size_t seq = 0, row = 0; seq < specs.size(); ++seq) {
      const int length = specs[seq].length;
      EXPECT_TRUE(SameBits(cached[seq].RowRange(0, length), earlier[seq]));
      for (int i = 0; i < specs[seq].rows; ++i) {
        std::copy_n(cached[seq][length + i], heads.kv_cols(),
                    result[row++] + heads.q_cols());
      }
    }
    return result;
  }
};

TEST_P(AttentionTest, RopeAndStoreMatchesReference) {
  const std::vector<Sequence> specs = {{0, 1}, {250, 37}, {15, 2}, {530, 1}};
  const Padding padding = {2, 6, true};
  int turn = 0;
  ForEach(kHeads, [&](Rig& rig, const Heads& heads) {
    for (const bool norm : {false, true}) {
      const Rope rope = {heads, reference::Rotations(531, heads.dim),
                         norm ? Floats(heads.dim) : Tensor(),
                         norm ? Floats(heads.dim) : Tensor()};
      const Tensor qkv =
          Normal(41 + padding.rows, heads.q_cols() + heads.kv_cols(), 0.3f);
      const Tensor actual =
          rope.Run(rig, specs, qkv, kPageSizes[turn++ % 3], padding);
      const int width = heads.kv * heads.dim;
      int row = 0;
      for (const Sequence& spec : specs) {
        SCOPED_TRACE(testing::Message()
                     << "position " << spec.length << (norm ? ", normed" : ""));
        const Tensor in = qkv.RowRange(row, spec.rows);
        const Tensor out = actual.RowRange(row, spec.rows);
        const auto rotated = [&](int col, int cols, const Tensor& weight) {
          const Tensor normed =
              reference::RmsNorm(in.ColumnRange(col, cols), weight, Rope::kEps);
          return Near(out.ColumnRange(col, cols),
                      reference::Rotate(normed, rope.rotations, spec.length),
                      RoundedOnce());
        };
        EXPECT_TRUE(rotated(0, heads.q_cols(), rope.q_norm));
        EXPECT_TRUE(rotated(heads.q_cols(), width, rope.k_norm));
        EXPECT_TRUE(SameBits(out.ColumnRange(in.cols - width, width),
                             in.ColumnRange(in.cols - width, width)));
        row += spec.rows;
      }
    }
  });
}

TEST_P(AttentionTest, RopeAndStoreIsRowInvariant) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    const Rope rope = {heads, reference::Rotations(310, heads.dim),
                       Floats(heads.dim), Floats(heads.dim)};
    const Tensor qkv = Normal(310, heads.q_cols() + heads.kv_cols());
    const Tensor whole = rope.Run(rig, {{0, qkv.rows}}, qkv, 256, {});
    for (const int rows : kRowCounts) {
      EXPECT_TRUE(
          SameBits(rope.Run(rig, {{5, rows}}, qkv.RowRange(5, rows), 16, {}),
                   whole.RowRange(5, rows)));
    }
  });
}

}  // namespace
}  // namespace baton::kernels::test
