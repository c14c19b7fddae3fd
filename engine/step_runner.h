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

  int steps_in_flight() const { return static_cast<int>(in_flight_.size()); }

  // Queues `step` and returns. Fewer than kMaxStepsInFlight are in flight.
  void Launch(const Step& step);

  // The oldest step's results, valid until the next Launch; or empty if it is
  // still running after `timeout`. An error means that the device has failed.
  absl::StatusOr<std::optional<Results>> Collect(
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
  struct InFlight {
    std::unique_ptr<kernels::Event> done;
    Results results;
  };

  Shape GraphShape(int32_t seqs) const;
  void UpdateTable(const Step& step);
  void UploadInputs(const Step& step, const Shape& shape);
  void QueueOps(const Shape& shape);

  kernels::Device& device_;
  const Decoder& decoder_;
  const int32_t max_seqs_;
  const int32_t max_context_;

  // On the device. The table's lengths and pages are one array, for Scatter.
  kernels::SequenceTable table_;
  kernels::Patch* patches_;
  std::byte* inputs_;
  int32_t* row_seats_;
  int32_t* row_positions_;
  kernels::SampleResult* results_;

  kernels::SampleResult* host_results_;  // A share for each step in flight.
  std::vector<std::byte> host_inputs_;
  std::map<int32_t, std::unique_ptr<kernels::Graph>> graphs_;  // By batch size.
  std::deque<InFlight> in_flight_;
  int next_share_ = 0;
};

}  // namespace baton

#endif  // BATON_ENGINE_STEP_RUNNER_H_
