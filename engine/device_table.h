// Keeps the device's table of sequences as the scheduler's steps describe it.
#ifndef BATON_ENGINE_DEVICE_TABLE_H_
#define BATON_ENGINE_DEVICE_TABLE_H_

#include <cstdint>

#include "engine/model/device_arena.h"
#include "engine/plan.h"
#include "engine/step.h"
#include "kernels/device.h"

namespace baton {

// Used by one thread.
class DeviceTable {
 public:
  // `arena`, which reports any failure, outlives this.
  DeviceTable(const Plan& plan, DeviceArena& arena);

  const kernels::SequenceTable& get() const { return table_; }

  // Queues the step's new sequences and pages.
  void Update(const Step& step);

 private:
  kernels::Device& device_;
  const int32_t max_seqs_;
  const int32_t window_tables_;
  const kernels::SequenceTable table_;
  kernels::Patch* const patches_;
};

}  // namespace baton

#endif  // BATON_ENGINE_DEVICE_TABLE_H_
