// One end of one link: a UCX worker, and the thread that drives it.
//
// Links do not share a worker, because over shared memory a dead peer leaves
// it damaged. Sends to that peer wait for good once its queue is full, even on
// an endpoint closed by force, and a message that it had half written blocks
// every later one. Only destroying the worker clears either.
#ifndef BATON_KVTRANSFER_UCX_WORKER_H_
#define BATON_KVTRANSFER_UCX_WORKER_H_

#include <ucp/api/ucp.h>

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kvtransfer/ucx/context.h"

namespace baton::kvtransfer {

// Only its progress thread uses the handle. That thread also serves the peer's
// reads on links that cannot do them in hardware, and sleeps when idle.
class UcxWorker {
 public:
  // `context` outlives the result.
  static absl::StatusOr<std::unique_ptr<UcxWorker>> Open(UcxContext& context);
  ~UcxWorker();

  // Runs `task` on the progress thread, and waits for it. The link makes no
  // progress meanwhile, so it must be short. Any other thread may call it.
  void Run(const std::function<void()>& task);

  UcxContext& context() const { return context_; }
  const std::string& address() const { return address_; }

  // These three are for the progress thread only.
  ucp_worker_h handle() const { return handle_; }
  // It polls, instead of sleeping, just after starting reads: a wake-up would
  // cost more than most of them take.
  void SetReading(bool reading) { reading_ = reading; }
  // Afterwards UCX touches no memory for this worker, and calls nothing back.
  void Destroy();

 private:
  UcxWorker(UcxContext& context, int wake_fd)
      : context_(context), wake_fd_(wake_fd) {}

  absl::Status Create(ucp_context_h context);
  void Progress();
  bool ProgressOnce();
  void Sleep(int milliseconds, bool armed);

  UcxContext& context_;
  const int wake_fd_;  // An eventfd, for tasks.
  std::string address_;
  // Progress thread only.
  ucp_worker_h handle_ = nullptr;
  int events_fd_ = -1;  // UCX's own.
  bool reading_ = false;
  bool stopping_ = false;

  absl::Mutex mutex_;
  std::vector<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_UCX_WORKER_H_
