// The tokens that a step's constrained sequences may sample.
//
// They depend on the previous step's tokens and on this step's drafts, so the
// host works them out while the device runs this step's layers.
#ifndef BATON_ENGINE_STEP_MASKS_H_
#define BATON_ENGINE_STEP_MASKS_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "engine/sequence.h"
#include "kernels/sampling.h"

namespace baton {

// One sequence's need of masks. It can be met without the scheduler's lock.
struct MaskOrder {
  std::shared_ptr<Sequence> sequence;  // Only for what is the loop's own.
  int32_t entry = 0;                   // Its place in the step.
  int32_t seat = 0;
  int32_t position = 0;             // Of the first token that the step samples.
  std::vector<int32_t> new_tokens;  // Output that the constraint has not seen.
};

class StepMasks {
 public:
  StepMasks(int32_t seats, int32_t vocab_size);

  void Clear();
  // Adds a mask for the order's next token, and for the one after each draft up
  // to the first that the constraint refuses. The target cannot agree with that
  // draft, so no later row is used. An error means that the request must end.
  absl::Status Add(const MaskOrder& order, std::span<const int32_t> drafts);

  std::span<const kernels::MaskRange> ranges() const { return ranges_; }
  std::span<const uint32_t> bits() const { return bits_; }

 private:
  absl::Status AddRow(Constraint& constraint, kernels::MaskRange& range);

  const size_t words_;
  std::vector<kernels::MaskRange> ranges_;  // By seat.
  std::vector<uint32_t> bits_;
};

}  // namespace baton

#endif  // BATON_ENGINE_STEP_MASKS_H_
