// In place of transport.cc when CUDA or NCCL's header is missing.
#include "common/status.h"
#include "kvtransfer/nccl/transport.h"

namespace baton::kvtransfer {

absl::StatusOr<std::unique_ptr<Transport>> OpenNcclTransport(const Pool&,
                                                             kernels::Device&) {
  return Unimplemented(
      "--transport nccl needs a GPU, and a build with CUDA and NCCL");
}

}  // namespace baton::kvtransfer
