#include "kvtransfer/spare_page.h"

#include <bit>
#include <vector>

#include "common/status.h"
#include "kernels/portable.h"

namespace baton::kvtransfer {
namespace {

constexpr int64_t kWordBytes = sizeof(uint64_t);

uint64_t WordAt(int64_t index) { return kernels::Mix64(index + 1); }

}  // namespace

absl::Status FillSparePage(const Pool& pool, kernels::Device& device) {
  std::vector<uint64_t> words(pool.page_bytes / kWordBytes);
  for (int64_t i = 0; i < std::ssize(words); ++i) words[i] = WordAt(i);
  device.Upload(
      words.data(),
      static_cast<std::byte*>(pool.base) + pool.pages * pool.page_bytes,
      pool.page_bytes);
  if (device.Record()->Wait(std::chrono::minutes(1)) !=
      kernels::Event::State::kDone) {
    return Internal("cannot write to the pool: {}", device.error());
  }
  return absl::OkStatus();
}

uint64_t SpareChecksum(Slice slice) {
  uint64_t sum = 0;
  for (int64_t i = 0; i < slice.bytes / kWordBytes; ++i) {
    sum += kernels::ChecksumTerm(WordAt(slice.offset / kWordBytes + i), i);
  }
  return sum;
}

absl::Status SparePage::WithPart(
    const Pool& pool, const std::function<absl::Status(Slice)>& use) {
  const absl::ReaderMutexLock sharing(&whole_);
  const auto one_is_free = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return std::countr_one(lent_) < kParts;
  };
  int part;
  {
    const absl::MutexLock lock(&mutex_);
    mutex_.Await(absl::Condition(&one_is_free));
    part = std::countr_one(lent_);
    lent_ |= 1U << part;
  }
  const int64_t bytes = pool.page_bytes / kParts / 16 * 16;
  absl::Status status = use({part * bytes, bytes});
  const absl::MutexLock lock(&mutex_);
  lent_ &= ~(1U << part);
  return status;
}

}  // namespace baton::kvtransfer
