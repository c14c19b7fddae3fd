// The bytes of a worker's cache in host memory, and the copies to and from its
// pool. Each rank keeps its own share of a page, under the same number.
#ifndef BATON_ENGINE_CACHE_HOST_MEMORY_H_
#define BATON_ENGINE_CACHE_HOST_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "engine/cache/page_copy.h"
#include "engine/plan.h"
#include "kernels/device.h"

namespace baton {

namespace group {
class Group;
}

class HostMemory {
 public:
  // `pool`, `device` and `group`, which is null for one rank, outlive it. Any
  // rank but the first makes the copies that it is sent from now on.
  static absl::StatusOr<std::unique_ptr<HostMemory>> Allocate(
      const Plan& plan, void* pool, kernels::Device& device,
      group::Group* group);

  // The most that one copy should move.
  int32_t pages_at_once() const;

  // For rank 0, with one thread for each of the worker's pools. Blocks, beside
  // the steps, until every rank that has a part of that pool has finished.
  absl::Status Copy(int32_t pool, const PageCopy& copy);

 private:
  HostMemory(const Plan& plan, void* pool, kernels::Buffer host,
             kernels::Device& device, group::Group* group);

  absl::Status CopyHere(const PageCopy& copy);
  absl::Status Follow(const std::stop_token& stop);

  const size_t page_bytes_;
  const bool data_parallel_;
  void* const pool_;
  const kernels::Buffer host_;
  kernels::Device& device_;
  group::Group* const group_;
  std::jthread follower_;  // Last, so that it stops first.
};

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_HOST_MEMORY_H_
