// The one operation that every collective is made of: each rank sends a block
// of rows to each member of its team, and stores or sums the blocks that it
// gets. Both back ends run these functions.
#ifndef BATON_KERNELS_EXCHANGE_H_
#define BATON_KERNELS_EXCHANGE_H_

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/batch.h"
#include "kernels/portable.h"

namespace baton::kernels {

// Lets a row pass only if it is routed to one of `held` experts, from `first`
// on.
struct RowFilter {
  const int32_t* experts = nullptr;  // [rows, top_k]. Null lets all pass.
  int32_t top_k = 0;
  int32_t first = 0;
  int32_t held = 0;
  // How `experts` and `first` move from member to member.
  int64_t experts_step = 0;
  int32_t first_step = 0;

  BATON_PORTABLE bool Passes(int32_t member, int64_t row) const {
    if (experts == nullptr) return true;
    const int32_t* list = experts + member * experts_step + row * top_k;
    bool passes = false;
    for (int32_t i = 0; i < top_k; ++i) {
      const int32_t expert = list[i] - first - member * first_step;
      passes |= expert >= 0 && expert < held;
    }
    return passes;
  }
};

// A block of rows for each member. Everything counts bytes.
struct Blocks {
  std::byte* data = nullptr;
  int64_t stride = 0;  // From row to row.
  int64_t step = 0;    // From member to member; 0 if all have the same block.
  // A member's rows end after limit - member * limit_step bytes, if that is
  // less than the exchange's width.
  int64_t limit = 0;
  int64_t limit_step = 0;
  RowFilter filter;

  BATON_PORTABLE int64_t LimitOf(int32_t member) const {
    return limit - member * limit_step;
  }
  BATON_PORTABLE bool Has(int32_t member, int64_t row, int64_t byte) const {
    return byte < LimitOf(member) && filter.Passes(member, row);
  }
  BATON_PORTABLE std::byte* At(int32_t member, int64_t row) const {
    return data + member * step + row * stride;
  }
};

// Weighs each member's attention by its share of the softmax's denominator.
struct MergeWeights {
  const float* log_sums = nullptr;  // [row][member][head]. Null: all weigh 1.
  int64_t stride = 0;
  int32_t heads = 0;
  int32_t head_bytes = 0;

  BATON_PORTABLE float Of(int32_t member, int32_t team, int64_t row,
                          int64_t byte) const {
    if (log_sums == nullptr) return 1;
    const float* logs = log_sums + row * stride + byte / head_bytes;
    const float own = logs[int64_t{member} * heads];
    if (own == -INFINITY) return 0;
    float inverse = 0;
    for (int64_t i = 0; i < team; ++i) inverse += expf(logs[i * heads] - own);
    return 1 / inverse;
  }
};

struct Exchange {
  // Ranks form teams of this many consecutive ones.
  int32_t team = 0;
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t width = 0;  // In bytes.
  Blocks from;        // Block i goes to member i.
  Blocks to;          // Block i comes from member i.

  // Whether all of `to`'s blocks are one, which gets the sum of what arrives,
  // member by member, and then of `plus` if that has data. A term that weighs
  // nothing is left out.
  bool sums = false;
  DType dtype = DType::kFloat32;
  MergeWeights weights;
  Rows plus;
};

// Adding it changes no bit of any number, which is not so of +0.
inline constexpr float kEmptySum = -0.0f;

}  // namespace baton::kernels

#endif  // BATON_KERNELS_EXCHANGE_H_
