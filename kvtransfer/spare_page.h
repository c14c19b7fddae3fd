// The page after a pool's last, on which links are tried and measured. Every
// worker's starts with the same bytes, so decode knows what a trial must bring.
#ifndef BATON_KVTRANSFER_SPARE_PAGE_H_
#define BATON_KVTRANSFER_SPARE_PAGE_H_

#include <cstdint>
#include <functional>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "kernels/device.h"
#include "kvtransfer/pool.h"

namespace baton::kvtransfer {

// `device` is used by no other thread during this call.
absl::Status FillSparePage(const Pool& pool, kernels::Device& device);

// The checksum of `slice` of a spare page as it was filled.
uint64_t SpareChecksum(Slice slice);

// Lends decode's spare page out in parts, so that a stalled trial does not hold
// up the others. Thread-safe. Borrowers' reads have deadlines, which bound the
// wait for a turn.
class SparePage {
 public:
  absl::Status WithPart(const Pool& pool,
                        const std::function<absl::Status(Slice)>& use);
  // Whoever holds this alone has the whole page.
  absl::Mutex& whole() { return whole_; }

 private:
  // The smallest page, of 128 bytes, still has 16 for each.
  static constexpr int kParts = 8;

  absl::Mutex whole_ ABSL_ACQUIRED_BEFORE(mutex_);  // Shared by the parts.
  absl::Mutex mutex_;
  unsigned lent_ ABSL_GUARDED_BY(mutex_) = 0;  // A bit for each part.
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_SPARE_PAGE_H_
