#include "kvtransfer/page_parts.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

#include "common/status.h"
#include "kernels/portable.h"

namespace baton::kvtransfer {
namespace {

// Indices of parts of one size, which the device handles in one operation.
using Batch = std::vector<size_t>;

// The device knows only slices that lie whole strides apart. So a batch is
// shown to it as pages of the largest size that all its distances share.
class Strided {
 public:
  Strided(const PageParts& of, const Batch& batch)
      : of_(of), batch_(batch), stride_(of.pool.page_bytes) {
    first_ = of.parts[batch.front()].offset;
    for (const size_t part : batch) {
      first_ = std::min(first_, of.parts[part].offset);
    }
    for (const size_t part : batch) {
      stride_ = std::gcd(stride_, of.parts[part].offset - first_);
    }
  }

  // Whether the device's 32-bit page numbers reach them all.
  bool Reachable() const {
    return (std::ranges::max(of_.pages) + int64_t{1}) *
               (of_.pool.page_bytes / stride_) <=
           std::numeric_limits<int32_t>::max();
  }

  // By page, and then by part. Valid while this lives.
  kernels::PageSlices Slices() {
    numbers_.reserve(of_.pages.size() * batch_.size());
    for (const int32_t page : of_.pages) {
      for (const size_t part : batch_) {
        numbers_.push_back(static_cast<int32_t>(
            (page * of_.pool.page_bytes + of_.parts[part].offset - first_) /
            stride_));
      }
    }
    return {static_cast<std::byte*>(of_.pool.base) + first_,
            static_cast<size_t>(stride_),
            static_cast<size_t>(of_.parts[batch_.front()].bytes), numbers_};
  }

 private:
  const PageParts& of_;
  const Batch& batch_;
  int64_t first_;
  int64_t stride_;
  std::vector<int32_t> numbers_;
};

std::vector<Batch> BatchesOf(const PageParts& from, const PageParts& to) {
  if (from.pages.empty()) return {};
  std::map<int64_t, Batch> by_size;
  for (size_t part = 0; part < from.parts.size(); ++part) {
    by_size[from.parts[part].bytes].push_back(part);
  }
  std::vector<Batch> batches;
  for (auto& [bytes, batch] : by_size) {
    if (Strided(from, batch).Reachable() && Strided(to, batch).Reachable()) {
      batches.push_back(std::move(batch));
    } else {
      for (const size_t part : batch) batches.push_back({part});
    }
  }
  return batches;
}

}  // namespace

int64_t PageParts::bytes_per_page() const {
  int64_t bytes = 0;
  for (const Slice& part : parts) bytes += part.bytes;
  return bytes;
}

std::vector<Slice> SourcesOf(std::span<const ByteRun> runs) {
  std::vector<Slice> parts;
  for (const ByteRun& run : runs) parts.push_back({run.source, run.bytes});
  return parts;
}

std::vector<Slice> DestinationsOf(std::span<const ByteRun> runs) {
  std::vector<Slice> parts;
  for (const ByteRun& run : runs) parts.push_back({run.destination, run.bytes});
  return parts;
}

absl::Status CopyParts(kernels::Device& device, const PageParts& from,
                       const PageParts& to) {
  for (const Batch& batch : BatchesOf(from, to)) {
    if (!device.CopyPages(Strided(from, batch).Slices(),
                          Strided(to, batch).Slices())) {
      return Internal("cannot copy pages: {}", device.error());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<uint64_t>> ChecksumParts(kernels::Device& device,
                                                    const PageParts& pages) {
  std::vector<uint64_t> sums(pages.pages.size());
  for (const Batch& batch : BatchesOf(pages, pages)) {
    std::vector<uint64_t> of_parts(sums.size() * batch.size());
    if (!device.ChecksumPages(Strided(pages, batch).Slices(), of_parts)) {
      return Internal("cannot checksum pages: {}", device.error());
    }
    if (pages.parts.size() == 1) return of_parts;
    for (size_t i = 0; i < of_parts.size(); ++i) {
      sums[i / batch.size()] +=
          kernels::ChecksumTerm(of_parts[i], batch[i % batch.size()]);
    }
  }
  return sums;
}

}  // namespace baton::kvtransfer
