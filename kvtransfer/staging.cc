#include "kvtransfer/staging.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "common/status.h"

namespace baton::kvtransfer {
namespace {

// A buffer, seen as a row of slices.
class Packed {
 public:
  Packed(void* buffer, size_t count, Slice slice)
      : buffer_(buffer), bytes_(slice.bytes), order_(count) {
    std::iota(order_.begin(), order_.end(), 0);
  }
  kernels::PageSlices slices() const {
    return {buffer_, bytes_, bytes_, order_};
  }

 private:
  void* buffer_;
  size_t bytes_;
  std::vector<int32_t> order_;
};

}  // namespace

int64_t StagingBytes(const Pool& pool) {
  // Large enough that asking for a piece costs little beside moving it.
  constexpr int64_t kBytes = 16 << 20;
  return std::max(kBytes, pool.page_bytes);
}

v1::SessionRequest AskFor(const Move& piece, uint64_t number) {
  v1::SessionRequest request;
  v1::SessionRequest::Run& run = *request.mutable_run();
  run.set_number(number);
  run.mutable_pages()->Add(piece.sources.begin(), piece.sources.end());
  run.set_offset(piece.slice.offset);
  run.set_bytes(piece.slice.bytes);
  return request;
}

absl::Status Gather(const v1::SessionRequest::Run& run, uint64_t number,
                    const Pool& pool, kernels::Device& device, void* buffer) {
  if (run.number() != number) {
    return InvalidArgument("run {} was asked for, and {} was next",
                           run.number(), number);
  }
  const Slice slice{run.offset(), run.bytes()};
  const std::span<const int32_t> pages(run.pages().data(), run.pages_size());
  const auto in_pool = [&](int32_t page) {
    return page >= 0 && page <= pool.pages;
  };
  if (pages.empty() || !pool.Holds(slice) ||
      !std::ranges::all_of(pages, in_pool) ||
      std::ssize(pages) > StagingBytes(pool) / slice.bytes) {
    return InvalidArgument("run {} is outside the pool, or too large", number);
  }
  return CopyPages(device, pool.At(pages, slice),
                   Packed(buffer, pages.size(), slice).slices());
}

absl::Status Scatter(void* buffer, const Move& piece, const Pool& pool,
                     kernels::Device& device) {
  return CopyPages(device,
                   Packed(buffer, piece.sources.size(), piece.slice).slices(),
                   pool.At(piece.destinations, piece.slice));
}

absl::Status CopyPages(kernels::Device& device, const kernels::PageSlices& from,
                       const kernels::PageSlices& to) {
  if (device.CopyPages(from, to)) return absl::OkStatus();
  return Internal("cannot copy pages: {}", device.error());
}

}  // namespace baton::kvtransfer
