// Turns the scheduler's steps into device work.
#ifndef BATON_ENGINE_STEP_RUNNER_H_
#define BATON_ENGINE_STEP_RUNNER_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/device_table.h"
#include "engine/model/decoder.h"
#include "engine/model/device_arena.h"
#include "engine/parallel/pace.h"
#include "engine/plan.h"
#include "engine/prompt_scorer.h"
#include "engine/speculation/speculator.h"
#include "engine/step.h"
#include "engine/step_inputs.h"
#include "engine/step_masks.h"
#include "engine/step_timer.h"
#include "engine/vision/image_feeder.h"
#include "kernels/device.h"

namespace baton {

// Used by one thread. Token ids and lengths stay on the device, so a step can
// be launched before the one before it has finished.
class StepRunner {
 public:
  // The bound on a request's slots allows for no more.
  static constexpr int kMaxStepsInFlight = 2;

  // How far the oldest step has got.
  struct Progress {
    // It has finished; what this points to is valid until the step after the
    // next is launched.
    std::optional<StepResult> result;
    // It goes on, but this many leading bytes of its pages are final.
    int64_t finished_bytes = 0;
    // It waits for Sample. These are the drafts of each of its entries.
    std::optional<std::vector<std::vector<int32_t>>> drafts_to_mask;
  };

  // Allocates from `arena`, which reports any failure. The arguments but
  // `plan` outlive the runner. `drafter` and `images` may be null.
  StepRunner(const Plan& plan, kernels::Device& device, const Decoder& decoder,
             const Drafter* drafter, DeviceArena& arena,
             ImageFeeder* images = nullptr);

  // For a range of sizes, records steps in which every sequence generates, so
  // that each costs one launch and one more for each round of drafts; and the
  // layers of steps with short prompts.
  absl::Status CaptureGraphs();

  // The size of StepEntry::draft_state; 0 if the drafter keeps none.
  size_t draft_state_bytes() const {
    return states_.cols * SizeOf(states_.dtype);
  }
  int steps_in_flight() const { return steps_in_flight_; }
  bool has_room() const {
    return steps_in_flight_ < kMaxStepsInFlight && !unmasked_;
  }

  // Queues `step`, for which there is room, and returns. If an entry is masked,
  // it queues only the layers, and Collect asks for the masks once the step
  // before has finished.
  void Launch(const Step& step) { Launch(step, PaceOf({&step, 1})); }
  // The same beside other ranks' steps. `step` may then be empty.
  void Launch(const Step& step, const Pace& pace);
  // Queues the rest of that step, with the contents of a StepMasks.
  void Sample(std::span<const kernels::MaskRange> ranges,
              std::span<const uint32_t> bits);

  // Empty if the oldest step gets no further within `timeout`. An error means
  // that the device has failed.
  absl::StatusOr<std::optional<Progress>> Collect(
      std::chrono::microseconds timeout);

 private:
  using Clock = std::chrono::steady_clock;

  // What a step's launches depend on, besides the contents of `inputs_`. Rows
  // and samples count the whole budget of drafts.
  struct Shape {
    int32_t seqs = 0;
    int32_t rows = 0;
    int32_t samples = 0;
    int32_t max_seq_rows = 0;
    int32_t max_seq_length = 0;
  };
  // Where one step's results arrive on the host.
  struct Share {
    kernels::SampleResult* results = nullptr;
    kernels::Verdict* verdicts = nullptr;
    kernels::SampleResult* scores = nullptr;
    char* states = nullptr;
  };
  struct Milestone {
    std::unique_ptr<kernels::Event> reached;
    Progress progress;
    Share share;
    Clock::time_point launched;
  };
  // What sampling needs of a step whose layers have been queued.
  struct Pass {
    kernels::Batch batch;
    kernels::Rows hidden;
    kernels::SampleArgs sampling;
    kernels::VerifyArgs verify;
    kernels::SampleArgs scoring;
    bool only_samples = false;  // `hidden` has a row for each, and no other.
  };
  struct LayerGroup {
    kernels::Range layers;
    int64_t finished_bytes = 0;  // Of a page, after any group but the last.
  };
  // The head is left out, since it depends on how many rows sample.
  struct PromptGraph {
    Pass pass;
    std::vector<std::unique_ptr<kernels::Graph>> groups;
  };
  struct Unmasked {
    Step step;
    Pass pass;
    Clock::time_point launched;
  };

  static std::vector<LayerGroup> GroupLayers(const Plan& plan);

  Shape ShapeOf(const Step& step, const Pace& pace) const;
  Shape GraphShape(int32_t rows, int32_t max_seq_rows) const;
  absl::Status CaptureSteps(int32_t drafts);
  absl::Status CapturePrompts(int32_t rows);
  const PromptGraph* PromptGraphFor(const Pace& pace) const;
  void* StateOf(int32_t seat) const;
  void UploadDraftStates(const Step& step);
  kernels::Batch FeedImages(const Step& step);
  Pass BeginPass(kernels::Batch batch, const Shape& shape);
  void QueueLayers(const Pass& pass, const LayerGroup& group);
  // From `graph`, unless it is null.
  void QueueAllLayers(const Step& step, const Pass& pass,
                      const PromptGraph* graph);
  void FinishLayers(Pass& pass);
  void QueueHead(const Pass& pass);
  void QueueSampling(const Pass& pass, const kernels::SampleArgs& all);
  void QueueResults(const Step& step, int32_t samples,
                    const kernels::SampleArgs& scoring,
                    Clock::time_point launched);
  StepResult Download(const Step& step, int32_t samples, const Share& share);

  kernels::Device& device_;
  const Decoder& decoder_;
  ImageFeeder* const images_;
  const int32_t max_seqs_;
  const int32_t max_drafts_;
  const int64_t bytes_per_token_;
  const std::vector<LayerGroup> layer_groups_;
  const std::vector<int32_t> prompt_graph_sizes_;

  // On the device.
  DeviceTable table_;
  kernels::Batch batch_;
  kernels::SampleArgs sampling_;
  kernels::Rows last_hidden_;
  kernels::Rows states_;
  kernels::MaskRange* mask_ranges_;
  uint32_t* mask_bits_;
  StepInputs inputs_;
  std::optional<PromptScorer> scorer_;
  std::optional<Speculator> speculator_;

  // Without drafts and with them, by rows. Some ops have a quicker kernel for
  // one row a sequence.
  std::map<int32_t, std::unique_ptr<kernels::Graph>> graphs_[2];
  std::map<int32_t, PromptGraph> prompt_graphs_;  // By rows.
  Share shares_[kMaxStepsInFlight];
  int next_share_ = 0;
  std::deque<Milestone> milestones_;
  std::optional<Unmasked> unmasked_;  // The newest step, until Sample.
  int steps_in_flight_ = 0;
  StepTimer timer_{device_};
  Clock::time_point last_finish_;
};

}  // namespace baton

#endif  // BATON_ENGINE_STEP_RUNNER_H_
