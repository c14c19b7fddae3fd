#include "engine/cache/host_memory.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "common/status.h"
#include "group/group.h"
#include "group/wire.h"

namespace baton {
namespace {

using group::Lane;

// A GPU copies with a kernel, for which steps and hand-offs may have to wait.
// So much takes about a third of a millisecond on PCIe 5.
constexpr size_t kBytesAtOnce = size_t{16} << 20;
constexpr std::chrono::milliseconds kStopInterval(50);
constexpr std::chrono::minutes kAnswerTimeout(1);

}  // namespace

absl::StatusOr<std::unique_ptr<HostMemory>> HostMemory::Allocate(
    const Plan& plan, void* pool, kernels::Device& device,
    group::Group* group) {
  const int64_t bytes = plan.host_pages * plan.layout.page_bytes;
  kernels::Buffer host = device.AllocateHost(bytes);
  if (host == nullptr) {
    return ResourceExhausted(
        "--host-cache-mib: cannot allocate {} MiB of host memory for {}",
        bytes >> 20, device.info().name);
  }
  return std::unique_ptr<HostMemory>(
      new HostMemory(plan, pool, std::move(host), device, group));
}

HostMemory::HostMemory(const Plan& plan, void* pool, kernels::Buffer host,
                       kernels::Device& device, group::Group* group)
    : page_bytes_(plan.layout.page_bytes),
      data_parallel_(plan.shard.parallelism.data_parallel),
      pool_(pool),
      host_(std::move(host)),
      device_(device),
      group_(group) {
  if (group_ == nullptr || group_->leads()) return;
  follower_ = std::jthread([this](const std::stop_token& stop) {
    device_.BindThread();
    const absl::Status status = Follow(stop);
    if (!status.ok()) group_->Fail(status);
  });
}

int32_t HostMemory::pages_at_once() const {
  return static_cast<int32_t>(std::max<size_t>(kBytesAtOnce / page_bytes_, 1));
}

// Rank 0 hears that a step has finished only when it has on all ranks, so none
// of them still writes these pages.
absl::Status HostMemory::Copy(int32_t pool, const PageCopy& copy) {
  if (copy.pool_pages.empty()) return absl::OkStatus();
  if (group_ == nullptr) return CopyHere(copy);
  const int32_t first = std::max(pool, 1);
  const int32_t end = data_parallel_ ? pool + 1 : group_->size();
  const std::string order =
      group::Encode(copy.restores, copy.pool_pages, copy.host_pages);
  for (int32_t rank = first; rank < end; ++rank)
    BATON_RETURN_IF_ERROR(group_->Send(rank, Lane::kHostCopies, order));
  if (pool == 0) BATON_RETURN_IF_ERROR(CopyHere(copy));
  for (int32_t rank = first; rank < end; ++rank) {
    BATON_RETURN_IF_ERROR(
        group_->Expect(rank, Lane::kHostCopies, kAnswerTimeout).status());
  }
  return absl::OkStatus();
}

absl::Status HostMemory::CopyHere(const PageCopy& copy) {
  const kernels::PageSlices pool{pool_, page_bytes_, page_bytes_,
                                 copy.pool_pages};
  const kernels::PageSlices host{host_.get(), page_bytes_, page_bytes_,
                                 copy.host_pages};
  if (copy.restores ? device_.CopyPages(host, pool)
                    : device_.CopyPages(pool, host)) {
    return absl::OkStatus();
  }
  return Internal("{} failed: {}", device_.info().name, device_.error());
}

// Returns OK when the group has ended for a reason of its own.
absl::Status HostMemory::Follow(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    const auto received = group_->Receive(0, Lane::kHostCopies, kStopInterval);
    if (!received.ok()) break;
    const std::optional<std::string>& order = *received;
    if (!order) continue;
    PageCopy copy;
    if (!group::Decode(*order, copy.restores, copy.pool_pages, copy.host_pages))
      return Internal("a malformed order to copy pages");
    BATON_RETURN_IF_ERROR(CopyHere(copy));
    if (!group_->Send(0, Lane::kHostCopies, "done").ok()) break;
  }
  return absl::OkStatus();
}

}  // namespace baton
