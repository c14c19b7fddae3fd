// RopeAndStore.
#include <algorithm>
#include <vector>

#include "kernels/tests/heads_test.h"

namespace baton::kernels::test {
namespace {

constexpr float kEps = 1e-3f;
constexpr float kEarlier = 6;  // In slots before the step. Exact in any format.

struct Rope {
  Heads heads;
  Tensor rotations;
  Tensor q_norm;
  Tensor k_norm;
  bool keys_only = false;

  int stored_cols() const { return heads.kv_cols() / (keys_only ? 2 : 1); }
  int cols() const { return heads.q_cols() + stored_cols(); }

  // [queries | keys | values] after the op, the last two from the cache.
  // `qkv` has rows for the padding too.
  Tensor Run(Rig& rig, const std::vector<Sequence>& specs, const Tensor& qkv,
             const StepOptions& options = {}) const {
    const Rig::Scope scope(rig);
    Sequences sequences(rig, specs, options.page_size);
    const Batch batch =
        sequences.MakeBatch(options.padding, options.look_ahead);
    std::vector<Tensor> earlier;
    for (const Sequence& spec : specs) {
      earlier.emplace_back(std::max(spec.length, spec.floor), stored_cols(),
                           kEarlier);
    }
    const KvCache cache =
        sequences.MakeCache(heads, earlier, options.quantization, keys_only,
                            options.team, options.member);
    const RopeArgs args = {rig.Put(qkv),
                           heads.q,
                           PutVector(rig, q_norm),
                           PutVector(rig, k_norm),
                           kEps,
                           rig.Put(rotations.values),
                           rotations.cols == heads.dim ? 0 : rotations.cols};
    rig.device().BeginStep(batch);
    rig.device().RopeAndStore(batch, args, cache);

    Tensor result =
        rig.Get(args.qkv).RowRange(0, qkv.rows - options.padding.rows);
    const std::vector<Tensor> cached = sequences.ReadCache(cache);
    for (size_t seq = 0, row = 0; seq < specs.size(); ++seq) {
      const int length = specs[seq].length;
      for (int position = 0; position < length; ++position) {
        if (!cache.dealt.Owns(position)) continue;
        EXPECT_TRUE(SameBits(cached[seq].RowRange(position, 1),
                             earlier[seq].RowRange(position, 1)));
      }
      for (int i = 0; i < specs[seq].rows; ++i) {
        std::copy_n(cached[seq][length + i], stored_cols(),
                    result[row++] + heads.q_cols());
      }
    }
    return result;
  }
};

class RopeTest : public HeadsTest {
 protected:
  Rope MakeRope(const Heads& heads, int rotary_dim, bool norm = true) {
    return {heads, reference::Rotations(531, rotary_dim),
            norm ? Floats(heads.dim) : Tensor(),
            norm ? Floats(heads.dim) : Tensor()};
  }

  void ExpectReference(Rig& rig, const Rope& rope, int page_size) {
    const std::vector<Sequence> specs = {{0, 1}, {250, 37}, {15, 2}, {530, 1}};
    const Padding padding = {2, 6, true};
    const Tensor qkv = Normal(41 + padding.rows, rope.cols(), 0.3f);
    const Tensor actual = rope.Run(rig, specs, qkv, {page_size, padding});
    const Heads& heads = rope.heads;
    const int values = heads.q_cols() + heads.kv * heads.dim;
    int row = 0;
    for (const Sequence& spec : specs) {
      SCOPED_TRACE(testing::Message() << "position " << spec.length << ", "
                                      << rope.rotations.cols << " rotated");
      const Tensor in = qkv.RowRange(row, spec.rows);
      const Tensor out = actual.RowRange(row, spec.rows);
      for (int col = 0; col < values; col += heads.dim) {
        const Tensor normed = reference::RmsNorm(
            in.ColumnRange(col, heads.dim),
            col < heads.q_cols() ? rope.q_norm : rope.k_norm, kEps);
        const int turned = rope.rotations.cols;
        const int rest = heads.dim - turned;
        EXPECT_TRUE(Near(out.ColumnRange(col, turned),
                         reference::Rotate(normed.ColumnRange(0, turned),
                                           rope.rotations, spec.length),
                         RoundedOnce()));
        EXPECT_TRUE(Near(out.ColumnRange(col + turned, rest),
                         normed.ColumnRange(turned, rest), RoundedOnce()));
      }
      EXPECT_TRUE(SameBits(out.ColumnRange(values, in.cols - values),
                           in.ColumnRange(values, in.cols - values)));
      row += spec.rows;
    }
  }
};
BATON_ON_EVERY_BACKEND(RopeTest);

TEST_P(RopeTest, EachMemberStoresItsOwnSlots) {
  constexpr int kTeam = 3;
  const std::vector<Sequence> specs = {{0, 100}, {143, 2}};
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    const Rope rope = MakeRope(heads, heads.dim);
    const Tensor qkv = Normal(102, rope.cols(), 0.3f);
    for (int member = 0; member < kTeam; ++member) {
      StepOptions options = {.page_size = 48, .quantization = kFormats[member]};
      Tensor expected = rope.Run(rig, specs, qkv, options);
      for (int row = 0; row < qkv.rows; ++row) {
        if ((row < 100 ? row : row + 43) / 16 % kTeam == member) continue;
        std::fill_n(expected[row] + heads.q_cols(), rope.stored_cols(), 0.0f);
      }
      options.team = kTeam;
      options.member = member;
      EXPECT_TRUE(SameBits(rope.Run(rig, specs, qkv, options), expected));
    }
  });
}

TEST_P(RopeTest, MatchesReference) {
  int turn = 0;
  ForEach(kHeads, [&](Rig& rig, const Heads& heads) {
    for (const bool norm : {false, true}) {
      ExpectReference(rig, MakeRope(heads, heads.dim, norm),
                      kPageSizes[turn++ % 3]);
    }
  });
}

TEST_P(RopeTest, PartialRotationMatchesReference) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    for (const int rotary_dim : {16, heads.dim / 2, heads.dim - 16}) {
      ExpectReference(rig, MakeRope(heads, rotary_dim, rotary_dim != 16), 16);
    }
  });
}

// Gemma's ways: a quarter of the pairs turn, values are normed, and they may be
// the keys, or with them another layer's.
TEST_P(RopeTest, ProportionalRotationAndNormedValuesMatchReference) {
  constexpr Heads kShapes[] = {{4, 2, 64}, {2, 1, 512}, {3, 3, 40}};
  constexpr int kFirst = 250;
  constexpr int kRows = 9;
  ForEach(kShapes, [&](Rig& rig, const Heads& heads) {
    const Rope rope = MakeRope(heads, heads.dim / 4);
    const int pairs = heads.dim / 8;
    Tensor whole_head(kFirst + kRows, heads.dim);
    for (int position = 0; position < whole_head.rows; ++position) {
      const float* angles = rope.rotations[position];
      std::fill_n(whole_head[position], heads.dim / 2, 1);
      std::copy_n(angles, pairs, whole_head[position]);
      std::copy_n(angles + pairs, pairs, whole_head[position] + heads.dim / 2);
    }
    const auto turned = [&](const Tensor& x, const Tensor& norm) {
      return reference::Rotate(reference::RmsNorm(x, norm, kEps), whole_head,
                               kFirst);
    };
    const int q = heads.q_cols();
    const int keys = heads.kv * heads.dim;
    for (const auto& [projected, parts] :
         {std::pair(Projected::kKeysAndValues, 2),
          {Projected::kKeys, 1},
          {Projected::kNothing, 0}}) {
      const Tensor in = Normal(kRows, q + parts * keys, 0.3f);
      Sequences sequences(rig, {{kFirst, kRows}});
      const Batch batch = sequences.MakeBatch();
      const Tensor earlier(kFirst + kRows, 2 * keys, kEarlier);
      const KvCache cache = sequences.MakeCache(heads, {earlier});
      const RopeArgs args = {rig.Put(in),
                             heads.q,
                             PutVector(rig, rope.q_norm),
                             PutVector(rig, rope.k_norm),
                             kEps,
                             rig.Put(rope.rotations.values),
                             2 * pairs,
                             /*pairs_span_head=*/true,
                             /*norm_values=*/true,
                             projected};
      rig.device().BeginStep(batch);
      rig.device().RopeAndStore(batch, args, cache);
      EXPECT_TRUE(Near(rig.Get(args.qkv).ColumnRange(0, q),
                       turned(in.ColumnRange(0, q), rope.q_norm),
                       RoundedOnce()));
      const Tensor cached = sequences.ReadCache(cache)[0];
      if (parts == 0) {
        EXPECT_TRUE(SameBits(cached, earlier));
        continue;
      }
      const Tensor stored = cached.RowRange(kFirst, kRows);
      EXPECT_TRUE(Near(stored.ColumnRange(0, keys),
                       turned(in.ColumnRange(q, keys), rope.k_norm),
                       RoundedOnce()));
      EXPECT_TRUE(Near(stored.ColumnRange(keys, keys),
                       reference::RmsNorm(in.ColumnRange(in.cols - keys, keys),
                                          Tensor(1, heads.dim, 1), kEps),
                       RoundedOnce()));
    }
  });
}

TEST_P(RopeTest, RefusesAnImpossibleRotation) {
  Rig rig(GetParam());
  for (const int rotary_dim : {7, 80}) {
    const std::string cause = rig.device().Unsupported(
        {.dtype = dtype(), .heads = {{4, 2, 64, rotary_dim}}});
    EXPECT_TRUE(cause.ends_with("not " + std::to_string(rotary_dim))) << cause;
  }
}

TEST_P(RopeTest, StoresKeysAlone) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    Rope rope = MakeRope({heads.q, 1, heads.dim}, heads.dim / 2);
    rope.keys_only = true;
    ExpectReference(rig, rope, 48);
  });
}

// As a drafter does for a prompt, whose rows do not attend.
TEST_P(RopeTest, StoresWithoutQueries) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    ExpectReference(rig, MakeRope({0, heads.kv, heads.dim}, heads.dim), 16);
  });
}

TEST_P(RopeTest, QuantizesWhatItWouldHaveStored) {
  int turn = 0;
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    for (const Quantization format :
         {Quantization::kFp8, Quantization::kNvFp4}) {
      Rope rope = MakeRope(heads, turn % 3 == 0 ? 16 : heads.dim);
      rope.keys_only = turn == 2;
      const std::vector<Sequence> specs = {{250, 37}, {0, 1}, {15, 2}};
      Tensor qkv = WithUnevenSizes(Normal(43, rope.cols()), 8, random_);
      std::fill_n(qkv[1], qkv.cols, 0);
      qkv[2][qkv.cols - 1] = 0x1p14f;
      StepOptions options = {kPageSizes[turn++ % 3], {1, 3}};
      const Tensor plain = rope.Run(rig, specs, qkv, options);
      options.quantization = format;
      const Tensor actual = rope.Run(rig, specs, qkv, options);
      const int q_cols = heads.q_cols();
      EXPECT_TRUE(SameBits(actual.ColumnRange(0, q_cols),
                           plain.ColumnRange(0, q_cols)));
      EXPECT_TRUE(
          SameBits(actual.ColumnRange(q_cols, rope.stored_cols()),
                   AsStored(plain.ColumnRange(q_cols, rope.stored_cols()),
                            heads.dim, format)));
    }
  });
}

TEST_P(RopeTest, RowsBelowTheFloorRotateQueriesAndStoreNothing) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    const Rope rope = MakeRope(heads, heads.dim);
    const Tensor qkv = Normal(12, rope.cols());
    for (const Quantization format : kFormats) {
      std::vector<Sequence> specs = {{30, 5}, {15, 1}, {40, 3}, {0, 3}};
      const StepOptions options = {.quantization = format};
      Tensor expected = rope.Run(rig, specs, qkv, options);
      specs[0].floor = specs[2].floor = 32;
      specs[1].floor = 16;
      for (const int row : {0, 1, 5}) {
        std::fill_n(expected[row] + heads.q_cols(), heads.kv_cols(), kEarlier);
      }
      EXPECT_TRUE(SameBits(rope.Run(rig, specs, qkv, options), expected));
    }
  });
}

TEST_P(RopeTest, LookAheadRowsStoreAtTheirOwnPositions) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    const Rope rope = MakeRope(heads, heads.dim);
    const Tensor qkv = Normal(6, rope.cols());
    const std::vector<Sequence> specs = {{16, 1}, {31, 4}, {3, 1}};
    const Tensor expected = rope.Run(rig, specs, qkv);
    for (const int ahead : {0, 1, 3}) {
      EXPECT_TRUE(
          SameBits(rope.Run(rig, specs, qkv, {.look_ahead = ahead}), expected));
    }
  });
}

TEST_P(RopeTest, IsRowInvariant) {
  ForEach(kFewHeads, [&](Rig& rig, const Heads& heads) {
    const Rope rope = MakeRope(heads, heads.dim);
    const Tensor qkv = Normal(310, rope.cols());
    const Tensor whole = rope.Run(rig, {{0, qkv.rows}}, qkv, {256});
    for (const int rows : kRowCounts) {
      EXPECT_TRUE(SameBits(rope.Run(rig, {{5, rows}}, qkv.RowRange(5, rows)),
                           whole.RowRange(5, rows)));
    }
  });
}

}  // namespace
}  // namespace baton::kernels::test
