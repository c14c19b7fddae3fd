// LatentOps on every back end.
#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "kernels/tests/attention_cases.h"
#include "kernels/tests/conformance.h"
#include "kernels/tests/latent/reference.h"

namespace baton::kernels::test::latent {
namespace {

constexpr LatentShape kTiny = {5, 40, 24, 8, 16};
constexpr LatentShape kTwoScales = {3, 136, 72, 80, 88};
constexpr LatentShape kOdd = {35, 21, 7, 6, 5};  // For the CPU alone.
// The published token, under few heads and under more than one tile of them.
constexpr LatentShape kPublished = {3, 512, 128, 64, 128};
constexpr LatentShape kManyHeads = {83, 512, 128, 64, 128};

// The encoded tokens of a sequence, and their values.
struct Text {
  std::vector<uint8_t> encoded;
  Tensor tokens;
};

// Consecutive positions of the text, as one sequence of a step.
struct Chunk {
  int first;
  int rows;
};

struct Step {
  std::vector<Chunk> chunks;
  int top_k = 0;  // 0 for dense attention.
  int first_key = 0;
  int page_size = 16;
  Padding padding;
  float query_deviation = 2.5f;
  int team = 1;
  int member = 0;

  std::vector<int32_t> Positions() const {
    std::vector<int32_t> positions;
    for (const Chunk& chunk : chunks) {
      for (int i = 0; i < chunk.rows; ++i) positions.push_back(chunk.first + i);
    }
    return positions;
  }

  std::vector<Sequence> Specs() const {
    std::vector<Sequence> specs;
    for (const Chunk& chunk : chunks)
      specs.push_back({chunk.first, chunk.rows});
    return specs;
  }

  // A row's keys and queries depend on its position alone. Some selections stop
  // short of top_k.
  std::vector<int32_t> Keys(int position) const {
    Random random(position);
    const int count = top_k == 0          ? position + 1
                      : position % 5 == 4 ? top_k / 3
                                          : top_k;
    return Choose(random, first_key, position, count);
  }

  std::vector<int32_t> OwnKeys(int position) const {
    std::vector<int32_t> keys = Keys(position);
    std::erase_if(keys, [&](int key) {
      return key / (page_size / team) % team != member;
    });
    return keys;
  }
};

// One shape and cache format on a fresh device.
class Layer {
 public:
  Layer(const Backend& backend, const LatentShape& shape,
        Quantization quantization)
      : rig(backend),
        ops(rig.device().latent()),
        shape(shape),
        format{.dtype = backend.dtype,
               .quantization = quantization,
               .page_size = 16,
               .rank = shape.rank,
               .rope_dim = shape.rope_dim} {
    rig.Prepare();
  }

  int width() const { return shape.rank + shape.rope_dim; }
  bool fp8() const { return format.quantization == Quantization::kFp8; }

  void Deal(const DealtSlots& dealt) {
    format.dealt = dealt;
    format.page_size = dealt.own_page_size();
  }

  Text MakeText(const Tensor& tokens) const {
    Text text = {Encode(format, tokens)};
    text.tokens = Decode(format, text.encoded);
    return text;
  }

  // Every token and group has a size of its own, and so a scale of its own.
  Text RandomText(int length) const {
    Random random(length);
    Tensor tokens = random.Normal(length, width(), DType::kBFloat16);
    for (int row = 0; row < length; ++row) {
      for (int col = 0; col < shape.rank; col += kLatentScaleGroup) {
        tokens[row][col] *= static_cast<float>(1 << random.Below(4));
      }
    }
    return MakeText(tokens);
  }

  Tensor Attend(const Text& text, const Step& step) {
    const Rig::Scope scope(rig);
    Sequences sequences(rig, step.Specs(), step.page_size);
    Batch batch = sequences.MakeBatch(step.padding);
    batch.first_key = step.first_key;
    const bool dealt = step.team > 1;
    Deal({step.page_size, step.team, step.member});
    Pool pool(rig, sequences, format);
    for (size_t seq = 0; seq < step.chunks.size(); ++seq) {
      pool.Write(seq, text.encoded,
                 step.chunks[seq].first + step.chunks[seq].rows);
    }

    Tensor q;
    std::vector<int32_t> selection;
    for (const int position : step.Positions()) {
      q.Append(Queries(step, position));
      if (step.top_k == 0) continue;
      std::vector<int32_t> keys = step.Keys(position);
      keys.resize(step.top_k, -1);
      selection.insert(selection.end(), keys.begin(), keys.end());
      if (!dealt) selection.push_back(kGarbage);
    }
    const int real_rows = q.rows;
    q.Append(Tensor(step.padding.rows, q.cols, std::nanf("")));
    const size_t bytes = ops.WorkspaceBytes(shape, q.rows);
    if (bytes > workspace_bytes_) {
      rig.Sync();
      workspace_ = rig.device().Allocate(workspace_bytes_ = bytes);
    }
    int32_t* selected = step.top_k == 0 ? nullptr : rig.Put(selection);
    LatentAttendArgs args = {
        .q = rig.Put(q),
        .out = rig.PoisonedRows(q.rows, shape.heads * shape.rank),
        .scale = Scale(),
        .selection = selected,
        .selection_stride = step.top_k + (dealt ? 0 : 1),
        .top_k = step.top_k,
        .workspace = workspace_.get(),
        .workspace_bytes = bytes};
    if (dealt)
      args.log_sums = rig.PoisonedRows(q.rows, shape.heads, DType::kFloat32);
    if (dealt && selected != nullptr) {
      auto* counts = rig.Poisoned<int32_t>(q.rows);
      ops.KeepOwnKeys(real_rows, format.dealt, selected, step.top_k, counts);
      args.own_counts = counts;
    }
    rig.device().BeginStep(batch);
    const auto graph =
        rig.device().Capture([&] { ops.Attend(batch, args, pool.cache()); });
    if (graph != nullptr) graph->Launch();
    const Tensor out = rig.Get(args.out);
    return (dealt ? WithLogSums(out, rig.Get(args.log_sums)) : out)
        .RowRange(0, real_rows);
  }

  void ExpectReference(const Text& text, const Step& step,
                       double score_error = 2e-5) {
    const Tensor actual = Attend(text, step);
    int row = 0;
    for (const int position : step.Positions()) {
      const reference::Attended expected =
          latent::Attend(shape, Queries(step, position)[0], text.tokens,
                         step.OwnKeys(position), Scale());
      ASSERT_TRUE(Agree(
          AttendedError(rig, actual.RowRange(row++, 1), expected, score_error)))
          << "position " << position << ", top_k " << step.top_k;
    }
  }

  Rig rig;
  LatentOps& ops;
  const LatentShape shape;
  LatentCache format;

 private:
  float Scale() const { return 0.9f / std::sqrt(width()); }

  Tensor Queries(const Step& step, int position) const {
    return Random(~position).Normal(1, shape.heads * width(), rig.dtype(),
                                    step.query_deviation);
  }

  Buffer workspace_;
  size_t workspace_bytes_ = 0;
};

class LatentTest : public ConformanceTest {
 protected:
  bool on_cpu() const { return GetParam().kind == DeviceKind::kCpu; }

  template <typename Body>
  void ForEach(const std::vector<LatentShape>& shapes, const Body& body,
               const std::vector<Quantization>& formats = {
                   Quantization::kNone, Quantization::kFp8}) {
    for (const LatentShape& shape : shapes) {
      if (!on_cpu() && shape.rank == kOdd.rank) continue;
      for (const Quantization quantization : formats) {
        Layer layer(GetParam(), shape, quantization);
        SCOPED_TRACE(std::to_string(shape.heads) + " heads of rank " +
                     std::to_string(shape.rank) + (layer.fp8() ? ", fp8" : ""));
        ASSERT_EQ(layer.ops.Unsupported(shape, quantization), "");
        body(layer);
      }
    }
  }
};
BATON_ON_EVERY_BACKEND(LatentTest);

TEST_P(LatentTest, StoresNormedLatentsAndRotatedKeys) {
  const Step step = {{{0, 20}, {30, 5}, {47, 1}}};
  int turn = 0;
  ForEach({kTiny, kTwoScales, kOdd, kPublished}, [&](Layer& layer) {
    Rig& rig = layer.rig;
    const bool interleaved = turn++ % 3 != 0;
    Sequences sequences(rig, step.Specs());
    Batch batch = sequences.MakeBatch({.seqs = 1, .rows = 3});
    std::vector<int32_t> floors(sequences.num_seats());
    floors[sequences.seat(0)] = 2;
    batch.table.floors = rig.Put(floors);
    Pool pool(rig, sequences, layer.format);
    const Tensor latents = Normal(batch.num_rows, layer.width(), 0.3f);
    const Tensor norm = Floats(layer.shape.rank);
    const Tensor rotations = reference::Rotations(48, layer.shape.rope_dim);
    rig.device().BeginStep(batch);
    layer.ops.Store(batch,
                    {rig.Put(latents),
                     PutVector(rig, norm),
                     0.01f,
                     {PutVector(rig, rotations), interleaved}},
                    pool.cache());

    const std::vector<uint8_t> stored = pool.Read({2, 30, 47}, {20, 35, 48});
    const Tensor expected =
        StoredTokens(layer.shape, latents, norm, 0.01f, rotations, interleaved,
                     step.Positions())
            .RowRange(2, 24);
    if (!layer.fp8()) {
      EXPECT_TRUE(Near(Decode(layer.format, stored), expected, RoundedOnce()));
      return;
    }
    EXPECT_TRUE(Near(Decode(layer.format, stored), expected, {0x1p-4, 1e-4}));
    // Scales and padding too are as defined, but where a value lies on the
    // boundary between two roundings.
    const std::vector<uint8_t> exact = Encode(layer.format, expected);
    int different = 0;
    for (size_t i = 0; i < exact.size(); ++i)
      different += stored[i] != exact[i];
    EXPECT_LE(different, 2);
  });
}

TEST_P(LatentTest, QuantisingKeepsNaN) {
  Layer layer(GetParam(), kTiny, Quantization::kFp8);
  Rig& rig = layer.rig;
  Sequences sequences(rig, {{0, 1}});
  const Batch batch = sequences.MakeBatch();
  Pool pool(rig, sequences, layer.format);
  Tensor norm = Floats(kTiny.rank);
  norm.values[3] = std::nanf("");
  rig.device().BeginStep(batch);
  layer.ops.Store(batch,
                  {rig.Put(Normal(1, layer.width())),
                   PutVector(rig, norm),
                   0,
                   {PutVector(rig, reference::Rotations(1, kTiny.rope_dim))}},
                  pool.cache());
  const Tensor out = layer.Attend({pool.Read({0}, {1})}, {{{0, 1}}});
  EXPECT_TRUE(std::isnan(out[0][3]));
}

TEST_P(LatentTest, HeadProductsMatchReferenceForAnyNumberOfRows) {
  bool interleaved = false;
  const auto body = [&](Layer& layer) {
    Rig& rig = layer.rig;
    const LatentShape& shape = layer.shape;
    interleaved = !interleaved;
    const Tensor up = Normal(shape.heads * (shape.nope_dim + shape.value_dim),
                             shape.rank, 0.05f);
    const Matrix& matrix = rig.Load(up);
    const Tensor q =
        Normal(140, shape.heads * (shape.nope_dim + shape.rope_dim));
    const Tensor x = Normal(140, shape.heads * shape.rank);
    const Tensor rotations = reference::Rotations(140, shape.rope_dim);
    const auto run = [&](int first, int rows, int padding) {
      Sequences sequences(rig, {{first, rows}});
      const Batch batch = sequences.MakeBatch({.rows = padding});
      const Rows absorbed =
          rig.PoisonedRows(batch.num_rows, shape.heads * layer.width());
      const Rows expanded =
          rig.PoisonedRows(rows, shape.heads * shape.value_dim);
      rig.device().BeginStep(batch);
      layer.ops.AbsorbQueries(
          batch, shape, rig.Put(q.RowRange(first, batch.num_rows)), matrix,
          {PutVector(rig, rotations), interleaved}, absorbed);
      layer.ops.ExpandValues(shape, rig.Put(x.RowRange(first, rows)), matrix,
                             expanded);
      return std::pair(rig.Get(absorbed).RowRange(0, rows), rig.Get(expanded));
    };

    const auto [absorbed, expanded] = run(0, 140, 0);
    EXPECT_TRUE(Near(absorbed,
                     AbsorbQueries(shape, q, up, rotations, interleaved,
                                   Step{{{0, 140}}}.Positions()),
                     RoundedOnce()));
    EXPECT_TRUE(Near(expanded, ExpandValues(shape, x, up), RoundedOnce()));
    for (const int rows : {1, 11, 65}) {
      const auto [some_absorbed, some_expanded] = run(70, rows, 2);
      EXPECT_TRUE(SameBits(some_absorbed, absorbed.RowRange(70, rows)));
      EXPECT_TRUE(SameBits(some_expanded, expanded.RowRange(70, rows)));
    }
  };
  ForEach({kTiny, kTwoScales, kOdd, kPublished}, body, {Quantization::kNone});
}

TEST_P(LatentTest, RaggedBatchMatchesReference) {
  ForEach({kTiny, kTwoScales, kOdd, kPublished}, [&](Layer& layer) {
    const Text text = layer.RandomText(700);
    Step step = {{{0, 35}, {699, 1}, {62, 4}, {9, 0}, {510, 5}}};
    layer.ExpectReference(text, step);
    step.page_size = 48;
    step.padding = {.seqs = 2, .rows = 5, .loose_bounds = true};
    step.top_k = 32;
    layer.ExpectReference(text, step);
    step.top_k = 513;
    layer.ExpectReference(text, step);
  });
}

TEST_P(LatentTest, ManyHeadsMatchReference) {
  ForEach({kManyHeads}, [&](Layer& layer) {
    const Text text = layer.RandomText(600);
    layer.ExpectReference(text, {{{599, 1}, {3, 2}}});
    layer.ExpectReference(text, {{{503, 2}}, 100});
  });
}

TEST_P(LatentTest, LeavesOutPositionsBelowTheFirstKey) {
  ForEach({kTiny, kPublished}, [&](Layer& layer) {
    const Text text = layer.RandomText(70);
    for (const int top_k : {0, 16}) {
      layer.ExpectReference(text, {{{1, 20}, {64, 1}}, top_k, 1});
    }
  });
}

// Scores in the hundreds, so that the largest keeps changing by much.
TEST_P(LatentTest, SharpSoftmaxMatchesReference) {
  ForEach({kTiny, kPublished}, [&](Layer& layer) {
    layer.ExpectReference(layer.RandomText(1200),
                          {.chunks = {{1190, 10}}, .query_deviation = 40},
                          3e-4);
  });
}

// Among thousands of random keys, one that is dropped can go unnoticed. Here
// all weigh the same, and each column of the output counts a few of them.
TEST_P(LatentTest, CountsEveryKeyOnce) {
  const int length = on_cpu() ? 3000 : 35000;
  ForEach({kPublished}, [&](Layer& layer) {
    Tensor tokens(length, layer.width());
    for (int i = 0; i < length; ++i) tokens[i][i % 509] = 1;
    const Text text = layer.MakeText(tokens);
    for (const int top_k : {0, 2048}) {
      layer.ExpectReference(text, {.chunks = {{length - 1, 1}, {2559, 2}},
                                   .top_k = top_k,
                                   .query_deviation = 0});
    }
  });
}

// On a GPU these batches cut the last row at every level of its tree.
TEST_P(LatentTest, RowsDoNotDependOnTheBatch) {
  const auto check = [](Layer& layer, int length, int top_k,
                        const std::vector<int>& row_counts) {
    const Text text = layer.RandomText(length);
    Step step = {{{length - 1, 1}}, top_k};
    const Tensor alone = layer.Attend(text, step);
    if (layer.shape.heads < kManyHeads.heads) layer.ExpectReference(text, step);
    for (const int rows : row_counts) {
      step = {{{100, 3}, {length - rows, rows}}, top_k, 0, 64, {1, 2, true}};
      EXPECT_TRUE(
          SameBits(layer.Attend(text, step).RowRange(rows + 2, 1), alone))
          << rows << " rows at " << length << ", top_k " << top_k;
    }
  };
  ForEach({kTiny, kOdd}, [&](Layer& layer) {
    for (const int top_k : {0, 40}) check(layer, 300, top_k, {2, 17});
  });
  if (on_cpu()) return;
  ForEach({kPublished}, [&](Layer& layer) {
    check(layer, 35000, 0, {8, 40, 60, 100, 600});
    check(layer, 8700, 0, {60, 300});
  });
  ForEach({kManyHeads},
          [&](Layer& layer) { check(layer, 5000, 2100, {20, 150}); });
}

TEST_P(LatentTest, SelectingEverythingIsDenseAttention) {
  ForEach({kTiny, kPublished}, [&](Layer& layer) {
    const Text text = layer.RandomText(600);
    EXPECT_TRUE(SameBits(layer.Attend(text, {{{0, 70}, {598, 2}}, 2048}),
                         layer.Attend(text, {{{0, 70}, {598, 2}}})));
  });
}

TEST_P(LatentTest, EachMemberStoresItsOwnSlots) {
  ForEach({kTiny, kPublished}, [&](Layer& layer) {
    Rig& rig = layer.rig;
    const LatentStoreArgs args = {
        rig.Put(Normal(60, layer.width(), 0.3f)),
        PutVector(rig, Floats(layer.shape.rank)),
        0.01f,
        {PutVector(rig, reference::Rotations(70, layer.shape.rope_dim))}};
    const auto store = [&](const DealtSlots& dealt) {
      Sequences sequences(rig, {{10, 60}}, dealt.page_size);
      const Batch batch = sequences.MakeBatch();
      layer.Deal(dealt);
      Pool pool(rig, sequences, layer.format);
      rig.device().BeginStep(batch);
      layer.ops.Store(batch, args, pool.cache());
      return Decode(layer.format, pool.Read({10}, {70}));
    };
    const Tensor whole = store({32});
    Tensor second = whole.RowRange(16 - 10, 16);
    second.Append(whole.RowRange(48 - 10, 16));
    EXPECT_TRUE(SameBits(store({32, 2, 1}), second));
    Tensor first = whole.RowRange(0, 6);
    first.Append(whole.RowRange(64 - 10, 6));
    EXPECT_TRUE(SameBits(store({64, 4, 0}), first));
  });
}

// A member has no keys for the first rows, nor for many of a short selection.
TEST_P(LatentTest, EachMemberAttendsToItsOwnSlots) {
  ForEach({kTiny, kPublished}, [&](Layer& layer) {
    const Text text = layer.RandomText(2300);
    for (const int top_k : {0, 3, 2200}) {
      for (const DealtSlots& dealt :
           {DealtSlots{32, 2, 0}, {32, 2, 1}, {128, 4, 3}}) {
        SCOPED_TRACE(testing::Message() << "member " << dealt.member);
        layer.ExpectReference(
            text, {.chunks = {{1, 2}, {14, 4}, {95, 2}, {127, 2}, {2298, 1}},
                   .top_k = top_k,
                   .first_key = top_k == 3 ? 0 : 1,
                   .page_size = dealt.page_size,
                   .padding = {1, 2, top_k == 0},
                   .team = dealt.team,
                   .member = dealt.member});
      }
    }
  });
}

// On a GPU the row is split when alone, and whole among many.
TEST_P(LatentTest, AMembersRowsDoNotDependOnTheBatch) {
  const int length = on_cpu() ? 300 : 5000;
  const int rows = on_cpu() ? 9 : 300;
  ForEach({on_cpu() ? kOdd : kManyHeads}, [&](Layer& layer) {
    const Text text = layer.RandomText(length);
    for (const int top_k : {0, length / 2}) {
      Step step = {.chunks = {{length - 2, 1}},
                   .top_k = top_k,
                   .page_size = 32,
                   .team = 2,
                   .member = 1};
      layer.ExpectReference(text, step);
      const Tensor alone = layer.Attend(text, step);
      step.chunks = {{0, 3}, {length - 1 - rows, rows}};
      EXPECT_TRUE(
          SameBits(layer.Attend(text, step).RowRange(rows + 2, 1), alone));
    }
  });
}

TEST_P(LatentTest, RefusesByName) {
  Rig rig(GetParam());
  const auto names = [&](const LatentShape& shape, const char* word,
                         Quantization quantization = Quantization::kNone) {
    return rig.device().latent().Unsupported(shape, quantization).find(word) !=
           std::string::npos;
  };
  EXPECT_TRUE(names({4, 0, 8, 8, 8}, "kv_lora_rank"));
  EXPECT_TRUE(names({4, 8, 8, 7, 8}, "qk_rope_head_dim"));
  EXPECT_TRUE(names(kTiny, "nvfp4", Quantization::kNvFp4));
  EXPECT_EQ(names({4, 8, 8, 8, 12}, "v_head_dim"), !on_cpu());
  EXPECT_EQ(names({4, 1024, 8, 8, 8}, "at most 512, not 1024"), !on_cpu());
}

}  // namespace
}  // namespace baton::kernels::test::latent
