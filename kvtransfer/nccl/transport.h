// Moves pages between GPUs with NCCL's send and receive, through a staging
// buffer on each, with one communicator for each pair of ranks.
//
// Why it cannot deadlock: a device only sends (prefill) or only receives
// (decode), one run at a time, from one thread. Decode posts its receive and
// only then asks for that run by number. So any send that prefill posts
// already has its receive at the head of the peer's queue.
//
// Nothing is received into the pool itself. A run whose request was cancelled
// completes and is discarded; one that times out aborts its communicator.
#ifndef BATON_KVTRANSFER_NCCL_TRANSPORT_H_
#define BATON_KVTRANSFER_NCCL_TRANSPORT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "kvtransfer/transport.h"

namespace baton::kvtransfer {

// `pool` is memory of `device`, which no other thread uses during this call;
// both outlive the result. Fails without a GPU or the NCCL library.
absl::StatusOr<std::unique_ptr<Transport>> OpenNcclTransport(
    const Pool& pool, kernels::Device& device);

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_NCCL_TRANSPORT_H_
