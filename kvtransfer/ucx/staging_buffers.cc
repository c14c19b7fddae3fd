#include "kvtransfer/ucx/staging_buffers.h"

#include <utility>

#include "common/status.h"

namespace baton::kvtransfer {

absl::StatusOr<StagingBuffers::Loan> StagingBuffers::Borrow(
    UcxContext& context) {
  const absl::MutexLock lock(&mutex_);
  if (idle_.empty()) {
    kernels::Buffer memory = device_.AllocateHost(bytes_);
    if (!memory)
      return ResourceExhausted("cannot pin {} MiB of host memory",
                               bytes_ >> 20);
    BATON_ASSIGN_OR_RETURN(
        UcxContext::Registration registration,
        context.Register(memory.get(), bytes_, /*on_gpu=*/false));
    memory_.push_back(std::move(memory));
    idle_.push_back(std::move(registration));
  }
  auto* lent = new UcxContext::Registration(std::move(idle_.back()));
  idle_.pop_back();
  return Loan(lent, [this](UcxContext::Registration* returned) {
    const std::unique_ptr<UcxContext::Registration> owner(returned);
    const absl::MutexLock lock(&mutex_);
    idle_.push_back(std::move(*returned));
  });
}

}  // namespace baton::kvtransfer
