// RopeAndAttend, against the two ops that it stands for.
#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/tests/heads_test.h"

namespace baton::kernels::test {
namespace {

constexpr Heads kShapes[] = {{8, 2, 128}, {3, 3, 64}, {16, 1, 128}, {7, 1, 64}};
constexpr int kRows = 530;

// A text whose last kRows positions are run as one chunk by the separate ops.
// Any of them, run again, must give the same outputs, keys and values.
class Prefilled {
 public:
  // `earlier` is the cache before those rows, and `args` lacks its qkv.
  Prefilled(Rig& rig, const Heads& heads, const Tensor& earlier, Tensor qkv,
            RopeArgs args, int32_t first_key = 0)
      : rig_(rig),
        heads_(heads),
        first_(earlier.rows),
        first_key_(first_key),
        qkv_(std::move(qkv)),
        args_(args) {
    const Rig::Scope scope(rig);
    Sequences sequences(rig, {{first_, kRows}});
    const KvCache cache = sequences.MakeCache(heads, {earlier});
    const Batch batch = Begin(sequences, {});
    const Rows out = rig.PoisonedRows(kRows, heads.q_cols());
    args.qkv = rig.Put(qkv_);
    rig.device().RopeAndStore(batch, args, cache);
    rig.device().Attention(batch, args.qkv.Columns(0, out.cols), cache,
                           ScaleFor(heads), out, {});
    out_ = rig.Get(out);
    cached_ = sequences.ReadCache(cache)[0];
  }

  // The lengths and floors count from the first of the rows.
  void ExpectSame(std::vector<Sequence> specs, int page_size = 16,
                  const Padding& padding = {}) const {
    const Rig::Scope scope(rig_);
    std::vector<Tensor> contents;
    Tensor qkv;
    Tensor expected;
    for (Sequence& spec : specs) {
      Tensor rows = qkv_.RowRange(spec.length, spec.rows);
      // Keys and values below the floor must come from the cache.
      for (int row = 0; row < spec.floor - spec.length; ++row) {
        std::fill(rows[row] + heads_.q_cols(), rows[row + 1], std::nanf(""));
      }
      qkv.Append(rows);
      expected.Append(out_.RowRange(spec.length, spec.rows));
      spec.length += first_;
      if (spec.floor > 0) spec.floor += first_;
      contents.push_back(
          cached_.RowRange(0, std::max(spec.length, spec.floor)));
    }
    qkv.Append(Tensor(padding.rows, qkv.cols, std::nanf("")));
    Sequences sequences(rig_, specs, page_size);
    const KvCache cache = sequences.MakeCache(heads_, contents);
    const Rows out = rig_.PoisonedRows(qkv.rows, heads_.q_cols());
    RopeArgs args = args_;
    args.qkv = rig_.Put(qkv);
    rig_.device().RopeAndAttend(Begin(sequences, padding), args, cache,
                                ScaleFor(heads_), out, {});
    EXPECT_TRUE(SameBits(rig_.Get(out).RowRange(0, expected.rows), expected));
    for (const Tensor& cached : sequences.ReadCache(cache)) {
      EXPECT_TRUE(SameBits(cached, cached_.RowRange(0, cached.rows)));
    }
  }

 private:
  Batch Begin(Sequences& sequences, const Padding& padding) const {
    Batch batch = sequences.MakeBatch(padding);
    batch.first_key = first_key_;
    rig_.device().BeginStep(batch);
    return batch;
  }

  Rig& rig_;
  const Heads heads_;
  const int first_;
  const int32_t first_key_;
  const Tensor qkv_;
  const RopeArgs args_;
  Tensor out_;
  Tensor cached_;
};

class RopeAndAttendTest : public HeadsTest {
 protected:
  RopeArgs MakeArgs(Rig& rig, const Heads& heads, int positions,
                    int rotary_dim) {
    return {.q_heads = heads.q,
            .q_norm = PutVector(rig, Floats(heads.dim)),
            .k_norm = PutVector(rig, Floats(heads.dim)),
            .norm_eps = 1e-3f,
            .rotations =
                rig.Put(reference::Rotations(positions, rotary_dim).values),
            .rotary_dim = rotary_dim};
  }

  Prefilled Prefill(Rig& rig, const Heads& heads, int earlier) {
    return {rig, heads, Normal(earlier, heads.kv_cols()),
            Normal(kRows, heads.q_cols() + heads.kv_cols()),
            MakeArgs(rig, heads, earlier + kRows, heads.dim)};
  }

  // That a GPU takes in one kernel.
  static int MostRows(const Heads& heads) {
    return std::min(16 * heads.kv / heads.q, 8);
  }
};
BATON_ON_EVERY_BACKEND(RopeAndAttendTest);

TEST_P(RopeAndAttendTest, FewRowsEqualPrefill) {
  int turn = 0;
  ForEach(kShapes, [&](Rig& rig, const Heads& heads) {
    const Prefilled text = Prefill(rig, heads, 0);
    for (const int rows : {1, MostRows(heads), MostRows(heads) + 1}) {
      std::vector<Sequence> specs;
      for (const int length : {0, 15, 31, 63, 64, 128, 254, 256, 300, 511}) {
        SCOPED_TRACE(testing::Message() << rows << " rows after " << length);
        specs.push_back({length, rows});
        if (!rig.on_cpu()) text.ExpectSame({specs.back()});
      }
      specs.push_back({.length = 255, .rows = rows, .floor = 256});
      text.ExpectSame(specs, kPageSizes[turn++ % 3], {2, 3});
    }
  });
}

// A GPU divides the keys among its blocks, by the lengths of the whole batch.
TEST_P(RopeAndAttendTest, LongContextsEqualPrefill) {
  if (GetParam().kind == DeviceKind::kCpu) return;
  ForEach(kShapes, [&](Rig& rig, const Heads& heads) {
    const Prefilled longest = Prefill(rig, heads, 18000);
    longest.ExpectSame({{431, MostRows(heads)}});
    const Prefilled text = Prefill(rig, heads, 500);
    for (const int seqs : {1, 3, 50, 125}) {
      std::vector<Sequence> specs(seqs);
      for (Sequence& spec : specs) {
        spec = {random_.Below(kRows - 8), 1 + random_.Below(MostRows(heads))};
      }
      SCOPED_TRACE(testing::Message() << seqs << " sequences");
      text.ExpectSame(specs, 16, {3, 3});
    }
  });
}

TEST_P(RopeAndAttendTest, TakesEveryWayOfRotating) {
  const Heads heads = {4, 2, 64};
  Rig rig(GetParam());
  rig.Prepare(heads);
  for (const bool gemma : {false, true}) {
    RopeArgs args = MakeArgs(rig, heads, 1 + kRows, 32);
    args.pairs_span_head = args.norm_values = gemma;
    if (gemma) {
      args.projected = Projected::kKeys;
    } else {
      args.q_norm = args.k_norm = nullptr;
    }
    const int cols = heads.q_cols() + heads.kv_cols() / (gemma ? 2 : 1);
    const Prefilled text(rig, heads, Normal(1, heads.kv_cols()),
                         Normal(kRows, cols), args, /*first_key=*/1);
    text.ExpectSame({{0, 1}, {253, 4}, {520, 2}});
  }
}

}  // namespace
}  // namespace baton::kernels::test
