// Follows one prompt's notices on the decode side: where each goes, and how
// much has arrived whole. It does no I/O, so simulations can run it too.
#ifndef BATON_KVTRANSFER_ARRIVALS_H_
#define BATON_KVTRANSFER_ARRIVALS_H_

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/v1/transfer.pb.h"

namespace baton::kvtransfer {

class Arrivals {
 public:
  // `destinations` are the reserved pages, in the prompt's order. `page_bytes`
  // is prefill's, which notices speak of.
  Arrivals(std::vector<int32_t> destinations, int64_t page_bytes)
      : destinations_(std::move(destinations)), page_bytes_(page_bytes) {}

  // The pages for `notice` to fill. InvalidArgument if it leaves a gap, goes
  // past the reservation, or brings the first token while bytes are lacking.
  absl::StatusOr<std::span<const int32_t>> Place(
      const v1::PrefillNotice& notice) const;

  // `notice`, the one last placed, has been pulled and verified.
  void Confirm(const v1::PrefillNotice& notice);

  // Leading destinations whose every byte is verified.
  int32_t whole_pages() const { return whole_pages_; }

 private:
  const std::vector<int32_t> destinations_;
  const int64_t page_bytes_;
  int32_t whole_pages_ = 0;
  // The pages after those that have their first `offset_` bytes.
  int32_t partial_pages_ = 0;
  int64_t offset_ = 0;
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_ARRIVALS_H_
