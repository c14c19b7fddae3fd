// Sorts the (row, expert) pairs by expert, runs each expert on its rows with
// the ordinary products, and adds up each row's results.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/cpu/experts/kernels.h"

namespace baton::kernels::cpu {
namespace {

// The time that an element takes, in a matrix product's multiply-adds.
constexpr int64_t kElementCost = 16;
constexpr int32_t kSumCols = 256;

// A slot is a row of the workspace. An expert's slots are consecutive.
struct Slots {
  std::vector<int32_t> starts;   // For each held expert, and then the end.
  std::vector<int32_t> of_pair;  // -1 for padding, or an expert not held.
};

Slots AssignSlots(std::span<const int32_t> pairs, const ExpertShape& shape) {
  const int32_t held = shape.held_count();
  Slots slots = {std::vector<int32_t>(held + 1),
                 std::vector<int32_t>(pairs.size(), -1)};
  const auto index_of = [&](int32_t expert) {
    const int32_t index = expert - shape.held.first;
    return index < held ? index : -1;
  };
  for (const int32_t expert : pairs) {
    if (expert >= shape.experts) {
      throw std::invalid_argument("a row is routed to expert " +
                                  std::to_string(expert) + " of " +
                                  std::to_string(shape.experts));
    }
    if (index_of(expert) >= 0) ++slots.starts[index_of(expert) + 1];
  }
  std::partial_sum(slots.starts.begin(), slots.starts.end(),
                   slots.starts.begin());
  std::vector<int32_t> next = slots.starts;
  for (size_t pair = 0; pair < pairs.size(); ++pair) {
    const int32_t index = index_of(pairs[pair]);
    if (index >= 0) slots.of_pair[pair] = next[index]++;
  }
  return slots;
}

std::byte* At(const Rows& rows, int64_t row, int32_t col = 0) {
  return static_cast<std::byte*>(rows.data) +
         (row * rows.stride + col) * SizeOf(rows.dtype);
}

Rows Slice(const Rows& rows, int32_t first, int32_t count) {
  return {At(rows, first), rows.dtype, count, rows.cols, rows.stride};
}

void Combine(const MixArgs& args, int64_t row, const Rows& results,
             std::span<const int32_t> slots) {
  const float* weights = args.routes.weights + row * slots.size();
  for (int32_t col = 0; col < results.cols; col += kSumCols) {
    const int32_t count = std::min(kSumCols, results.cols - col);
    float sums[kSumCols] = {};
    float terms[kSumCols] = {};
    const auto add = [&](const Rows& from, int64_t from_row, float weight) {
      Convert(At(from, from_row, col), from.dtype, terms, DType::kFloat32,
              count);
      for (int32_t i = 0; i < kSumCols; ++i) sums[i] += weight * terms[i];
    };
    for (size_t i = 0; i < slots.size(); ++i) {
      if (slots[i] >= 0) add(results, slots[i], weights[i]);
    }
    if (args.shared.data != nullptr) add(args.shared, row, 1);
    Convert(sums, DType::kFloat32, At(args.out, row, col), args.out.dtype,
            count);
  }
}

}  // namespace

void MixExperts(Context& context, const ExpertShape& shape,
                std::span<const Expert> experts, const MixArgs& args) {
  const int32_t pairs = args.x.rows * shape.top_k;
  const Slots slots = AssignSlots(std::span(args.routes.experts, pairs), shape);
  const auto slots_of = [&](int64_t row) {
    return std::span(slots.of_pair).subspan(row * shape.top_k, shape.top_k);
  };
  // A slot holds its input, and later its result.
  const Rows wide = {args.workspace, shape.dtype, pairs, shape.hidden,
                     shape.hidden};
  const Rows gated = {At(wide, pairs), shape.dtype, pairs, shape.intermediate,
                      shape.intermediate};
  const int64_t row_cost = kElementCost * shape.top_k * shape.hidden;

  context.pool.For(args.x.rows, row_cost, [&](int64_t row, int) {
    for (const int32_t slot : slots_of(row)) {
      if (slot < 0) continue;
      std::memcpy(At(wide, slot), At(args.x, row),
                  shape.hidden * SizeOf(shape.dtype));
    }
  });
  for (int32_t index = 0; index < shape.held_count(); ++index) {
    const Expert& expert = experts[index];
    const int32_t first = slots.starts[index];
    const int32_t count = slots.starts[index + 1] - first;
    if (count == 0) continue;
    GatedMatMul(context, Slice(wide, first, count), *expert.gate_up, nullptr,
                args.gating, Slice(gated, first, count));
    MatMul(context, Slice(gated, first, count), *expert.down, nullptr,
           Slice(wide, first, count));
  }
  context.pool.For(args.x.rows, row_cost, [&](int64_t row, int) {
    Combine(args, row, wide, slots_of(row));
  });
}

}  // namespace baton::kernels::cpu
