// Describes a rank's cache to kvtransfer/, which knows no model.
#ifndef BATON_WORKER_TRANSFERS_H_
#define BATON_WORKER_TRANSFERS_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/loaded_model.h"
#include "kernels/device.h"
#include "kvtransfer/service.h"
#include "worker/options.h"

namespace baton {

// Every rank of `group`, which is null for a worker of one, calls it once its
// pool is allocated; it waits for the others. Only rank 0 uses the result, and
// the others keep theirs for as long as the group lives. The references outlive
// it, and no other thread uses `device` during this call.
absl::StatusOr<std::unique_ptr<kvtransfer::TransferService>> StartTransfers(
    const LoadedModel& model, kernels::Device& device, group::Group* group,
    const WorkerOptions& options, uint64_t incarnation);

}  // namespace baton

#endif  // BATON_WORKER_TRANSFERS_H_
