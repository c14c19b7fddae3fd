// Moves pages over whatever UCX finds between two processes, in one of three
// ways:
//
//   mapped    UCX maps the peer's GPU pool here (CUDA IPC), and one kernel
//             copies any number of scattered pages.
//   in place  One-sided reads from pool to pool: host pools, and RDMA.
//   staged    Prefill gathers pages into pinned host memory, and decode reads
//             and scatters that: GPU pools without either of the above.
#ifndef BATON_KVTRANSFER_UCX_TRANSPORT_H_
#define BATON_KVTRANSFER_UCX_TRANSPORT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "kvtransfer/transport.h"

namespace baton::kvtransfer {

struct UcxOptions {
  // Listen on no other network interface.
  bool loopback_only = true;
  // Act as if UCX could not reach the pool, so that tests can stage on a CPU.
  bool always_stage = false;
};

// `pool` is memory of `device`; both outlive the result.
absl::StatusOr<std::unique_ptr<Transport>> OpenUcxTransport(
    const Pool& pool, kernels::Device& device, const UcxOptions& options);

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_UCX_TRANSPORT_H_
