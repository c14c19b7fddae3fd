#include "kvtransfer/staging.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "common/status.h"
#include "kvtransfer/page_parts.h"

namespace baton::kvtransfer {
namespace {

// A buffer that holds the parts of `scattered` back to back.
class Packed {
 public:
  Packed(void* buffer, const PageParts& scattered)
      : order_(scattered.pages.size()),
        packed_{.pool = {.base = buffer}, .pages = order_} {
    std::iota(order_.begin(), order_.end(), 0);
    for (const Slice& part : scattered.parts) {
      packed_.parts.push_back({packed_.pool.page_bytes, part.bytes});
      packed_.pool.page_bytes += part.bytes;
    }
  }
  const PageParts& parts() const { return packed_; }

 private:
  std::vector<int32_t> order_;
  PageParts packed_;
};

}  // namespace

int64_t StagingBytes(const Pool& pool) {
  // Large enough that asking for a piece costs little beside moving it.
  constexpr int64_t kBytes = 16 << 20;
  return std::max(kBytes, pool.page_bytes);
}

int64_t PieceBytes(const Pool& ours, int64_t peer_page_bytes) {
  return std::min(StagingBytes(ours),
                  StagingBytes({.page_bytes = peer_page_bytes}));
}

v1::SessionRequest AskFor(const Move& piece, uint64_t number) {
  v1::SessionRequest request;
  v1::SessionRequest::Run& run = *request.mutable_run();
  run.set_number(number);
  run.mutable_pages()->Add(piece.sources.begin(), piece.sources.end());
  run.set_offset(piece.runs.front().source);
  run.set_bytes(piece.runs.front().bytes);
  for (const ByteRun& next : piece.runs.subspan(1)) {
    v1::SessionRequest::Run::Part& part = *run.add_more_parts();
    part.set_offset(next.source);
    part.set_bytes(next.bytes);
  }
  return request;
}

absl::StatusOr<int64_t> Gather(const v1::SessionRequest::Run& run,
                               uint64_t number, const Pool& pool,
                               kernels::Device& device, void* buffer) {
  if (run.number() != number) {
    return InvalidArgument("run {} was asked for, and {} was next",
                           run.number(), number);
  }
  PageParts asked{pool,
                  {run.pages().data(), static_cast<size_t>(run.pages_size())},
                  {{run.offset(), run.bytes()}}};
  for (const v1::SessionRequest::Run::Part& part : run.more_parts()) {
    asked.parts.push_back({part.offset(), part.bytes()});
  }
  const auto in_page = [&](Slice part) { return pool.Holds(part); };
  const auto in_pool = [&](int32_t page) {
    return page >= 0 && page <= pool.pages;
  };
  if (asked.pages.empty() || !std::ranges::all_of(asked.parts, in_page) ||
      !std::ranges::all_of(asked.pages, in_pool) ||
      run.pages_size() > StagingBytes(pool) / asked.bytes_per_page()) {
    return InvalidArgument("run {} is outside the pool, or too large", number);
  }
  BATON_RETURN_IF_ERROR(
      CopyParts(device, asked, Packed(buffer, asked).parts()));
  return run.pages_size() * asked.bytes_per_page();
}

absl::Status Scatter(void* buffer, const Move& piece, const Pool& pool,
                     kernels::Device& device) {
  const PageParts to{pool, piece.destinations, DestinationsOf(piece.runs)};
  return CopyParts(device, Packed(buffer, to).parts(), to);
}

}  // namespace baton::kvtransfer
