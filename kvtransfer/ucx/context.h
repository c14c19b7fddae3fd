// UCX itself: one context, one worker, and the thread that drives them.
#ifndef BATON_KVTRANSFER_UCX_CONTEXT_H_
#define BATON_KVTRANSFER_UCX_CONTEXT_H_

#include <ucp/api/ucp.h>

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "baton/v1/transfer.pb.h"
#include "kernels/device.h"

namespace baton::kvtransfer {

absl::Status FromUcx(ucs_status_t status, const char* action);

// After Open, only the progress thread calls UCX. It also serves peers' reads
// on links that cannot do them in hardware, and sleeps when there is no work.
class UcxContext {
 public:
  struct Registration {
    void* base = nullptr;
    ucp_mem_h handle = nullptr;
    v1::UcxMemory for_peers;
  };

  static absl::StatusOr<std::unique_ptr<UcxContext>> Open(
      kernels::Device& device, bool loopback_only);
  ~UcxContext();

  // Runs `task` on the progress thread, and waits for it. UCX's calls do not
  // block, so neither does that for long. Any other thread may call it.
  void Run(const std::function<void()>& task);

  // For the context's life, because a peer's read may come at any time; the
  // memory must outlive it. Any thread but the progress thread may call it.
  absl::StatusOr<Registration> Register(void* base, size_t bytes, bool on_gpu);

  const std::string& address() const { return address_; }
  const std::vector<std::string>& transports() const { return transports_; }
  bool reaches_gpus() const { return reaches_gpus_; }
  ucp_worker_h worker() const { return worker_; }

  // Progress thread only. It polls, instead of sleeping, just after starting
  // reads: a wake-up would cost more than most of them take.
  void CountReads(int change) { reads_ += change; }

 private:
  UcxContext() = default;

  absl::Status Initialize(bool on_gpu, bool loopback_only);
  void Progress();

  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  std::string address_;
  std::vector<std::string> transports_;
  bool reaches_gpus_ = false;
  int events_fd_ = -1;  // UCX's own.
  // Progress thread only.
  std::vector<ucp_mem_h> registrations_;
  int reads_ = 0;

  absl::Mutex mutex_;
  std::vector<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_UCX_CONTEXT_H_
