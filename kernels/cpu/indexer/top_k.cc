// Finds the least logit that a row keeps, then collects positions in order.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>

#include "kernels/cpu/indexer/kernels.h"
#include "kernels/indexer_rules.h"

namespace baton::kernels::cpu {
namespace {

// The time that a logit takes, in a matrix product's multiply-adds.
constexpr int64_t kLogitCost = 256;

float Ranked(float logit) { return std::isnan(logit) ? -INFINITY : logit; }

// `logits` outnumber `chosen`, and start at position `first`.
void Choose(std::span<const float> logits, int32_t first, float* scratch,
            std::span<int32_t> chosen) {
  float* end = std::transform(logits.begin(), logits.end(), scratch, Ranked);
  float* last = scratch + chosen.size() - 1;
  std::nth_element(scratch, last, end, std::greater());
  const float least = *last;
  auto ties = std::count(scratch, last + 1, least);

  auto next = chosen.begin();
  for (int32_t i = 0; next != chosen.end(); ++i) {
    const float logit = Ranked(logits[i]);
    if (logit > least || (logit == least && ties-- > 0)) *next++ = first + i;
  }
}

}  // namespace

void IndexTopK(Context& context, const Batch& batch, int32_t top_k,
               const IndexSlice& slice, int32_t* selection) {
  int64_t most = 0;
  for (int32_t i = 0; i < slice.rows; ++i) {
    most = std::max<int64_t>(most, PositionsSeen(batch, slice.first_row + i));
  }
  float* scratch = context.scratch.Floats(context.pool.threads() * most);
  context.pool.For(slice.rows, most * kLogitCost, [&](int64_t i, int thread) {
    const int64_t row = slice.first_row + i;
    const int32_t seen = PositionsSeen(batch, static_cast<int32_t>(row));
    const std::span chosen(selection + row * top_k, top_k);
    if (seen <= top_k) {
      std::iota(chosen.begin(), chosen.begin() + seen, batch.first_key);
      std::fill(chosen.begin() + seen, chosen.end(), -1);
      return;
    }
    const float* logits = slice.logits + i * slice.logits_stride;
    Choose(std::span(logits + batch.first_key, seen), batch.first_key,
           scratch + thread * most, chosen);
  });
}

}  // namespace baton::kernels::cpu
