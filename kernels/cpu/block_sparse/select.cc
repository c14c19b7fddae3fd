// Scores blocks and selects them. One thread does the whole of a row.
#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/cpu/block_sparse/kernels.h"
#include "kernels/kv_codec.h"

namespace baton::kernels::cpu {
namespace {

// Separate sums, so that the compiler may use vectors without reordering.
float Dot(const float* a, const float* b, int64_t size) {
  constexpr int kSums = 16;
  float sums[kSums] = {};
  int64_t i = 0;
  for (; i + kSums <= size; i += kSums) {
    for (int j = 0; j < kSums; ++j) sums[j] += a[i + j] * b[i + j];
  }
  for (; i < size; ++i) sums[0] += a[i] * b[i];
  return std::reduce(sums, sums + kSums);
}

// One thread's memory, allocated before the loop because that must not throw.
class Selector {
 public:
  Selector(const Batch& batch, const Rows& queries, const KvCache& keys,
           int32_t local_blocks, const BlockSelection& selection,
           int64_t max_blocks)
      : batch_(batch),
        rows_(queries),
        keys_(keys),
        local_blocks_(local_blocks),
        selection_(selection),
        heads_(queries.cols / keys.head_dim),
        queries_(queries.cols),
        key_(keys.head_dim),
        scores_(heads_ * max_blocks),
        order_(max_blocks) {}

  void Run(int32_t row) {
    std::fill_n(BlocksOf(selection_, row, 0), heads_ * selection_.top_k, -1);
    if (batch_.row_seats[row] < 0) return;
    const int32_t blocks =
        batch_.row_positions[row] / selection_.block_size + 1;
    const int32_t local = std::min(local_blocks_, blocks);
    const int32_t contenders = blocks - local;
    const int32_t winners = std::min(selection_.top_k - local, contenders);
    if (winners < contenders) Score(row, contenders);
    for (int32_t head = 0; head < heads_; ++head) {
      const auto first = order_.begin();
      std::iota(first, first + contenders, 0);
      if (winners < contenders) {
        std::nth_element(first, first + winners, first + contenders,
                         [&](int32_t a, int32_t b) {
                           const float left = scores_[a * heads_ + head];
                           const float right = scores_[b * heads_ + head];
                           return left != right ? left > right : a < b;
                         });
        std::sort(first, first + winners);
      }
      int32_t* out =
          std::copy_n(first, winners, BlocksOf(selection_, row, head));
      std::iota(out, out + local, contenders);
    }
  }

 private:
  void Score(int32_t row, int32_t blocks) {
    const int64_t dim = keys_.head_dim;
    Convert(static_cast<const std::byte*>(rows_.data) +
                row * rows_.stride * SizeOf(rows_.dtype),
            rows_.dtype, queries_.data(), DType::kFloat32, rows_.cols);
    std::fill_n(scores_.begin(), blocks * heads_,
                -std::numeric_limits<float>::infinity());
    const int32_t end =
        std::min(blocks * selection_.block_size, batch_.row_positions[row] + 1);
    for (int32_t position = batch_.first_key; position < end; ++position) {
      DecodeVector(
          keys_,
          VectorAt(keys_, batch_.table, batch_.row_seats[row], 0, position),
          key_.data());
      float* scores = &scores_[position / selection_.block_size * heads_];
      for (int64_t head = 0; head < heads_; ++head) {
        // In this order, std::max passes over NaN.
        scores[head] = std::max(scores[head],
                                Dot(&queries_[head * dim], key_.data(), dim));
      }
    }
  }

  const Batch& batch_;
  const Rows& rows_;
  const KvCache& keys_;
  const int32_t local_blocks_;
  const BlockSelection& selection_;
  const int64_t heads_;
  std::vector<float> queries_;
  std::vector<float> key_;
  std::vector<float> scores_;  // [block][head]
  std::vector<int32_t> order_;
};

}  // namespace

void SelectBlocks(Context& context, const Batch& batch, Rows queries,
                  const KvCache& index_keys, int32_t local_blocks,
                  const BlockSelection& selection) {
  if (batch.num_rows == 0) return;
  const int64_t length =
      1 + *std::max_element(batch.row_positions,
                            batch.row_positions + batch.num_rows);
  std::vector selectors(
      context.pool.threads(),
      Selector(batch, queries, index_keys, local_blocks, selection,
               DivideUp(length, selection.block_size)));
  context.pool.For(batch.num_rows, length * queries.cols,
                   [&](int64_t row, int thread) {
                     selectors[thread].Run(static_cast<int32_t>(row));
                   });
}

}  // namespace baton::kernels::cpu
