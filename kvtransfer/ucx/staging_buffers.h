// Pinned host buffers, registered with UCX, that links borrow.
#ifndef BATON_KVTRANSFER_UCX_STAGING_BUFFERS_H_
#define BATON_KVTRANSFER_UCX_STAGING_BUFFERS_H_

#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/device.h"
#include "kvtransfer/ucx/context.h"

namespace baton::kvtransfer {

// A buffer is reused but never freed, because a peer that has lost its session
// may still be reading it. There are at most two for each open link.
// Thread-safe. It outlives its loans, and the context too.
class StagingBuffers {
 public:
  using Loan = std::shared_ptr<const UcxContext::Registration>;

  StagingBuffers(kernels::Device& device, size_t bytes)
      : device_(device), bytes_(bytes) {}

  absl::StatusOr<Loan> Borrow(UcxContext& context);

 private:
  kernels::Device& device_;
  const size_t bytes_;
  absl::Mutex mutex_;
  std::vector<kernels::Buffer> memory_ ABSL_GUARDED_BY(mutex_);
  std::vector<UcxContext::Registration> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_UCX_STAGING_BUFFERS_H_
