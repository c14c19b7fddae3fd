// Pulls pages with UCX's one-sided reads, over whatever UCX finds between the
// two processes: shared memory, CUDA IPC, TCP or RDMA.
#ifndef BATON_KVTRANSFER_UCX_TRANSPORT_H_
#define BATON_KVTRANSFER_UCX_TRANSPORT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "kvtransfer/transport.h"

namespace baton::kvtransfer {

// Registers `pool`, which is memory of `device`; both outlive the result. With
// `loopback_only`, UCX listens on no other network interface.
absl::StatusOr<std::unique_ptr<Transport>> OpenUcxTransport(
    const Pool& pool, kernels::Device& device, bool loopback_only);

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_UCX_TRANSPORT_H_
