// What a process's UCX workers share: settings and registered memory.
#ifndef BATON_KVTRANSFER_UCX_CONTEXT_H_
#define BATON_KVTRANSFER_UCX_CONTEXT_H_

#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "baton/v1/transfer.pb.h"
#include "kernels/device.h"

namespace baton::kvtransfer {

absl::Status FromUcx(ucs_status_t status, const char* action);

// Thread-safe. It outlives its workers.
class UcxContext {
 public:
  struct Registration {
    void* base = nullptr;
    ucp_mem_h handle = nullptr;
    v1::UcxMemory for_peers;
  };

  // Some bytes of a registration.
  struct Range {
    std::span<std::byte> bytes;
    ucp_mem_h handle = nullptr;
  };

  static absl::StatusOr<std::unique_ptr<UcxContext>> Open(
      kernels::Device& device, bool loopback_only);
  ~UcxContext();

  // For the context's life, because a peer's read may come at any time; the
  // memory must outlive it.
  absl::StatusOr<Registration> Register(void* base, size_t bytes, bool on_gpu);

  // Empty unless these bytes lie within one registration of host memory.
  Range HostMemory(uint64_t address, uint64_t bytes);

  const std::vector<std::string>& transports() const { return transports_; }
  bool reaches_gpus() const { return reaches_gpus_; }
  ucp_context_h handle() const { return context_; }
  kernels::Device& device() const { return device_; }

  // UCX 1.22.0 unmaps a process's GPU memory when any endpoint to it, on any
  // worker, closes or fails. Calls in which that can happen share this lock,
  // and a use of a mapping holds it alone.
  absl::Mutex& mappings() { return mappings_; }

 private:
  explicit UcxContext(kernels::Device& device) : device_(device) {}

  absl::Status Initialize(bool on_gpu, bool loopback_only);

  kernels::Device& device_;
  ucp_context_h context_ = nullptr;
  std::vector<std::string> transports_;
  bool reaches_gpus_ = false;

  absl::Mutex mappings_;
  absl::Mutex mutex_;
  std::vector<ucp_mem_h> registrations_ ABSL_GUARDED_BY(mutex_);
  std::vector<Range> host_memory_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_UCX_CONTEXT_H_
