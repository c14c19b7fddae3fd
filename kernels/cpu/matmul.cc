// Matrix products.
//
// An output is a dot product whose lanes run along the inputs: each lane adds
// its terms in order, then one fixed tree adds the lanes. That suits row-major
// weights, which can therefore stay in their file, and it is the same for a
// tile of any height, so one row and a thousand give the same bits.
#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/gelu.h"

// clang-format off
#include "kernels/cpu/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cc"
#include <hwy/foreach_target.h>
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::cpu::HWY_NAMESPACE {
namespace {

// A tile's sums stay in registers.
constexpr int kTileRows = kHas32Registers ? 6 : 3;
constexpr int kTileCols = 4;

// A task is a block of rows, which stays in the second-level cache, by a strip
// of outputs, whose weights pass through the first-level cache a tile at a
// time.
constexpr int kMinBlockRows = 24;
constexpr int kMaxBlockRows = 96;
constexpr int kBlockBytes = 256 * 1024;
constexpr int kStripCols = 16;

// Fetching a weight from memory takes about as long as using it this often.
constexpr int kFetchCost = 4;
constexpr int kLookAheadBytes = 12 * 1024;

// The vectors of floats in one vector of weights.
template <typename Weight>
constexpr int kUnpacked = sizeof(Weight) == 2 ? 2 : 1;

// Activations as floats, in the order in which tiles read them:
// [tile][vector of inputs][row of the tile][lane]. For bfloat16 weights, which
// are cheapest to widen that way, vectors of even and odd inputs alternate.
struct Packed {
  float* data;
  int rows;
  int64_t width;  // Of a row, padded with zeros.
  int block_rows;

  int64_t blocks() const { return DivideUp(rows, block_rows); }
};

template <typename T>
void PackTile(const Rows& x, int first_row, bool alternate,
              const Packed& packed) {
  const int height = std::min(kTileRows, x.rows - first_row);
  for (int r = 0; r < height; ++r) {
    const T* from = RowOf<T>(x, first_row + r);
    float* to = packed.data + first_row * packed.width + r * kLanes;
    for (int i = 0; i < packed.width; i += 2 * kLanes) {
      const Floats low = Read(from, i, x.cols);
      const Floats high = Read(from, i + kLanes, x.cols);
      Write(alternate ? hn::ConcatEven(kF32, high, low) : low, to + i * height);
      Write(alternate ? hn::ConcatOdd(kF32, high, low) : high,
            to + (i + kLanes) * height);
    }
  }
}

Packed Pack(Context& context, const Rows& x, const CpuMatrix& weights) {
  const int64_t width = RoundUp(x.cols, 2 * kLanes);
  const int64_t most_rows = std::clamp<int64_t>(
      kBlockBytes / (width * sizeof(float)), kMinBlockRows, kMaxBlockRows);
  const int64_t even_rows = DivideUp(x.rows, DivideUp(x.rows, most_rows));
  const Packed packed = {context.scratch.Floats(x.rows * width), x.rows, width,
                         static_cast<int>(RoundUp(even_rows, kTileRows))};
  const auto pack =
      x.dtype == DType::kFloat32 ? PackTile<float> : PackTile<uint16_t>;
  context.pool.For(DivideUp(x.rows, kTileRows), kTileRows * width * kFetchCost,
                   [&](int64_t tile, int) {
                     pack(x, tile * kTileRows,
                          weights.dtype() == DType::kBFloat16, packed);
                   });
  return packed;
}

struct WeightTile {
  // With 16 registers there is none to spare for this mask, but the compiler
  // would spill sums to keep a constant in one.
  Floats odd_mask;
  const std::byte* rows[kTileCols];
  size_t whole_bytes;  // Of a row, in whole vectors.
  bool has_tail;
  std::byte tails[kTileCols][kVectorBytes];  // The rest, padded with zeros.
};

// Adds the terms of one vector of each row of weights.
template <typename Weight, int kRows>
HWY_INLINE void Accumulate(const float* x,
                           const std::byte* const (&weights)[kTileCols],
                           size_t offset, const Floats& odd_mask,
                           Floats (&sums)[kRows][kTileCols]) {
#pragma GCC unroll 2
  for (int part = 0; part < kUnpacked<Weight>; ++part) {
    Floats inputs[kRows];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      inputs[r] = Read(x + (part * kRows + r) * kLanes);
      KeepInRegister(inputs[r]);
    }
#pragma GCC unroll 8
    for (int c = 0; c < kTileCols; ++c) {
      Floats weight = ReadBits(weights[c] + offset);
      if constexpr (kUnpacked<Weight> == 2) {
        weight = part == 0 ? WidenEven(weight) : hn::And(weight, odd_mask);
        // Makes the compiler reload the weights and the mask when it next needs
        // them.
        asm volatile("" ::: "memory");
      }
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        sums[r][c] = hn::MulAdd(inputs[r], weight, sums[r][c]);
      }
    }
  }
}

template <typename Tag>
HWY_INLINE void StoreSumOfBlocks(Tag tag, hn::Vec<Tag> blocks, float* to) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    hn::StoreU(blocks, tag, to);
  } else {
    const hn::Half<Tag> half;
    StoreSumOfBlocks(
        half, hn::Add(hn::LowerHalf(half, blocks), hn::UpperHalf(half, blocks)),
        to);
  }
}

template <typename Tag>
HWY_INLINE Floats AddInterleaved(Tag tag, Floats a, Floats b) {
  const auto x = hn::BitCast(tag, a);
  const auto y = hn::BitCast(tag, b);
  return hn::Add(hn::BitCast(kF32, hn::InterleaveLower(tag, x, y)),
                 hn::BitCast(kF32, hn::InterleaveUpper(tag, x, y)));
}

// to[c] = the sum of the lanes of sums[c].
HWY_INLINE void StoreSums(const Floats (&sums)[kTileCols], float* to) {
  StoreSumOfBlocks(kF32,
                   AddInterleaved(hn::Repartition<uint64_t, FloatTag>(),
                                  AddInterleaved(kF32, sums[0], sums[1]),
                                  AddInterleaved(kF32, sums[2], sums[3])),
                   to);
}

// `rows` is at most kRows.
template <typename Weight, int kRows = kTileRows>
void MultiplyTile(const float* x, int rows, const WeightTile& tile,
                  float* out) {
  if constexpr (kRows > 1) {
    if (rows < kRows) {
      return MultiplyTile<Weight, kRows - 1>(x, rows, tile, out);
    }
  }
  Floats sums[kRows][kTileCols];
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kTileCols; ++i) {
    sums[i / kTileCols][i % kTileCols] = hn::Zero(kF32);
  }
  const std::byte* const weights[] = {tile.rows[0], tile.rows[1], tile.rows[2],
                                      tile.rows[3]};
  const size_t whole_bytes = tile.whole_bytes;
  // Rows are too short for the hardware to see what is coming.
  const std::byte* ahead =
      weights[kTileCols - 1] + whole_bytes + kLookAheadBytes;
  for (size_t offset = 0; offset < whole_bytes; offset += kVectorBytes) {
    Prefetch(ahead + offset * kTileCols, kTileCols * kVectorBytes);
    Accumulate<Weight>(x, weights, offset, tile.odd_mask, sums);
    x += kUnpacked<Weight> * kRows * kLanes;
  }
  if (tile.has_tail) {
    Accumulate<Weight>(
        x, {tile.tails[0], tile.tails[1], tile.tails[2], tile.tails[3]}, 0,
        tile.odd_mask, sums);
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) StoreSums(sums[r], out + r * kStripCols);
}

// One task's part of the output.
struct Strip {
  int first_row;
  int rows;
  int first_col;
  int cols;
};

// Sets `out`, [strip.rows][kStripCols], to the strip's dot products, taking
// the weights' rows from `first_weight` on.
void MultiplyStrip(const Packed& x, const CpuMatrix& weights, int first_weight,
                   const Strip& strip, float* out) {
  const auto multiply = weights.dtype() == DType::kFloat32
                            ? MultiplyTile<float>
                            : MultiplyTile<uint16_t>;
  const size_t tail_bytes = weights.row_bytes() % kVectorBytes;
  WeightTile tile = {.odd_mask = OddMask(),
                     .whole_bytes = weights.row_bytes() - tail_bytes,
                     .has_tail = tail_bytes > 0};
  // Quantised weights are decoded a tile at a time.
  thread_local std::vector<float> decoded;
  const int64_t cols = weights.cols();
  if (weights.quantized()) decoded.resize(kTileCols * cols);
  for (int col = 0; col < strip.cols; col += kTileCols) {
    for (int c = 0; c < kTileCols; ++c) {
      // A tile that overhangs the edge repeats the last row.
      const int row =
          first_weight + strip.first_col + std::min(col + c, strip.cols - 1);
      tile.rows[c] = weights.quantized()
                         ? weights.Decode(row, &decoded[c * cols])
                         : weights.Row(row);
      if (tile.has_tail) {
        std::memcpy(tile.tails[c], tile.rows[c] + tile.whole_bytes, tail_bytes);
      }
    }
    for (int row = 0; row < strip.rows; row += kTileRows) {
      multiply(x.data + (strip.first_row + row) * x.width,
               std::min(kTileRows, strip.rows - row), tile,
               out + row * kStripCols + col);
    }
  }
}

template <typename Body>
void ForEachStrip(Context& context, const Packed& x, int cols, int products,
                  const Body& body) {
  const int64_t strips = DivideUp(cols, kStripCols);
  const int64_t cost = (std::min(x.rows, x.block_rows) + kFetchCost) * x.width *
                       kStripCols * products;
  context.pool.For(x.blocks() * strips, cost, [&](int64_t task, int) {
    const int row = task / strips * x.block_rows;
    const int col = task % strips * kStripCols;
    body(Strip{row, std::min(x.block_rows, x.rows - row), col,
               std::min(kStripCols, cols - col)});
  });
}

// The vector at `col` of a row of products, with its bias if there is one.
HWY_INLINE Floats Biased(const float* products, const float* bias,
                         const Strip& strip, int col) {
  const Floats values = Read(products, col, strip.cols);
  if (bias == nullptr) return values;
  return hn::Add(values, Read(bias + strip.first_col, col, strip.cols));
}

template <typename T>
void LinearStrip(const Packed& x, const CpuMatrix& weights, const float* bias,
                 const Strip& strip, const Rows& out) {
  float products[kMaxBlockRows * kStripCols];
  MultiplyStrip(x, weights, 0, strip, products);
  for (int r = 0; r < strip.rows; ++r) {
    T* to = RowOf<T>(out, strip.first_row + r) + strip.first_col;
    for (int i = 0; i < strip.cols; i += kLanes) {
      Write(Biased(products + r * kStripCols, bias, strip, i), to, i,
            strip.cols);
    }
  }
}

// gate * sigmoid(slope * gate).
HWY_INLINE Floats SigmoidWeighted(Floats gate, Floats slope) {
  const Floats one = hn::Set(kF32, 1.0f);
  const Floats x = hn::Mul(gate, slope);
  const Floats small = ExpOfNonPositive(hn::Neg(hn::Abs(x)));
  const Floats numerator =
      hn::IfThenElse(hn::Lt(x, hn::Zero(kF32)), small, one);
  return hn::Div(hn::Mul(gate, numerator), hn::Add(one, small));
}

// Compares and selects, since Min and Max could drop a NaN.
HWY_INLINE Floats Gate(const Gating& gating, Floats gate, Floats up) {
  if (gating.gelu) {
    const Floats slope =
        hn::MulAdd(hn::Mul(gate, gate), hn::Set(kF32, kGeluCubic),
                   hn::Set(kF32, kGeluLinear));
    return hn::Mul(SigmoidWeighted(gate, slope), up);
  }
  const Floats most = hn::Set(kF32, gating.limit);
  const Floats least = hn::Neg(most);
  gate = hn::IfThenElse(hn::Gt(gate, most), most, gate);
  up = hn::IfThenElse(hn::Gt(up, most), most, up);
  up = hn::IfThenElse(hn::Lt(up, least), least, up);
  return hn::Mul(SigmoidWeighted(gate, hn::Set(kF32, gating.alpha)),
                 hn::Add(up, hn::Set(kF32, gating.up_offset)));
}

template <typename T>
void GatedStrip(const Packed& x, const CpuMatrix& weights, const float* bias,
                const Gating& gating, const Strip& strip, const Rows& out) {
  float gates[kMaxBlockRows * kStripCols];
  float ups[kMaxBlockRows * kStripCols];
  MultiplyStrip(x, weights, 0, strip, gates);
  MultiplyStrip(x, weights, out.cols, strip, ups);
  const float* up_bias = bias == nullptr ? nullptr : bias + out.cols;
  for (int r = 0; r < strip.rows; ++r) {
    T* to = RowOf<T>(out, strip.first_row + r) + strip.first_col;
    for (int i = 0; i < strip.cols; i += kLanes) {
      Floats gate = Biased(gates + r * kStripCols, bias, strip, i);
      Floats up = Biased(ups + r * kStripCols, up_bias, strip, i);
      if constexpr (sizeof(T) == 2) {
        gate = RoundToBFloat16(gate);
        up = RoundToBFloat16(up);
      }
      Write(Gate(gating, gate, up), to, i, strip.cols);
    }
  }
}

}  // namespace

void MatMul(Context& context, Rows x, const CpuMatrix& weights,
            const float* bias, Rows out) {
  const Packed packed = Pack(context, x, weights);
  const auto run =
      out.dtype == DType::kFloat32 ? LinearStrip<float> : LinearStrip<uint16_t>;
  ForEachStrip(context, packed, out.cols, 1, [&](const Strip& strip) {
    run(packed, weights, bias, strip, out);
  });
}

void GatedMatMul(Context& context, Rows x, const CpuMatrix& weights,
                 const float* bias, const Gating& gating, Rows out) {
  const Packed packed = Pack(context, x, weights);
  const auto run =
      out.dtype == DType::kFloat32 ? GatedStrip<float> : GatedStrip<uint16_t>;
  ForEachStrip(context, packed, out.cols, 2, [&](const Strip& strip) {
    run(packed, weights, bias, gating, strip, out);
  });
}

}  // namespace baton::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::cpu {
namespace {

void CheckShapes(const Rows& x, const CpuMatrix& weights, int32_t outputs) {
  if (x.cols == weights.cols() && outputs == weights.rows()) return;
  throw std::invalid_argument("a product with " + std::to_string(x.cols) +
                              " inputs and " + std::to_string(outputs) +
                              " outputs was given weights of shape [" +
                              std::to_string(weights.rows()) + ", " +
                              std::to_string(weights.cols()) + "]");
}

}  // namespace

HWY_EXPORT(MatMul);
HWY_EXPORT(GatedMatMul);

void MatMul(Context& context, Rows x, const CpuMatrix& weights,
            const float* bias, Rows out) {
  CheckShapes(x, weights, out.cols);
  if (x.rows > 0) HWY_DYNAMIC_DISPATCH(MatMul)(context, x, weights, bias, out);
}

void GatedMatMul(Context& context, Rows x, const CpuMatrix& weights,
                 const float* bias, const Gating& gating, Rows out) {
  CheckShapes(x, weights, 2 * out.cols);
  if (x.rows == 0) return;
  HWY_DYNAMIC_DISPATCH(GatedMatMul)(context, x, weights, bias, gating, out);
}

}  // namespace baton::kernels::cpu
#endif  // HWY_ONCE
