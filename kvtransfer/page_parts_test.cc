#include "kvtransfer/page_parts.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "absl/cleanup/cleanup.h"

namespace baton::kvtransfer {
namespace {

using Ids = std::vector<int32_t>;

// A GPU's pool can have more pieces of 16 bytes than 32 bits can number. Only
// the pages that are touched here take memory.
TEST(PageParts, ReachesTheEndOfAVeryLargePool) {
  Pool far{.pages = 1 << 24, .page_bytes = 4096};
  far.base = mmap(nullptr, far.bytes(), PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (far.base == MAP_FAILED) GTEST_SKIP() << "64 GiB cannot be reserved";
  const absl::Cleanup unmap = [&] { munmap(far.base, far.bytes()); };
  alignas(16) char bytes[2][64];
  for (int i = 0; i < 128; ++i) bytes[i / 64][i % 64] = static_cast<char>(i);

  const auto device = kernels::OpenCpuDevice(1);
  const Ids sources = {1, 0};
  const Ids destinations = {far.pages - 1, 3};
  const PageParts from{{bytes, 2, 64}, sources, {{0, 16}, {16, 32}, {48, 16}}};
  const PageParts to{far, destinations, {{32, 16}, {64, 32}, {16, 16}}};
  ASSERT_TRUE(CopyParts(*device, from, to).ok());
  const char* last =
      static_cast<char*>(far.base) + destinations[0] * int64_t{4096};
  EXPECT_EQ(std::memcmp(last + 32, bytes[1], 16), 0);
  EXPECT_EQ(std::memcmp(last + 64, bytes[1] + 16, 32), 0);
  EXPECT_EQ(std::memcmp(last + 16, bytes[1] + 48, 16), 0);
  EXPECT_EQ(ChecksumParts(*device, to).value(),
            ChecksumParts(*device, from).value());
}

// Two heads that change places are the fault that a plain sum would miss.
TEST(PageParts, AChecksumDependsOnTheOrderOfParts) {
  alignas(16) char bytes[32] = "two heads of sixteen bytes each";
  const auto device = kernels::OpenCpuDevice(1);
  const Pool pool{bytes, 1, 32};
  const Ids page = {0};
  EXPECT_NE(ChecksumParts(*device, {pool, page, {{0, 16}, {16, 16}}}).value(),
            ChecksumParts(*device, {pool, page, {{16, 16}, {0, 16}}}).value());
}

}  // namespace
}  // namespace baton::kvtransfer
