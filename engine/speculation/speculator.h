// The part of a step's device work that speculation adds: drafts before the
// target runs, and verdicts after.
#ifndef BATON_ENGINE_SPECULATION_SPECULATOR_H_
#define BATON_ENGINE_SPECULATION_SPECULATOR_H_

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "engine/parallel/pace.h"
#include "engine/plan.h"
#include "engine/speculation/drafter.h"
#include "engine/step_inputs.h"

namespace baton {

// Calls only queue work. Used by one thread.
class Speculator {
 public:
  // `batch` and `sampling` lend their table and working memory, which drafts
  // are done with before the target needs them. The references outlive this.
  Speculator(const Plan& plan, const Drafter& drafter,
             const kernels::Batch& batch, const kernels::SampleArgs& sampling,
             kernels::Device& device, DeviceArena& arena);

  const Drafter& drafter() const { return drafter_; }
  const kernels::Verdict* verdicts() const { return verify_.verdicts; }

  absl::Status CaptureGraphs();

  // Makes the step's drafts. It cannot be captured.
  void Draft(const Step& step, const Pace& pace);
  // After Draft, brings them to the host. Once an event after this has been
  // reached, DraftsOf gives those of each of the step's entries.
  void DownloadDrafts(const Step& step);
  std::vector<std::vector<int32_t>> DraftsOf(const Step& step) const;

  // Points `batch` and `sampling`, which have room for the step's budget, at
  // rows for its drafts too. Returns what Settle takes.
  kernels::VerifyArgs Widen(const StepInputs::Arrays& inputs,
                            kernels::Batch& batch,
                            kernels::SampleArgs& sampling);
  // After sampling: accepts drafts, and brings the drafter up to date.
  void Settle(const kernels::Batch& batch, const kernels::VerifyArgs& args,
              kernels::Rows hidden);

 private:
  void QueueDraft(int32_t seqs, int32_t max_seq_length, int32_t number);

  kernels::Device& device_;
  const Drafter& drafter_;
  const int32_t max_seqs_;
  const int32_t max_drafts_;
  const int32_t max_length_;
  const kernels::Batch batch_;
  const kernels::Rows logits_;
  StepInputs inputs_;
  kernels::SampleResult* const drafts_;
  kernels::SampleResult* const host_drafts_;
  const kernels::VerifyArgs verify_;
  // By batch size, one for each draft.
  std::map<int32_t, std::vector<std::unique_ptr<kernels::Graph>>> graphs_;
};

}  // namespace baton

#endif  // BATON_ENGINE_SPECULATION_SPECULATOR_H_
