// Copies and checksums several parts of each of many pages, in few operations
// of the device: between unlike workers a page may have hundreds.
#ifndef BATON_KVTRANSFER_PAGE_PARTS_H_
#define BATON_KVTRANSFER_PAGE_PARTS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "kvtransfer/pool.h"

namespace baton::kvtransfer {

// The same parts of several pages. There is at least one part.
struct PageParts {
  int64_t bytes_per_page() const;

  Pool pool;
  std::span<const int32_t> pages;
  std::vector<Slice> parts;
};

// Where `runs` begin, and where they end up.
std::vector<Slice> SourcesOf(std::span<const ByteRun> runs);
std::vector<Slice> DestinationsOf(std::span<const ByteRun> runs);

// The two have as many pages, and parts of the same sizes.
absl::Status CopyParts(kernels::Device& device, const PageParts& from,
                       const PageParts& to);

// One for each page. It depends on the parts' contents and order, and not on
// where they lie. That of a single part is the device's own.
absl::StatusOr<std::vector<uint64_t>> ChecksumParts(kernels::Device& device,
                                                    const PageParts& pages);

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_PAGE_PARTS_H_
