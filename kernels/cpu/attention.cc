// Causal attention over the paged cache, with an online softmax.
//
// Keys are taken in segments that start at fixed positions, left to right. A
// score adds its terms in the order of the head's elements, and an output adds
// its terms in the order of positions, stopping at its own. Queries that share
// a segment share only the loading of it, so grouping never changes a bit.
// Keys before a query's window have a weight of zero, which adds nothing.
//
// Under a selection, a row's blocks are put end to end and attended to as if
// they were its whole sequence. So are a rank's own slots of a dealt cache.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/cpu/block_sparse/kernels.h"
#include "kernels/cpu/kernels.h"
#include "kernels/kv_codec.h"

// clang-format off
#include "kernels/cpu/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include <hwy/foreach_target.h>
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSegment = 64;
// Pages hold a multiple of this many positions, so such a run is contiguous.
constexpr int kRun = 16;
constexpr int kRunsAhead = 2;  // That are being fetched.

// A tile's sums stay in registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kHas32Registers ? 4 : 2;
constexpr int kTileCols = kTileVectors * kLanes;

// The most queries that share a load of the cache.
constexpr int kTaskQueries = 96;

// Loading a key costs about as much as using it for this many queries.
constexpr int kLoadCost = 8;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct View {
  float* data;
  int stride;

  float* operator[](int row) const { return data + row * stride; }
  View From(int row, int col) const { return {(*this)[row] + col, stride}; }
};

// c[rows][kTileCols] = (add ? c : 0) + a[rows][depth] * b[depth][kTileCols],
// term by term. `rows` is at most kRows.
template <int kRows = kTileRows>
void MultiplyTile(View a, View b, int rows, int depth, bool add, View c) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return MultiplyTile<kRows - 1>(a, b, rows, depth, add, c);
  }
  constexpr int kSums = kRows * kTileVectors;
  Floats sums[kSums];
#pragma GCC unroll 32
  for (int i = 0; i < kSums; ++i) {
    sums[i] = add ? Read(c[i / kTileVectors] + i % kTileVectors * kLanes)
                  : hn::Zero(kF32);
  }
  for (int k = 0; k < depth; ++k) {
    Floats terms[kTileVectors];
#pragma GCC unroll 4
    for (int i = 0; i < kTileVectors; ++i) {
      terms[i] = Read(b[k] + i * kLanes);
      KeepInRegister(terms[i]);
    }
#pragma GCC unroll 32
    for (int i = 0; i < kSums; ++i) {
      sums[i] = hn::MulAdd(hn::Set(kF32, a[i / kTileVectors][k]),
                           terms[i % kTileVectors], sums[i]);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < kSums; ++i) {
    Write(sums[i], c[i / kTileVectors] + i % kTileVectors * kLanes);
  }
}

HWY_INLINE void Transpose(Floats (&square)[kLanes]) {
#pragma GCC unroll 4
  for (int done = 1; done < kLanes; done *= 2) {
    Floats next[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      next[i] = hn::ConcatEven(kF32, square[2 * i + 1], square[2 * i]);
      next[i + kLanes / 2] =
          hn::ConcatOdd(kF32, square[2 * i + 1], square[2 * i]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = next[i];
  }
}

// Sets to[element][key] for kLanes keys, and meanwhile fetches as many `ahead`.
template <typename T>
void TransposeKeys(const T* keys, const T* ahead, int head_dim, View to) {
  int i = 0;
  for (; i + kLanes <= head_dim; i += kLanes) {
    Floats square[kLanes];
#pragma GCC unroll 16
    for (int key = 0; key < kLanes; ++key) {
      square[key] = Read(keys + key * head_dim + i);
    }
    Prefetch(ahead + i * kLanes, kLanes * kLanes * sizeof(T));
    Transpose(square);
#pragma GCC unroll 16
    for (int j = 0; j < kLanes; ++j) Write(square[j], to[i + j]);
  }
  if (i == head_dim) return;
  T rest[kLanes * kLanes] = {};
  for (int key = 0; key < kLanes; ++key) {
    std::copy_n(keys + key * head_dim + i, head_dim - i, rest + key * kLanes);
  }
  TransposeKeys(rest, rest, kLanes, to.From(i, 0));
}

// Sets to[value][element], padded with zeros, for `count` values, and meanwhile
// fetches as many `ahead`.
template <typename T>
void WidenValues(const T* values, const T* ahead, int count, int head_dim,
                 View to) {
  for (int value = 0; value < count; ++value) {
    const T* from = values + value * head_dim;
    float* row = to[value];
    int i = 0;
    for (; i + kTileCols <= head_dim; i += kTileCols) {
      Prefetch(ahead + value * head_dim + i, kTileCols * sizeof(T));
#pragma GCC unroll 4
      for (int j = 0; j < kTileCols; j += kLanes) {
        Write(Read(from + i + j), row + i + j);
      }
    }
    for (; i < to.stride; i += kLanes) Write(Read(from, i, head_dim), row + i);
  }
}

struct Problem {
  const Batch& batch;
  const Rows& q;
  const KvCache& cache;
  const BlockSelection* selection;  // Null for dense attention.
  float scale;
  const Rows& out;
  const Rows& log_sums;
  int group;  // Query heads for each key head.
  int width;  // Of a head, padded to whole tiles.
};

// Consecutive queries of one sequence and key head. A sequence's queries are
// numbered row by row, and within a row by their place in the group. Under a
// selection, each row counts as a sequence.
struct Task {
  int first_row;  // Of the sequence.
  int head;
  int first_query;
  int queries;
};

template <typename T>
class TaskRunner {
 public:
  static size_t ScratchFloats(int width) {
    return (2 * kTaskQueries + 2 * kSegment + kLanes) * width +
           kTileRows * kSegment + kTaskQueries * kLanes;
  }

  TaskRunner(const Problem& problem, const Task& task, float* scratch)
      : problem_(problem),
        task_(task),
        head_dim_(problem.cache.head_dim),
        width_(problem.width),
        seat_(problem.batch.row_seats[task.first_row]),
        blocks_(problem.selection == nullptr
                    ? nullptr
                    : BlocksOf(*problem.selection, task.first_row, task.head)),
        decoded_{scratch, head_dim_},
        queries_{scratch + kLanes * width_, width_},
        outputs_{queries_[kTaskQueries], width_},
        values_{outputs_[kTaskQueries], width_},
        keys_{values_[kSegment], kSegment},
        scores_{keys_[width_], kSegment},
        totals_{scores_[kTileRows], kLanes} {}

  void Run() {
    if (blocks_ != nullptr) ListSelectedSlots();
    LoadQueries();
    const int length = lengths_[task_.queries - 1];
    for (int start = begins_[0] / kSegment * kSegment; start < length;
         start += kSegment) {
      if (blocks_ == nullptr &&
          problem_.cache.quantization == Quantization::kNone) {
        LoadSegment(start, length);
      } else {
        DecodeSegment(start, length);
      }
      // No query sees these, and they may hold NaN.
      std::fill(values_[0], values_[Hidden(0, start)], 0.0f);
      // Queries are in order of position: skip those that end earlier.
      const int first =
          std::upper_bound(lengths_, lengths_ + task_.queries, start) -
          lengths_;
      for (int query = first; query < task_.queries; query += kTileRows) {
        Attend(query, std::min(kTileRows, task_.queries - query), start);
      }
    }
    StoreOutputs();
  }

 private:
  int BatchRow(int query) const {
    return task_.first_row + (task_.first_query + query) / problem_.group;
  }

  int HeadOf(int query) const {
    return task_.head * problem_.group +
           (task_.first_query + query) % problem_.group;
  }

  T* HeadIn(const Rows& rows, int query) const {
    return RowOf<T>(rows, BatchRow(query)) + HeadOf(query) * head_dim_;
  }

  StoredVector Vector(int vector, int position) const {
    return VectorAt(problem_.cache, problem_.batch.table, seat_, vector,
                    position);
  }

  const T* Key(int position) const {
    return reinterpret_cast<const T*>(Vector(task_.head, position).elements);
  }

  void ListSelectedSlots() {
    const DealtSlots& dealt = problem_.cache.dealt;
    const int size = problem_.selection->block_size;
    const int length =
        KeysOf(problem_.batch, problem_.cache, task_.first_row).end;
    selected_.reserve(
        std::min<int64_t>(int64_t{problem_.selection->top_k} * size, length));
    for (int i = 0; i < problem_.selection->top_k && blocks_[i] >= 0; ++i) {
      const int first = blocks_[i] * size;
      const int end = std::min(dealt.OwnSlots(first + size), length);
      for (int slot = dealt.OwnSlots(first); slot < end; ++slot) {
        selected_.push_back(slot);
      }
    }
  }

  int SlotOf(int key) const {
    return blocks_ == nullptr ? key : selected_[key];
  }

  // How many of the segment's first keys lie before those that `query` sees.
  int Hidden(int query, int start) const {
    return std::clamp(begins_[query] - start, 0, kSegment);
  }

  KeyRange KeysSeenBy(int query) const {
    const KeyRange range =
        KeysOf(problem_.batch, problem_.cache, BatchRow(query));
    if (blocks_ == nullptr) return range;
    return {blocks_[0] == 0 ? range.begin : 0,
            static_cast<int32_t>(selected_.size())};
  }

  void LoadQueries() {
    const Floats scale = hn::Set(kF32, problem_.scale);
    for (int query = 0; query < task_.queries; ++query) {
      const T* from = HeadIn(problem_.q, query);
      for (int i = 0; i < width_; i += kLanes) {
        Write(hn::Mul(Read(from, i, head_dim_), scale), queries_[query] + i);
        Write(hn::Zero(kF32), outputs_[query] + i);
      }
      Write(hn::Zero(kF32), totals_[query]);
      largest_[query] = std::numeric_limits<float>::lowest();
      const KeyRange keys = KeysSeenBy(query);
      begins_[query] = keys.begin;
      lengths_[query] = keys.end;
    }
  }

  // Keys that no query sees are left as garbage, whose scores are discarded.
  void LoadSegment(int start, int length) {
    const int64_t value_offset =
        int64_t{problem_.cache.kv_heads} * problem_.cache.page_size * head_dim_;
    const int count = std::min(kSegment, length - start);
    for (int run = Hidden(0, start) / kRun * kRun; run < count; run += kRun) {
      const T* keys = Key(start + run);
      // Pages are scattered, so the hardware cannot see what is coming.
      const int later = start + run + kRunsAhead * kRun;
      const T* ahead = later < length ? Key(later) : keys;
      for (int key = 0; key < kRun; key += kLanes) {
        TransposeKeys(keys + key * head_dim_, ahead + key * head_dim_,
                      head_dim_, keys_.From(0, run + key));
      }
      WidenValues(keys + value_offset, ahead + value_offset,
                  std::min(kRun, count - run), head_dim_, values_.From(run, 0));
    }
  }

  // The same, key by key.
  void DecodeSegment(int start, int length) {
    const KvCache& cache = problem_.cache;
    const int count = std::min(kSegment, length - start);
    for (int key = Hidden(0, start); key < count; ++key) {
      const int slot = SlotOf(start + key);
      DecodeVector(cache, Vector(task_.head, slot), decoded_[key % kLanes]);
      DecodeVector(cache, Vector(cache.kv_heads + task_.head, slot),
                   values_[key]);
      std::fill(values_[key] + head_dim_, values_[key] + width_, 0.0f);
      if (key % kLanes == kLanes - 1 || key == count - 1) {
        TransposeKeys(decoded_[0], decoded_[0], head_dim_,
                      keys_.From(0, key / kLanes * kLanes));
      }
    }
  }

  // Folds the segment at `start` into `count` queries from `first` on.
  void Attend(int first, int count, int start) {
    int visible[kTileRows];
    for (int r = 0; r < count; ++r) {
      visible[r] = std::min(kSegment, lengths_[first + r] - start);
    }
    for (int key = 0; key < visible[count - 1]; key += kTileCols) {
      MultiplyTile(queries_.From(first, 0), keys_.From(0, key), count,
                   head_dim_, /*add=*/false, scores_.From(0, key));
    }
    for (int r = 0; r < count; ++r) {
      std::fill_n(scores_[r], Hidden(first + r, start), -kInfinity);
      Weigh(first + r, visible[r], scores_[r]);
    }
    // A weight of zero would not hide a later value that is infinite, so each
    // query drops out at its own position.
    for (int r = 0, key = 0; r < count; key = visible[r++]) {
      if (visible[r] == key) continue;
      for (int i = 0; i < width_; i += kTileCols) {
        MultiplyTile(scores_.From(r, key), values_.From(key, i), count - r,
                     visible[r] - key, /*add=*/true,
                     outputs_.From(first + r, i));
      }
    }
  }

  // Turns a query's scores into weights relative to its largest score so far,
  // and rescales what it has summed if that changes.
  void Weigh(int query, int visible, float* scores) {
    std::fill(scores + visible, scores + kSegment, -kInfinity);
    Floats most = hn::Set(kF32, largest_[query]);
#pragma GCC unroll 4
    for (int i = 0; i < kSegment; i += kLanes) {
      most = hn::Max(most, Read(scores + i));
    }
    Floats total = Read(totals_[query]);
    if (!hn::AllFalse(kF32, hn::Gt(most, hn::Set(kF32, largest_[query])))) {
      const float largest = MaxOf(most);
      const Floats shrink =
          ExpOfNonPositive(hn::Set(kF32, largest_[query] - largest));
      total = hn::Mul(total, shrink);
      for (int i = 0; i < width_; i += kLanes) {
        Write(hn::Mul(Read(outputs_[query] + i), shrink), outputs_[query] + i);
      }
      largest_[query] = largest;
    }
    const Floats largest = hn::Set(kF32, largest_[query]);
    for (int i = 0; i < visible; i += kLanes) {
      const Floats weights =
          ExpOfNonPositive(hn::Sub(Read(scores + i), largest));
      total = hn::Add(total, weights);
      Write(weights, scores + i);
    }
    Write(total, totals_[query]);
  }

  void StoreOutputs() {
    for (int query = 0; query < task_.queries; ++query) {
      const float sum = SumOf(Read(totals_[query]));
      const Floats total = hn::Set(kF32, sum == 0 ? 1 : sum);  // If no keys.
      T* to = HeadIn(problem_.out, query);
      for (int i = 0; i < head_dim_; i += kLanes) {
        Write(hn::Div(Read(outputs_[query] + i), total), to, i, head_dim_);
      }
      if (problem_.log_sums.data == nullptr) continue;
      RowOf<float>(problem_.log_sums, BatchRow(query))[HeadOf(query)] =
          largest_[query] + std::log(sum);
    }
  }

  const Problem& problem_;
  const Task task_;
  const int head_dim_;
  const int width_;
  const int32_t seat_;
  const int32_t* const blocks_;  // Null without a selection.
  const View decoded_;           // [kLanes keys][element]
  const View queries_;           // [query][element], scaled.
  const View outputs_;  // [query][element], not yet divided by the total.
  const View values_;   // [key of the segment][element]
  const View keys_;     // [element][key of the segment]
  const View scores_;   // [query of the tile][key of the segment]
  const View totals_;   // [query][lane], sums of weights.
  std::vector<int32_t> selected_;  // The slots of `blocks_` that the row sees.
  float largest_[kTaskQueries] = {};
  // Each query sees the keys from its begin up to its length.
  int begins_[kTaskQueries] = {};
  int lengths_[kTaskQueries] = {};
};

template <typename T>
void RunTasks(Context& context, const Problem& problem) {
  const Batch& batch = problem.batch;
  std::vector<Task> tasks;
  int64_t cost = 0;
  const auto add_tasks = [&](int head, int first_row, int end_row) {
    // Last queries first, so that the shortest tasks come at the end.
    for (int end = (end_row - first_row) * problem.group; end > 0;
         end -= kTaskQueries) {
      const int queries = std::min(kTaskQueries, end);
      tasks.push_back({first_row, head, end - queries, queries});
      const KeyRange keys = KeysOf(batch, problem.cache, end_row - 1);
      cost += int64_t{2} * problem.width * (queries + kLoadCost) *
              (keys.end - keys.begin);
    }
  };
  for (int head = 0; head < problem.cache.kv_heads; ++head) {
    if (problem.selection == nullptr) {
      for (int seq = 0; seq < batch.num_seqs; ++seq) {
        add_tasks(head, batch.row_starts[seq], batch.row_starts[seq + 1]);
      }
    } else {
      for (int row = 0; row < batch.row_starts[batch.num_seqs]; ++row) {
        add_tasks(head, row, row + 1);
      }
    }
  }
  if (tasks.empty()) return;
  const size_t floats = TaskRunner<T>::ScratchFloats(problem.width);
  float* scratch = context.scratch.Floats(floats * context.pool.threads());
  context.pool.For(
      tasks.size(), cost / tasks.size(), [&](int64_t task, int thread) {
        TaskRunner<T>(problem, tasks[task], scratch + thread * floats).Run();
      });
}

}  // namespace

void Attention(Context& context, const Batch& batch, Rows q,
               const KvCache& cache, const BlockSelection* selection,
               float scale, Rows out, Rows log_sums) {
  const int group = q.cols / (cache.kv_heads * cache.head_dim);
  const int width = RoundUp(cache.head_dim, kTileCols);
  (cache.dtype == DType::kFloat32
       ? RunTasks<float>
       : RunTasks<uint16_t>)(context, {batch, q, cache, selection, scale, out,
                                       log_sums, group, width});
}

}  // namespace baton::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::cpu {

HWY_EXPORT(Attention);

void Attention(Context& context, const Batch& batch, Rows q,
               const KvCache& cache, float scale, Rows out, Rows log_sums) {
  HWY_DYNAMIC_DISPATCH(Attention)(context, batch, q, cache, nullptr, scale, out,
                                  log_sums);
}

void AttendToBlocks(Context& context, const Batch& batch, Rows q,
                    const KvCache& cache, const BlockSelection& selection,
                    float scale, Rows out, Rows log_sums) {
  HWY_DYNAMIC_DISPATCH(Attention)(context, batch, q, cache, &selection, scale,
                                  out, log_sums);
}

}  // namespace baton::kernels::cpu
#endif  // HWY_ONCE
