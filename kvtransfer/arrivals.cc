#include "kvtransfer/arrivals.h"

#include "common/status.h"

namespace baton::kvtransfer {

absl::StatusOr<std::span<const int32_t>> Arrivals::Place(
    const v1::PrefillNotice& notice) const {
  const auto lacking = std::span(destinations_).subspan(whole_pages_);
  const int32_t count = notice.pages_size();
  if (count > 0 &&
      (count > std::ssize(lacking) || notice.offset() != offset_ ||
       notice.bytes() <= 0 || notice.bytes() > page_bytes_ - offset_ ||
       (offset_ > 0 && count != partial_pages_))) {
    return InvalidArgument(
        "prefill announced {} bytes at {} of {} pages, when {} pages lacked "
        "their bytes from {} on",
        notice.bytes(), notice.offset(), count, lacking.size(), offset_);
  }
  const bool completes =
      count == std::ssize(lacking) &&
      (count == 0 || offset_ + notice.bytes() == page_bytes_);
  if (notice.has_first_token() && !completes) {
    return InvalidArgument("prefill ended before every page was announced");
  }
  return lacking.first(count);
}

void Arrivals::Confirm(const v1::PrefillNotice& notice) {
  if (notice.pages().empty()) return;
  partial_pages_ = notice.pages_size();
  offset_ = (offset_ + notice.bytes()) % page_bytes_;
  if (offset_ == 0) whole_pages_ += partial_pages_;
}

}  // namespace baton::kvtransfer
