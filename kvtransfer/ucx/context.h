// UCX itself: one context, one worker, one registered pool, and the thread
// that drives them.
#ifndef BATON_KVTRANSFER_UCX_CONTEXT_H_
#define BATON_KVTRANSFER_UCX_CONTEXT_H_

#include <ucp/api/ucp.h>

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "baton/v1/transfer.pb.h"
#include "kernels/device.h"
#include "kvtransfer/transport.h"

namespace baton::kvtransfer {

absl::Status FromUcx(ucs_status_t status, const char* action);

// After Open, only the progress thread calls UCX. It also serves peers' reads
// on links that cannot do them in hardware, and sleeps when there is no work.
class UcxContext {
 public:
  static absl::StatusOr<std::unique_ptr<UcxContext>> Open(
      const Pool& pool, kernels::Device& device, bool loopback_only);
  // Runs the tasks already posted first.
  ~UcxContext();

  // Runs `task` on the progress thread, in order. Any thread may call it.
  void Post(std::function<void()> task);

  const Pool& pool() const { return pool_; }
  const v1::PoolAccess& access() const { return access_; }
  ucp_worker_h worker() const { return worker_; }
  ucp_mem_h registration() const { return registration_; }

  // Progress thread only. It polls, instead of sleeping, just after starting
  // reads: a wake-up would cost more than most of them take.
  void CountReads(int change) { reads_ += change; }

 private:
  explicit UcxContext(const Pool& pool) : pool_(pool) {}

  absl::Status Initialize(bool on_gpu, bool loopback_only);
  absl::Status Register(bool on_gpu);
  void Progress();

  const Pool pool_;
  v1::PoolAccess access_;
  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  ucp_mem_h registration_ = nullptr;
  int events_fd_ = -1;  // UCX's own.
  int reads_ = 0;

  absl::Mutex mutex_;
  std::vector<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_UCX_CONTEXT_H_
