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
#include "engine/model/decoder.h"
#include "engine/model/device_arena.h"
#include "engine/plan.h"
#include "engine/step.h"
#include "kernels/device.h"

namespace baton {

// Used by one thread. Token ids and lengths stay on the device, so a step can
// be launched before the one before it has finished.
class StepRunner {
 public:
  static constexpr int kMaxStepsInFlight = 2;
  using Results = std::span<const kernels::SampleResult>;

  // How far the oldest step has got.
  struct Progress {
    // It has finished; these are valid until the next Launch.
    std::optional<Results> results;
    // It goes on, but this many leading bytes of its pages are final.
    int64_t finished_bytes = 0;
  };

  // The most rows in any step: a chunk beside one row for every request.
  static int32_t MaxRows(const Plan& plan) {
    return plan.chunk_tokens + plan.max_running;
  }

  // Allocates from `arena`, which reports any failure. It, `device` and
  // `decoder` outlive the runner.
  StepRunner(const Plan& plan, kernels::Device& device, const Decoder& decoder,
             DeviceArena& arena);

  // Records steps of one row a sequence, at a range of batch sizes, so that
  // each then costs one launch.
  absl::Status CaptureGraphs();

  int steps_in_flight() const { return steps_in_flight_; }

  // Queues `step` and returns. Fewer than kMaxStepsInFlight are in flight.
  void Launch(const Step& step);

  // Empty if the oldest step gets no further within `timeout`. An error means
  // that the device has failed.
  absl::StatusOr<std::optional<Progress>> Collect(
      std::chrono::microseconds timeout);

 private:
  // What a step's launches depend on, besides the contents of `inputs_`.
  struct Shape {
    int32_t seqs = 0;
    int32_t rows = 0;
    int32_t samples = 0;
    int32_t max_seq_rows = 0;
    int32_t max_seq_length = 0;
  };
  struct InputLayout;
  struct Milestone {
    std::unique_ptr<kernels::Event> reached;
    Progress progress;
  };

  Shape GraphShape(int32_t seqs) const;
  void UpdateTable(const Step& step);
  void UploadInputs(const Step& step, const Shape& shape);
  void QueueOps(const Shape& shape, bool by_layer_group = false);

  kernels::Device& device_;
  const Decoder& decoder_;
  const int32_t max_seqs_;
  const int32_t max_context_;
  const int64_t bytes_per_token_;
  // By the number of layers run: the bytes of a page that are then final.
  const std::map<int32_t, int64_t> layer_groups_;

  // On the device. The table's lengths and pages are one array, for Scatter.
  kernels::SequenceTable table_;
  kernels::Patch* patches_;
  std::byte* inputs_;
  int32_t* row_seats_;
  int32_t* row_positions_;
  kernels::SampleResult* results_;
  kernels::Rows last_hidden_;
  kernels::Rows logits_;

  kernels::SampleResult* host_results_;  // A share for each step in flight.
  std::vector<std::byte> host_inputs_;
  std::map<int32_t, std::unique_ptr<kernels::Graph>> graphs_;  // By batch size.
  std::deque<Milestone> milestones_;
  int steps_in_flight_ = 0;
  int next_share_ = 0;
};

}  // namespace baton

#endif  // BATON_ENGINE_STEP_RUNNER_H_
