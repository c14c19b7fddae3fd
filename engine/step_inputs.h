// The arrays through which the device learns what a step holds.
#ifndef BATON_ENGINE_STEP_INPUTS_H_
#define BATON_ENGINE_STEP_INPUTS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/model/device_arena.h"
#include "engine/step.h"
#include "kernels/device.h"

namespace baton {

// One upload carries them all. Used by one thread.
class StepInputs {
 public:
  // On the device. They describe a step without its drafts.
  struct Arrays {
    const kernels::SampleParams* params;  // For each entry that samples.
    const int32_t* batch_rows;            // Likewise.
    const int32_t* seats;
    const int32_t* row_starts;
    const kernels::DraftClaim* claims;
    const kernels::DraftLimits* limits;
    const kernels::LogitBias* biases;
  };

  // `device` and `arena`, which reports any failure, outlive this.
  StepInputs(int32_t max_seqs, kernels::Device& device, DeviceArena& arena);

  // They depend on `seqs` alone, so a graph finds them where it was recorded
  // to.
  Arrays ArraysFor(int32_t seqs) const;
  // Pads `step` to `seqs` sequences. While the same requests go on generating,
  // nothing changes and nothing is copied.
  void Upload(const Step& step, int32_t seqs);

 private:
  kernels::Device& device_;
  std::vector<std::byte> on_host_;
  std::vector<std::byte> uploaded_;
  std::byte* on_device_;
};

}  // namespace baton

#endif  // BATON_ENGINE_STEP_INPUTS_H_
