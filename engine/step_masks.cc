#include "engine/step_masks.h"

#include <algorithm>

#include "common/status.h"

namespace baton {

StepMasks::StepMasks(int32_t seats, int32_t vocab_size)
    : words_(kernels::MaskWords(vocab_size)), ranges_(seats) {}

void StepMasks::Clear() {
  std::ranges::fill(ranges_, kernels::MaskRange{});
  bits_.clear();
}

absl::Status StepMasks::Add(const MaskOrder& order,
                            std::span<const int32_t> drafts) {
  Constraint& constraint = *order.sequence->request.constraint;
  for (const int32_t token : order.new_tokens) {
    if (!constraint.Advance(token))
      return Internal("the output has left its grammar at token id {}", token);
  }
  kernels::MaskRange& range = ranges_[order.seat] = {
      .first = static_cast<int32_t>(bits_.size() / words_),
      .position = order.position};
  BATON_RETURN_IF_ERROR(AddRow(constraint, range));
  order.sequence->mask_failure = absl::OkStatus();
  int32_t advanced = 0;
  for (const int32_t draft : drafts) {
    if (!constraint.Advance(draft)) break;
    ++advanced;
    // Its mask is then empty, which matters only if the draft is accepted.
    order.sequence->mask_failure = AddRow(constraint, range);
    if (!order.sequence->mask_failure.ok()) break;
  }
  constraint.Retreat(advanced);
  return absl::OkStatus();
}

absl::Status StepMasks::AddRow(Constraint& constraint,
                               kernels::MaskRange& range) {
  bits_.resize(bits_.size() + words_);
  ++range.count;
  return constraint.FillMask(std::span(bits_).last(words_));
}

}  // namespace baton
