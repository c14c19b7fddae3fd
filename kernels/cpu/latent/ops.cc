// Latent attention on the CPU. Every op widens its operands into a thread's
// scratch memory, works on them there as floats, and rounds once.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/latent/panels.h"
#include "kernels/fp8.h"
#include "kernels/latent_format.h"
#include "kernels/latent_ops.h"

namespace baton::kernels::cpu {
namespace {

// The softmax advances by this many of a row's keys, so the bits depend on it.
constexpr int kTileKeys = 32;
// These only divide the work.
constexpr int kTaskHeads = 32;
constexpr int kTaskRows = 128;

// Hands out a task's scratch memory.
class Arena {
 public:
  explicit Arena(float* memory) : next_(memory) {}

  Panel Take(int rows, int cols) {
    return {std::exchange(next_, next_ + int64_t{rows} * cols), rows, cols,
            cols};
  }

  Panel TakeZeros(int rows, int cols) {
    std::fill_n(next_, int64_t{rows} * cols, 0.0f);
    return Take(rows, cols);
  }

 private:
  float* next_;
};

// Calls body(task, arena) with room for `floats` in each arena.
template <typename Body>
void ForTasks(Context& context, int64_t tasks, int64_t cost, int64_t floats,
              const Body& body) {
  floats = RoundUp(floats, 16);
  float* memory = context.scratch.Floats(floats * context.pool.threads());
  context.pool.For(tasks, cost, [&](int64_t task, int thread) {
    body(static_cast<int>(task), Arena(memory + thread * floats));
  });
}

void* ElementAt(const Rows& rows, int64_t row, int64_t col) {
  return static_cast<std::byte*>(rows.data) +
         (row * rows.stride + col) * SizeOf(rows.dtype);
}

void Widen(const void* from, DType dtype, float* to, int count) {
  Convert(from, dtype, to, DType::kFloat32, count);
}

void Narrow(const float* from, void* to, DType dtype, int count) {
  Convert(from, DType::kFloat32, to, dtype, count);
}

// Fills `to` from the rectangle of `rows` that starts at (row, col).
Panel Load(const Rows& rows, int row, int col, const Panel& to) {
  for (int i = 0; i < to.rows; ++i) {
    Widen(ElementAt(rows, row + i, col), rows.dtype, to[i], to.cols);
  }
  return to;
}

Panel Load(const CpuMatrix& matrix, int row, const Panel& to) {
  for (int i = 0; i < to.rows; ++i) {
    Widen(matrix.Row(row + i), matrix.dtype(), to[i], to.cols);
  }
  return to;
}

void Save(const Panel& from, const Rows& rows, int row, int col) {
  for (int i = 0; i < from.rows; ++i) {
    Narrow(from[i], ElementAt(rows, row + i, col), rows.dtype, from.cols);
  }
}

void Rotate(const LatentRope& rope, int rope_dim, int64_t position,
            float* values) {
  const float* cos = rope.rotations + position * rope_dim;
  const float* sin = cos + rope_dim / 2;
  for (int i = 0; i < rope_dim / 2; ++i) {
    const auto [first, second] = PairOf(rope, rope_dim, i);
    const float x = values[first];
    const float y = values[second];
    values[first] = x * cos[i] - y * sin[i];
    values[second] = y * cos[i] + x * sin[i];
  }
}

void WriteToken(const LatentCache& cache, const float* values,
                std::byte* token) {
  if (cache.quantization == Quantization::kNone) {
    return Narrow(values, token, cache.dtype, cache.rank + cache.rope_dim);
  }
  std::fill_n(token,
              LatentBytesPerToken(cache.rank, cache.rope_dim, cache.dtype,
                                  cache.quantization),
              std::byte{0});
  auto* scales =
      reinterpret_cast<float*>(token + LatentScalesOffset(cache.rank));
  for (int first = 0; first < cache.rank; first += kLatentScaleGroup) {
    const int end = std::min(first + kLatentScaleGroup, cache.rank);
    uint32_t largest = 0;
    for (int i = first; i < end; ++i) {
      largest = std::max(largest, MagnitudeBits(values[i]));
    }
    const float scale = *scales++ = LatentScale(largest);
    for (int i = first; i < end; ++i) {
      token[i] = std::byte{FloatToFp8(values[i] / scale)};
    }
  }
  Narrow(values + cache.rank, token + LatentRopeOffset(cache.rank),
         DType::kBFloat16, cache.rope_dim);
}

void ReadToken(const LatentCache& cache, const std::byte* token,
               float* values) {
  if (cache.quantization == Quantization::kNone) {
    return Widen(token, cache.dtype, values, cache.rank + cache.rope_dim);
  }
  const auto* scales =
      reinterpret_cast<const float*>(token + LatentScalesOffset(cache.rank));
  for (int i = 0; i < cache.rank; ++i) {
    values[i] = Fp8ToFloat(static_cast<uint8_t>(token[i])) *
                scales[i / kLatentScaleGroup];
  }
  Widen(token + LatentRopeOffset(cache.rank), DType::kBFloat16,
        values + cache.rank, cache.rope_dim);
}

void Store(Context& context, const Batch& batch, const LatentStoreArgs& args,
           const LatentCache& cache) {
  const int width = cache.rank + cache.rope_dim;
  const auto store_row = [&](int row, Arena arena) {
    const int32_t position = batch.row_positions[row];
    if (!WritesCache(batch, row) || !cache.dealt.Owns(position)) return;
    float* values = Load(args.latents, row, 0, arena.Take(1, width)).data;
    const double squares =
        std::inner_product(values, values + cache.rank, values, 0.0);
    const float scale =
        1 / std::sqrt(static_cast<float>(squares / cache.rank) + args.norm_eps);
    for (int i = 0; i < cache.rank; ++i) {
      values[i] = values[i] * scale * args.norm[i];
    }
    Rotate(args.rope, cache.rope_dim, position, values + cache.rank);
    WriteToken(cache, values,
               LatentTokenAt(cache, batch.table, batch.row_seats[row],
                             cache.dealt.OwnSlots(position)));
  };
  ForTasks(context, batch.num_rows, int64_t{64} * width, width, store_row);
}

// Calls body(head, first row, rows, the head's `count` rows of `up` from
// `first` on, arena). The arena has room for the head's inputs and
// outputs.
template <typename Body>
void ForHeads(Context& context, const LatentShape& shape, int rows,
              const CpuMatrix& up, int first, int count, const Body& body) {
  const int64_t weights = int64_t{count} * shape.rank;
  const int64_t row_floats = count + shape.rank + shape.rope_dim;
  ForTasks(context, shape.heads * DivideUp(rows, kTaskRows),
           weights * std::min(rows + 8, kTaskRows),
           weights + kTaskRows * row_floats, [&](int task, Arena arena) {
             const int head = task % shape.heads;
             const int row = task / shape.heads * kTaskRows;
             const Panel head_weights =
                 Load(up, head * (shape.nope_dim + shape.value_dim) + first,
                      arena.Take(count, shape.rank));
             body(head, row, std::min(kTaskRows, rows - row), head_weights,
                  arena);
           });
}

void AbsorbQueries(Context& context, const Batch& batch,
                   const LatentShape& shape, const Rows& q, const CpuMatrix& up,
                   const LatentRope& rope, const Rows& out) {
  const auto absorb = [&](int head, int row, int rows, const Panel& keys,
                          Arena arena) {
    const int from = head * (shape.nope_dim + shape.rope_dim);
    const int to = head * (shape.rank + shape.rope_dim);
    const Panel sums = arena.TakeZeros(rows, shape.rank);
    MultiplyAdd(Load(q, row, from, arena.Take(rows, shape.nope_dim)), keys,
                sums);
    Save(sums, out, row, to);

    const Panel turned =
        Load(q, row, from + shape.nope_dim, arena.Take(rows, shape.rope_dim));
    for (int i = 0; i < rows; ++i) {
      Rotate(rope, shape.rope_dim, batch.row_positions[row + i], turned[i]);
    }
    Save(turned, out, row, to + shape.rank);
  };
  ForHeads(context, shape, batch.row_starts[batch.num_seqs], up, 0,
           shape.nope_dim, absorb);
}

void ExpandValues(Context& context, const LatentShape& shape, const Rows& x,
                  const CpuMatrix& up, const Rows& out) {
  const auto expand = [&](int head, int row, int rows, const Panel& values,
                          Arena arena) {
    const Panel sums = arena.Take(rows, shape.value_dim);
    MultiplyTransposed(
        Load(x, row, head * shape.rank, arena.Take(rows, shape.rank)), values,
        sums);
    Save(sums, out, row, head * shape.value_dim);
  };
  ForHeads(context, shape, x.rows, up, shape.nope_dim, shape.value_dim, expand);
}

// Some heads of one row, with an online softmax.
class HeadAttention {
 public:
  static int64_t Floats(const LatentCache& cache) {
    return int64_t{2 * kTaskHeads + kTileKeys} * (cache.rank + cache.rope_dim) +
           kTaskHeads * (kTileKeys + 1);
  }

  HeadAttention(const Panel& queries, int rank, float scale, Arena& arena)
      : queries_(queries),
        sums_(arena.TakeZeros(queries.rows, rank)),
        scores_(arena.Take(queries.rows, kTileKeys + 1)),
        scale_(scale) {
    std::ranges::fill(largest_, std::numeric_limits<float>::lowest());
  }

  void Add(const Panel& keys) {
    MultiplyTransposed(queries_, keys, scores_);
    for (int head = 0; head < queries_.rows; ++head) Weigh(head, keys.rows);
    MultiplyAdd(scores_, keys, sums_);
  }

  const Panel& Finish() {
    for (int head = 0; head < sums_.rows; ++head) {
      for (int i = 0; i < sums_.cols; ++i) sums_[head][i] /= totals_[head];
    }
    return sums_;
  }

  float LogSum(int head) const {
    return largest_[head] + std::log(totals_[head]);
  }

 private:
  // The largest score so far joins the others, and so becomes the factor for
  // what has been summed.
  void Weigh(int head, int count) {
    float* scores = scores_[head];
    for (int i = 0; i < count; ++i) scores[i] *= scale_;
    scores[count] = largest_[head];
    largest_[head] = *std::max_element(scores, scores + count + 1);
    for (int i = 0; i <= count; ++i) scores[i] -= largest_[head];
    Exponentiate(scores, count + 1);
    const float shrink = scores[count];
    totals_[head] =
        totals_[head] * shrink + std::accumulate(scores, scores + count, 0.0f);
    if (shrink == 1) return;
    for (int i = 0; i < sums_.cols; ++i) sums_[head][i] *= shrink;
  }

  const Panel queries_;
  const Panel sums_;
  const Panel scores_;
  const float scale_;
  float largest_[kTaskHeads];
  float totals_[kTaskHeads] = {};
};

void Attend(Context& context, const Batch& batch, const LatentAttendArgs& args,
            const LatentCache& cache) {
  const int width = cache.rank + cache.rope_dim;
  const int heads = args.q.cols / width;
  const int row_tasks = DivideUp(heads, kTaskHeads);
  const auto attend = [&](int task, Arena arena) {
    const int row = task / row_tasks;
    const int head = task % row_tasks * kTaskHeads;
    const Panel queries = arena.Take(std::min(kTaskHeads, heads - head), width);
    Widen(ElementAt(args.q, row, int64_t{head} * width), args.q.dtype,
          queries.data, queries.rows * width);
    HeadAttention attention(queries, cache.rank, args.scale, arena);

    const Panel keys = arena.Take(kTileKeys, width);
    const int count = CountLatentKeys(batch, args, cache, row);
    for (int first = 0; first < count; first += kTileKeys) {
      int seen = 0;
      for (int key = first; key < std::min(first + kTileKeys, count); ++key) {
        const int32_t position = LatentKeyPosition(args, row, key);
        if (position < batch.first_key) continue;
        ReadToken(
            cache,
            LatentTokenAt(cache, batch.table, batch.row_seats[row], position),
            keys[seen++]);
      }
      attention.Add(keys.First(seen));
    }
    Narrow(attention.Finish().data,
           ElementAt(args.out, row, int64_t{head} * cache.rank), args.out.dtype,
           queries.rows * cache.rank);
    if (args.log_sums.data == nullptr) return;
    for (int i = 0; i < queries.rows; ++i) {
      RowOf<float>(args.log_sums, row)[head + i] = attention.LogSum(i);
    }
  };
  ForTasks(context, int64_t{batch.row_starts[batch.num_seqs]} * row_tasks,
           int64_t{2} * width * (std::min(heads, kTaskHeads) + 8) *
               MostLatentKeys(args, cache, batch.max_seq_length),
           HeadAttention::Floats(cache), attend);
}

int32_t KeepOwnKeys(const DealtSlots& dealt, std::span<int32_t> keys) {
  int32_t kept = 0;
  for (const int32_t position : keys) {
    if (position >= 0 && dealt.Owns(position)) {
      keys[kept++] = dealt.OwnSlots(position);
    }
  }
  return kept;
}

class CpuLatentOps final : public LatentOps {
 public:
  explicit CpuLatentOps(Backend& backend) : backend_(backend) {}

  std::string Unsupported(const LatentShape& shape,
                          Quantization quantization) const override {
    return InvalidLatentShape(shape, quantization);
  }

  size_t WorkspaceBytes(const LatentShape&, int32_t) const override {
    return 0;
  }

  void Store(const Batch& batch, const LatentStoreArgs& args,
             const LatentCache& cache) override {
    backend_.Queue([=, &context = backend_.context] {
      cpu::Store(context, batch, args, cache);
    });
  }

  void AbsorbQueries(const Batch& batch, const LatentShape& shape, Rows q,
                     const Matrix& up, const LatentRope& rope,
                     Rows out) override {
    backend_.Queue([=, &up, &context = backend_.context] {
      cpu::AbsorbQueries(context, batch, shape, q,
                         static_cast<const CpuMatrix&>(up), rope, out);
    });
  }

  void KeepOwnKeys(int32_t rows, const DealtSlots& dealt, int32_t* selection,
                   int32_t top_k, int32_t* counts) override {
    backend_.Queue([=] {
      for (int64_t row = 0; row < rows; ++row) {
        counts[row] =
            cpu::KeepOwnKeys(dealt, std::span(selection + row * top_k, top_k));
      }
    });
  }

  void Attend(const Batch& batch, const LatentAttendArgs& args,
              const LatentCache& cache) override {
    backend_.Queue([=, &context = backend_.context] {
      cpu::Attend(context, InOwnSlots(batch, cache), args, cache);
    });
  }

  void ExpandValues(const LatentShape& shape, Rows x, const Matrix& up,
                    Rows out) override {
    backend_.Queue([=, &up, &context = backend_.context] {
      cpu::ExpandValues(context, shape, x, static_cast<const CpuMatrix&>(up),
                        out);
    });
  }

 private:
  Backend& backend_;
};

}  // namespace

std::unique_ptr<LatentOps> MakeLatentOps(Backend& backend) {
  return std::make_unique<CpuLatentOps>(backend);
}

}  // namespace baton::kernels::cpu
