// The dot products of some rows of activations with a strip of weights. Highway
// includes this once for each instruction set.
//
// A dot product's lanes run along the inputs: each lane adds its terms in
// order, then one fixed tree adds the lanes. That suits row-major weights,
// which can therefore stay in their file, and it is the same for a tile of any
// height, so one row and a thousand give the same bits.
#if defined(BATON_KERNELS_CPU_DOT_PRODUCTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CPU_DOT_PRODUCTS_INL_H_
#undef BATON_KERNELS_CPU_DOT_PRODUCTS_INL_H_
#else
#define BATON_KERNELS_CPU_DOT_PRODUCTS_INL_H_
#endif

#include <algorithm>
#include <span>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::cpu::HWY_NAMESPACE::dot {

// A tile's sums stay in registers.
inline constexpr int kTileRows = kHas32Registers ? 6 : 3;
inline constexpr int kTileCols = 4;
// A strip's weights stay in the cache while tiles of rows pass by.
inline constexpr int kStripCols = 16;

inline constexpr int kLookAheadBytes = 4096;

// What a lane multiplies.
enum class Terms {
  kFloats,
  kWidened,  // Two floats by two bfloat16 weights, one after the other.
  kPairs,    // Two bfloat16 by two bfloat16, in one instruction.
};

inline Terms TermsOf(const Rows& x, const CpuMatrix& weights) {
  if (weights.dtype() == DType::kFloat32) return Terms::kFloats;
  return x.dtype == DType::kBFloat16 && MultipliesPairs() ? Terms::kPairs
                                                          : Terms::kWidened;
}

// The vectors of activations that meet one vector of weights.
constexpr int PartsOf(Terms terms) { return terms == Terms::kWidened ? 2 : 1; }

// Activations in the order in which tiles read them:
// [tile][vector of inputs][row of the tile][lane]. For kWidened, vectors of
// even and odd inputs alternate, since weights are cheapest to widen that way.
struct Packed {
  Terms terms;
  int64_t width;  // The lanes of a row, which is padded with zeros.
  float* data;
};

inline int64_t PackedWidth(Terms terms, int cols) {
  return RoundUp(cols, 2 * kLanes) / (terms == Terms::kPairs ? 2 : 1);
}

template <typename T>
void PackRow(Terms terms, const T* from, int cols, float* to, int stride) {
  for (int i = 0; i < cols; i += 2 * kLanes, to += stride) {
    if constexpr (sizeof(T) == 2) {
      if (terms == Terms::kPairs) {
        Write(ReadPairs(from, i, cols), to);
        continue;
      }
    }
    const bool alternate = terms == Terms::kWidened;
    const Floats low = Read(from, i, cols);
    const Floats high = Read(from, i + kLanes, cols);
    Write(alternate ? hn::ConcatEven(kF32, high, low) : low, to);
    to += stride;
    Write(alternate ? hn::ConcatOdd(kF32, high, low) : high, to);
  }
}

template <typename T>
void PackTile(const Rows& x, int first_row, const Packed& packed) {
  const int height = std::min(kTileRows, x.rows - first_row);
  for (int r = 0; r < height; ++r) {
    PackRow(packed.terms, RowOf<T>(x, first_row + r), x.cols,
            packed.data + first_row * packed.width + r * kLanes,
            height * kLanes);
  }
}

struct WeightStrip {
  // With 16 registers there is none to spare for this mask, but the compiler
  // would spill sums to keep a constant in one.
  Floats odd_mask;
  const std::byte* rows[kStripCols];
  int cols;
  size_t whole_bytes;  // Of a row, in whole vectors.
  bool has_tail;
  std::byte tails[kStripCols][kVectorBytes];  // The rest, padded with zeros.
  // Rows are too short for the hardware to see what is coming, so each step of
  // a tile fetches from `ahead`, and moves it on by `pace`.
  const std::byte* ahead;
  size_t pace;
};

// Adds the terms of one vector of each of kCols rows of weights, from `first`.
template <Terms kTerms, int kCols, int kRows>
HWY_INLINE void Accumulate(const float* x,
                           const std::byte* const (&weights)[kTileCols],
                           int first, size_t offset, const Floats& odd_mask,
                           Floats (&sums)[kRows][kTileCols]) {
  constexpr int kParts = PartsOf(kTerms);
#pragma GCC unroll 2
  for (int part = 0; part < kParts; ++part) {
    Floats inputs[kRows];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      inputs[r] = Read(x + (part * kRows + r) * kLanes);
      KeepInRegister(inputs[r]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kCols; ++i) {
      const int c = first + i;
      Floats weight = ReadBits(weights[c] + offset);
      if constexpr (kTerms == Terms::kWidened) {
        weight = part == 0 ? WidenEven(weight) : hn::And(weight, odd_mask);
        // Makes the compiler reload the weights and the mask when it next needs
        // them. A lone row has registers to spare.
        if constexpr (kRows > 1) asm volatile("" ::: "memory");
      }
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        if constexpr (kTerms == Terms::kPairs) {
          sums[r][c] = MulAddPairs(inputs[r], weight, sums[r][c]);
        } else {
          sums[r][c] = hn::MulAdd(inputs[r], weight, sums[r][c]);
        }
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

// Multiplies one tile of rows, `rows` being at most kRows, by the whole strip.
template <Terms kTerms, int kRows = kTileRows>
void MultiplyRows(const float* tile, int rows, WeightStrip& strip, float* out) {
  if constexpr (kRows > 1) {
    if (rows < kRows) {
      return MultiplyRows<kTerms, kRows - 1>(tile, rows, strip, out);
    }
  }
  const size_t whole_bytes = strip.whole_bytes;
  // A lone row waits for memory, which is quickest when read in order.
  constexpr int kCols = kRows == 1 ? 1 : kTileCols;
  const size_t pace = strip.pace * kCols / kTileCols;
  const std::byte* ahead = strip.ahead;
  for (int col = 0; col < strip.cols; col += kTileCols) {
    Floats sums[kRows][kTileCols];
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kTileCols; ++i) {
      sums[i / kTileCols][i % kTileCols] = hn::Zero(kF32);
    }
    const std::byte* const weights[] = {strip.rows[col], strip.rows[col + 1],
                                        strip.rows[col + 2],
                                        strip.rows[col + 3]};
#pragma GCC unroll 4
    for (int c = 0; c < kTileCols; c += kCols) {
      const float* x = tile;
      for (size_t offset = 0; offset < whole_bytes; offset += kVectorBytes) {
        Prefetch(ahead, kCols * kVectorBytes);
        ahead += pace;
        Accumulate<kTerms, kCols>(x, weights, c, offset, strip.odd_mask, sums);
        x += PartsOf(kTerms) * kRows * kLanes;
      }
      if (!strip.has_tail) continue;
      const auto* tails = strip.tails + col;
      Accumulate<kTerms, kCols>(x, {tails[0], tails[1], tails[2], tails[3]}, c,
                                0, strip.odd_mask, sums);
    }
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      StoreSums(sums[r], out + r * kStripCols + col);
    }
  }
  strip.ahead = ahead;
}

inline auto MultiplierOf(Terms terms) {
#if HWY_TARGET == HWY_AVX3
  if (terms == Terms::kPairs) return &MultiplyRows<Terms::kPairs>;
#endif
  return terms == Terms::kFloats ? &MultiplyRows<Terms::kFloats>
                                 : &MultiplyRows<Terms::kWidened>;
}

// A part of the output. `first_row` starts a tile.
struct Strip {
  int first_row;
  int rows;
  int first_col;
  int cols;  // At most kStripCols.
};

// Sets `out`, [strip.rows][kStripCols], to the strip's dot products, taking
// the weights' rows from `first_weight` on.
inline void MultiplyStrip(const Packed& x, const CpuMatrix& matrix,
                          int first_weight, const Strip& strip, float* out) {
  const size_t tail_bytes = matrix.row_bytes() % kVectorBytes;
  WeightStrip weights;  // Clearing it all would take too long.
  weights.odd_mask = OddMask();
  weights.cols = strip.cols;
  weights.whole_bytes = matrix.row_bytes() - tail_bytes;
  weights.has_tail = tail_bytes > 0;
  const int first = first_weight + strip.first_col;
  if (matrix.quantized()) {
    thread_local std::vector<float> decoded;
    const int64_t inputs = matrix.cols();
    decoded.resize(kStripCols * inputs);
    for (int c = 0; c < strip.cols; ++c) {
      weights.rows[c] = matrix.Decode(first + c, &decoded[c * inputs]);
    }
  } else {
    matrix.ListRows(first, std::span(weights.rows).first(strip.cols));
  }
  // A tile that overhangs the edge repeats the last row.
  std::fill(weights.rows + strip.cols, weights.rows + kStripCols,
            weights.rows[strip.cols - 1]);
  for (int c = 0; weights.has_tail && c < kStripCols; ++c) {
    std::memset(weights.tails[c], 0, kVectorBytes);
    std::memcpy(weights.tails[c], weights.rows[c] + weights.whole_bytes,
                tail_bytes);
  }
  // One tile of rows streams the weights. More share the fetching of the next
  // strip among them.
  const int tiles = DivideUp(strip.rows, kTileRows);
  weights.ahead = weights.rows[0] + kLookAheadBytes +
                  (tiles == 1 ? kTileCols : kStripCols) * matrix.row_bytes();
  weights.pace = DivideUp(kTileCols * kVectorBytes, tiles);

  const auto multiply = MultiplierOf(x.terms);
  for (int row = 0; row < strip.rows; row += kTileRows) {
    multiply(x.data + (strip.first_row + row) * x.width,
             std::min(kTileRows, strip.rows - row), weights,
             out + row * kStripCols);
  }
}

}  // namespace baton::kernels::cpu::HWY_NAMESPACE::dot
HWY_AFTER_NAMESPACE();

#endif  // BATON_KERNELS_CPU_DOT_PRODUCTS_INL_H_
