// Each op of vision_ops.h against its reference.
#include <algorithm>
#include <vector>

#include "kernels/tests/conformance.h"
#include "kernels/tests/vision/reference.h"

namespace baton::kernels::test::vision {
namespace {

using Kind = Norm::Kind;

constexpr Clip kClip = {-1.25f, 1.5f};

class VisionTest : public ConformanceTest {
 protected:
  // A vector where the reference reads it, and where the device does.
  struct Vector {
    const float* host = nullptr;
    const float* device = nullptr;
  };

  Vector NewVector(Rig& rig, int size, float deviation = 1) {
    const Tensor& values = vectors_.emplace_back(Floats(size, deviation));
    return {values[0], PutVector(rig, values)};
  }

  // Slack for float32 sums of a few terms.
  Tolerance Rounded() const { return {RoundingError(dtype()) + 2e-5, 2e-5}; }

  void CheckAttention(PatchHeads heads, bool gemma);

 private:
  std::vector<Tensor> vectors_;
};
BATON_ON_EVERY_BACKEND(VisionTest);

TEST_P(VisionTest, CutPatchesPadsAndOrders) {
  Rig rig(GetParam());
  rig.Prepare();
  std::vector<uint8_t> bytes;
  for (const int32_t byte : random_.Ints(3 * 50 * 31, 256)) {
    bytes.push_back(static_cast<uint8_t>(byte));
  }
  const Pixels on_device = {rig.Put(bytes), 50, 31};
  for (const int frames : {0, 1, 2}) {
    const PatchFormat format = {.side = 7,
                                .frames = std::max(frames, 1),
                                .channels_last = frames == 0,
                                .scale = {0.01f, 0.02f, 0.005f},
                                .offset = {-1, -2, 0.25f}};
    const PatchGrid grid =
        frames == 0 ? PatchGrid{9, 6, 3} : PatchGrid{8, 6, 2};
    const int cols = (format.values() + 7) / 8 * 8;
    const Rows out = rig.PoisonedRows(grid.patches() - 5, cols);
    rig.device().vision().CutPatches(on_device, format, grid, 5, out);
    EXPECT_TRUE(Near(rig.Get(out),
                     Patches({bytes.data(), 50, 31}, format, grid, cols)
                         .RowRange(5, out.rows),
                     Rounded()));
  }
}

TEST_P(VisionTest, AddPositionsResizesOrLooksUp) {
  Rig rig(GetParam());
  rig.Prepare();
  constexpr int kCols = 1048;
  constexpr PatchGrid kGrid = {10, 4, 2};
  for (const bool is_square : {true, false}) {
    const int side = is_square ? 7 : 11;
    const Vector table = NewVector(rig, 49 * kCols);
    const Tensor start = Normal(kGrid.patches() - 8, kCols);
    const Rows rows = rig.Put(start);
    rig.device().vision().AddPositions({table.device, side, is_square}, kGrid,
                                       8, rows);
    const Tensor added = Positions({table.host, side, is_square}, kGrid, kCols);
    EXPECT_TRUE(Near(rig.Get(rows), Added(start, added.RowRange(8, rows.rows)),
                     Rounded()));
  }
}

TEST_P(VisionTest, AddNormFinishesBothSides) {
  Rig rig(GetParam());
  rig.Prepare();
  for (const int cols : {21, 40, 1152, 4096}) {
    if (!rig.SupportsSize(cols)) continue;
    for (const Kind kind : {Kind::kNone, Kind::kRms, Kind::kLayer}) {
      const Vector bias = NewVector(rig, cols);
      const Vector weight = NewVector(rig, cols);
      const Kind first = kind == Kind::kRms ? kind : Kind::kNone;
      const Tensor sums = Normal(5, cols);
      const Tensor start = Normal(5, cols);
      const Rows delta = rig.Put(sums);
      const Rows residual = rig.Put(start);
      const Norm norm = {kind, weight.device, bias.device, 0.1f};
      VisionOps& ops = rig.device().vision();
      ops.AddNorm({delta, bias.device, kClip}, {first, weight.device}, residual,
                  norm, kClip, delta);
      const Tensor stored = rig.Get(residual);
      EXPECT_TRUE(Near(stored,
                       Added(start, Normed(Finished(sums, bias.host, kClip),
                                           {first, weight.host})),
                       Rounded()));
      const Tensor normed = rig.Get(delta);
      EXPECT_TRUE(
          Near(normed,
               Finished(Normed(stored, {kind, weight.host, bias.host, 0.1f}),
                        nullptr, kClip),
               Rounded()));
      ops.AddNorm({}, {}, residual, norm, kClip, residual);
      EXPECT_TRUE(SameBits(rig.Get(residual), normed));
    }
  }
}

TEST_P(VisionTest, ActivateWithAndWithoutAGate) {
  Rig rig(GetParam());
  rig.Prepare();
  constexpr int kCols = 536;
  const Vector bias = NewVector(rig, kCols);
  const Tensor x = Normal(7, kCols, 4);
  const Tensor up = Normal(7, kCols);
  VisionOps& ops = rig.device().vision();
  for (const Gelu gelu : {Gelu::kExact, Gelu::kTanh}) {
    const Rows rows = rig.Put(x);
    const Rows out = rig.PoisonedRows(7, kCols);
    ops.Activate({rows, nullptr, kClip}, gelu, {rig.Put(up), nullptr, kClip},
                 kClip, out);
    const Tensor gated = Activated(Finished(x, nullptr, kClip), gelu,
                                   Finished(up, nullptr, kClip));
    EXPECT_TRUE(Near(rig.Get(out), Finished(gated, nullptr, kClip), Rounded()));
    ops.Activate({rows, bias.device}, gelu, {}, {}, rows);
    EXPECT_TRUE(Near(rig.Get(rows),
                     Activated(Finished(x, bias.host, {}), gelu, {}),
                     Rounded()));
  }
}

TEST_P(VisionTest, PoolAveragesAndStandardizes) {
  Rig rig(GetParam());
  rig.Prepare();
  const Tensor rows = Normal(27, 72);
  for (const Vector shift : {Vector{}, NewVector(rig, 72)}) {
    const Vector gain = shift.host != nullptr ? NewVector(rig, 72) : Vector{};
    const Rows out = rig.PoisonedRows(3, 72);
    rig.device().vision().Pool(rig.Put(rows), {3, shift.device, gain.device},
                               out);
    EXPECT_TRUE(Near(rig.Get(out), Pooled(rows, 9, {3, shift.host, gain.host}),
                     Rounded()));
  }
}

// The heads' memory starts as poison. Stored whole or in slices, they must give
// the same bits.
void VisionTest::CheckAttention(PatchHeads heads, bool gemma) {
  Rig rig(GetParam());
  rig.Prepare();
  const int dim = heads.head_dim;
  const int patches = heads.grid.patches();
  const Tensor qkv = Normal(patches, heads.heads() * dim);
  std::vector<Turn> turns;
  for (const int32_t partner : random_.Permutation(dim)) {
    turns.push_back({partner, 0.25f / static_cast<float>(1 + partner),
                     partner % 2 == 0 ? -0.125f : 0});
  }
  StoreHeadsArgs host = {.turns = turns.data()};
  StoreHeadsArgs args = {.turns = rig.Put(turns)};
  if (gemma) {
    for (int role = 0; role < 3; ++role) {
      const Vector weight = role < 2 ? NewVector(rig, dim) : Vector{};
      host.clips[role] = args.clips[role] = {-1, 1 + static_cast<float>(role)};
      host.norms[role] = {Kind::kRms, weight.host, nullptr, 0.01f};
      args.norms[role] = {Kind::kRms, weight.device, nullptr, 0.01f};
    }
  } else {
    const Vector bias = NewVector(rig, qkv.cols, 0.5f);
    host.bias = bias.host;
    args.bias = bias.device;
  }
  const float scale = 16.0f / static_cast<float>(dim + 32);
  const Clip clip = gemma ? Clip{-0.5f, 0.75f} : Clip{};

  const Rows rows = rig.Put(qkv);
  const auto attend = [&](int slice) {
    heads.data = rig.Poisoned<std::byte>(heads.heads() * heads.head_elements() *
                                         SizeOf(dtype()));
    for (int first = 0; first < patches; first += slice) {
      args.qkv = Slice(rows, first, std::min(slice, patches - first));
      rig.device().vision().StoreHeads(args, first, heads);
    }
    const Rows out = rig.PoisonedRows(patches, heads.q_heads * dim);
    rig.device().vision().Attend(heads, scale, clip, out);
    return rig.Get(out);
  };
  const Tensor whole = attend(patches);
  // Weights are rounded too, and so may a stored element be the other way.
  const double error = RoundingError(dtype()) + 1e-5;
  EXPECT_TRUE(
      Near(whole,
           Finished(Attended(qkv, host, heads, scale, dtype()), nullptr, clip),
           {error, 4 * error}))
      << dim << " by " << patches;
  EXPECT_TRUE(SameBits(attend(3 * PatchHeads::kSliceStep), whole));
}

TEST_P(VisionTest, AttentionAtEachHeadSize) {
  for (const int dim : {12, 64, 72, 80, 104}) {
    CheckAttention({nullptr, 2, 2, dim, {14, 14, 2}}, /*gemma=*/false);
    CheckAttention({nullptr, 4, 2, dim, {9, 15, 3}}, /*gemma=*/true);
  }
}

TEST_P(VisionTest, AttentionAtEachLength) {
  const bool on_gpu = GetParam().kind == DeviceKind::kCuda;
  for (const int height : {1, 32, 96, 97, 450}) {
    for (const int dim : {64, 72, 128}) {
      if (!on_gpu && (dim != 72 || height > 100)) continue;
      CheckAttention({nullptr, 1, 1, dim, {4, height, 1}}, /*gemma=*/false);
    }
  }
}

TEST_P(VisionTest, PlaceImagesTouchesOnlyTheirRows) {
  Rig rig(GetParam());
  rig.Prepare();
  Sequences sequences(rig, {{10, 6}, {10, 5}, {0, 9}});
  Batch batch = sequences.MakeBatch({.seqs = 1, .rows = 2});
  const Tensor images = Normal(9, 72);
  batch.images = rig.Put(std::vector<ImageSpan>{{sequences.seat(0), 10, 14, 5},
                                                {sequences.seat(2), 1, 3, 0},
                                                {sequences.seat(2), 6, 9, 2}});
  batch.num_images = 3;
  batch.image_rows = rig.Put(images);
  Tensor expected = Normal(batch.num_rows, 72);
  const Rows embeddings = rig.Put(expected);
  rig.device().BeginStep(batch);
  rig.device().vision().PlaceImages(batch, embeddings);
  int from = 0;
  for (const int row : {12, 13, 17, 18, 19, 0, 1, 2, 3}) {
    std::copy_n(images[from++], 72, expected[row]);
  }
  EXPECT_TRUE(SameBits(rig.Get(embeddings), expected));
}

}  // namespace
}  // namespace baton::kernels::test::vision
