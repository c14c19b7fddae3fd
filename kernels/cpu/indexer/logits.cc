// The indexer's logits. Lanes run along the keys, so a logit is one chain of
// scalar steps: through a head's elements, and then through the heads.
#include <algorithm>
#include <vector>

#include "kernels/cpu/indexer/kernels.h"
#include "kernels/indexer_rules.h"

// clang-format off
#include "kernels/cpu/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/indexer/logits.cc"
#include <hwy/foreach_target.h>
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileKeys = 16;  // Never straddle a page.
constexpr int kTileHeads = 8;
constexpr int kTaskRows = 16;
constexpr int kTaskKeys = 1024;

// Rows of one sequence, counted from the slice's first, and a span of keys.
struct Task {
  int32_t row;
  int32_t rows;
  int32_t begin;
  int32_t end;
};

std::vector<Task> ListTasks(const Batch& batch, int32_t top_k,
                            const IndexSlice& slice) {
  const int32_t* seats = batch.row_seats + slice.first_row;
  std::vector<Task> tasks;
  for (int32_t row = 0, rows = 0; row < slice.rows; row += rows) {
    rows = 1;
    if (PositionsSeen(batch, slice.first_row + row) <= top_k) continue;
    while (rows < kTaskRows && row + rows < slice.rows &&
           seats[row + rows] == seats[row]) {
      ++rows;
    }
    const int32_t end = batch.row_positions[slice.first_row + row] + rows;
    for (int32_t begin = 0; begin < end; begin += kTaskKeys) {
      tasks.push_back({row, rows, begin, std::min(end, begin + kTaskKeys)});
    }
  }
  return tasks;
}

// Adds kHeads heads' terms to a vector of logits. `keys` is [dim][kTileKeys].
template <int kHeads>
HWY_INLINE Floats AddHeads(const float* queries, const float* weights, int dim,
                           const float* keys, Floats logits) {
  Floats dots[kHeads];
#pragma GCC unroll 8
  for (int head = 0; head < kHeads; ++head) dots[head] = hn::Zero(kF32);
  for (int i = 0; i < dim; ++i) {
    const Floats key = Read(keys + i * kTileKeys);
#pragma GCC unroll 8
    for (int head = 0; head < kHeads; ++head) {
      dots[head] =
          hn::MulAdd(hn::Set(kF32, queries[head * dim + i]), key, dots[head]);
    }
  }
#pragma GCC unroll 8
  for (int head = 0; head < kHeads; ++head) {
    const auto positive = hn::Gt(dots[head], hn::Zero(kF32));
    logits = hn::MulAdd(hn::IfThenElseZero(positive, dots[head]),
                        hn::Set(kF32, weights[head]), logits);
  }
  return logits;
}

Floats SumOverHeads(const IndexerShape& shape, const float* queries,
                    const float* weights, const float* keys) {
  Floats logits = hn::Zero(kF32);
  int head = 0;
  for (; head + kTileHeads <= shape.heads; head += kTileHeads) {
    logits = AddHeads<kTileHeads>(queries + head * shape.dim, weights + head,
                                  shape.dim, keys, logits);
  }
  for (; head < shape.heads; ++head) {
    logits = AddHeads<1>(queries + head * shape.dim, weights + head, shape.dim,
                         keys, logits);
  }
  return logits;
}

int64_t ScratchFloats(const IndexerShape& shape) {
  return int64_t{shape.dim} * (2 * kTileKeys + kTaskRows * shape.heads);
}

void RunTask(const Batch& batch, const IndexerShape& shape,
             const IndexCache& cache, const IndexSlice& slice, const Task& task,
             float* scratch) {
  const int64_t dim = shape.dim;
  const int64_t heads = shape.heads;
  float* by_key = scratch;
  float* by_element = by_key + kTileKeys * dim;
  float* queries = by_element + kTileKeys * dim;
  WidenIndexVectors(shape,
                    static_cast<const std::byte*>(slice.queries) +
                        task.row * heads * IndexVectorBytes(shape),
                    task.rows * heads * dim, queries);

  const int32_t seat = batch.row_seats[slice.first_row + task.row];
  for (int32_t first = task.begin; first < task.end; first += kTileKeys) {
    const int count = std::min(kTileKeys, task.end - first);
    const IndexSlot slot = IndexSlotOf(cache, shape, batch.table, seat, first);
    WidenIndexVectors(shape, slot.key, count * dim, by_key);
    std::fill(by_key + count * dim, by_element, 0.0f);
    for (int key = 0; key < kTileKeys; ++key) {
      for (int64_t i = 0; i < dim; ++i) {
        by_element[i * kTileKeys + key] = by_key[key * dim + i];
      }
    }
    for (int64_t i = 0; i < task.rows; ++i) {
      const int64_t row = task.row + i;
      for (int key = 0; key < count; key += kLanes) {
        Floats logits =
            SumOverHeads(shape, queries + i * heads * dim,
                         slice.weights + row * heads, by_element + key);
        if (shape.quantization == Quantization::kFp8) {
          logits = hn::Mul(logits, Read(slot.scale, key, count));
        }
        Write(logits, slice.logits + row * slice.logits_stride + first, key,
              count);
      }
    }
  }
}

}  // namespace

void IndexLogits(Context& context, const Batch& batch,
                 const IndexerShape& shape, const IndexCache& cache,
                 const IndexSlice& slice) {
  const std::vector<Task> tasks = ListTasks(batch, shape.top_k, slice);
  if (tasks.empty()) return;
  const int64_t room = ScratchFloats(shape);
  float* scratch = context.scratch.Floats(context.pool.threads() * room);
  const int64_t cost =
      int64_t{tasks[0].rows} * tasks[0].end * shape.heads * shape.dim;
  context.pool.For(std::ssize(tasks), cost, [&](int64_t task, int thread) {
    RunTask(batch, shape, cache, slice, tasks[task], scratch + thread * room);
  });
}

}  // namespace baton::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::cpu {

HWY_EXPORT(IndexLogits);

void IndexLogits(Context& context, const Batch& batch,
                 const IndexerShape& shape, const IndexCache& cache,
                 const IndexSlice& slice) {
  HWY_DYNAMIC_DISPATCH(IndexLogits)(context, batch, shape, cache, slice);
}

}  // namespace baton::kernels::cpu
#endif  // HWY_ONCE
