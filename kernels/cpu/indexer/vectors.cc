// Turns projections into stored keys and queries. One thread does a whole row.
#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "kernels/cpu/indexer/kernels.h"
#include "kernels/indexer_rules.h"

namespace baton::kernels::cpu {
namespace {

// The time that an element takes, in a matrix product's multiply-adds.
constexpr int64_t kElementCost = 128;

void Read(const Rows& rows, int64_t row, int64_t col, std::span<float> to) {
  const int64_t offset = (row * rows.stride + col) * SizeOf(rows.dtype);
  Convert(static_cast<const std::byte*>(rows.data) + offset, rows.dtype,
          to.data(), DType::kFloat32, to.size());
}

void LayerNorm(const IndexKeyArgs& args, std::span<float> x) {
  const auto size = static_cast<float>(x.size());
  float sum = 0;
  for (const float value : x) sum += value;
  float squares = 0;
  for (float& value : x) {
    value -= sum / size;
    squares += value * value;
  }
  const float scale = 1 / std::sqrt(squares / size + args.norm_eps);
  for (size_t i = 0; i < x.size(); ++i) {
    x[i] = x[i] * scale * args.norm_weight[i] + args.norm_bias[i];
  }
}

void Rotate(const IndexerShape& shape, const float* rotations, int64_t position,
            std::span<float> x) {
  const int half = shape.rope_dim / 2;
  const float* cos = rotations + position * shape.rope_dim;
  const float* sin = cos + half;
  for (int i = 0; i < half; ++i) {
    const int first = shape.interleaved ? 2 * i : i;
    const int second = first + (shape.interleaved ? 1 : half);
    const float a = x[first];
    const float b = x[second];
    x[first] = a * cos[i] - b * sin[i];
    x[second] = b * cos[i] + a * sin[i];
  }
}

void Hadamard(std::span<float> x) {
  const int size = static_cast<int>(x.size());
  const int run = HadamardRun(size);
  for (int distance = 1; distance < run; distance *= 2) {
    for (int first = 0; first < size; first += 2 * distance) {
      for (int i = first; i < first + distance; ++i) {
        const float other = x[i + distance];
        x[i + distance] = x[i] - other;
        x[i] += other;
      }
    }
  }
  const float scale = 1 / std::sqrt(static_cast<float>(run));
  for (float& value : x) value *= scale;
}

// Returns the scale. Clobbers `x`.
float Store(const IndexerShape& shape, std::span<float> x, std::byte* to) {
  if (shape.quantization == Quantization::kNone) {
    Convert(x.data(), DType::kFloat32, to, shape.dtype, x.size());
    return 1;
  }
  Hadamard(x);
  float largest = 0;
  for (const float value : x) largest = std::max(largest, std::abs(value));
  const float scale = IndexScale(largest);
  for (const float value : x) *to++ = std::byte{FloatToFp8(value / scale)};
  return scale;
}

// Calls body(row, room for a vector) for each row below `rows`.
template <typename Body>
void ForEachRow(Context& context, int32_t rows, int32_t dim, int32_t vectors,
                const Body& body) {
  const int64_t room = RoundUp(dim, 16);  // No two threads share a cache line.
  float* scratch = context.scratch.Floats(context.pool.threads() * room);
  context.pool.For(rows, kElementCost * dim * vectors,
                   [&](int64_t row, int thread) {
                     body(static_cast<int32_t>(row),
                          std::span(scratch + thread * room, dim));
                   });
}

}  // namespace

void StoreIndexKeys(Context& context, const Batch& batch,
                    const IndexerShape& shape, const IndexKeyArgs& args,
                    const IndexCache& cache) {
  const auto store = [&](int32_t row, std::span<float> key) {
    if (!WritesCache(batch, row)) return;
    const int32_t position = batch.row_positions[row];
    Read(args.keys, row, 0, key);
    LayerNorm(args, key);
    Rotate(shape, args.rotations, position, key);
    const IndexSlot slot =
        IndexSlotOf(cache, shape, batch.table, batch.row_seats[row], position);
    const float scale = Store(shape, key, slot.key);
    if (shape.quantization == Quantization::kFp8) *slot.scale = scale;
  };
  ForEachRow(context, batch.num_rows, shape.dim, 1, store);
}

void PrepareIndexQueries(Context& context, const Batch& batch,
                         const IndexerShape& shape, const IndexQueryArgs& args,
                         const IndexSlice& slice) {
  const float factor = IndexWeightFactor(shape);
  const auto prepare = [&](int32_t index, std::span<float> query) {
    const int32_t row = slice.first_row + index;
    if (PositionsSeen(batch, row) <= shape.top_k) return;
    const int64_t first = int64_t{index} * shape.heads;
    const std::span weights(slice.weights + first, shape.heads);
    Read(args.weights, row, 0, weights);
    for (int64_t head = 0; head < shape.heads; ++head) {
      Read(args.queries, row, head * shape.dim, query);
      Rotate(shape, args.rotations, batch.row_positions[row], query);
      weights[head] *=
          factor * Store(shape, query,
                         static_cast<std::byte*>(slice.queries) +
                             (first + head) * IndexVectorBytes(shape));
    }
  };
  ForEachRow(context, slice.rows, shape.dim, shape.heads, prepare);
}

void WidenIndexVectors(const IndexerShape& shape, const void* from,
                       int64_t count, float* to) {
  if (shape.quantization == Quantization::kNone) {
    Convert(from, shape.dtype, to, DType::kFloat32, count);
    return;
  }
  static const std::array<float, 256> kValues = [] {
    std::array<float, 256> values;
    for (int code = 0; code < 256; ++code) values[code] = Fp8ToFloat(code);
    return values;
  }();
  const auto* codes = static_cast<const uint8_t*>(from);
  for (int64_t i = 0; i < count; ++i) to[i] = kValues[codes[i]];
}

}  // namespace baton::kernels::cpu
