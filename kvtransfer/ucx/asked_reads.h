// Reads made of two active messages, for TCP.
//
// There UCX emulates one-sided reads, and the process being read aborts if it
// answers into a socket that the reader has closed (ucp_progress_get_reply, in
// UCX 1.22). Active messages report that as an ordinary error.
//
// Both ends name their registration. UCX would otherwise make one in its cache,
// and after a failure call back from there into a worker that is gone.
#ifndef BATON_KVTRANSFER_UCX_ASKED_READS_H_
#define BATON_KVTRANSFER_UCX_ASKED_READS_H_

#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>

#include "absl/status/status.h"
#include "kvtransfer/ucx/context.h"
#include "kvtransfer/ucx/worker.h"

namespace baton::kvtransfer {

// Prefill: from now on `worker` sends any of `context`'s registered host
// memory that it is asked for.
absl::Status AnswerReads(UcxWorker& worker, UcxContext& context);

// Decode. For the worker's progress thread only; it outlives the handle.
class AskedReads {
 public:
  using Callback = std::function<void(const absl::Status&)>;

  absl::Status Listen(ucp_worker_h worker);

  // Unless this fails, `done` is called later, at most once: never if the peer
  // does not answer.
  absl::Status Ask(ucp_ep_h peer, uint64_t address,
                   UcxContext::Range destination, Callback done);

 private:
  struct Wanted {
    UcxContext::Range destination;
    Callback done;
    AskedReads* owner;
    uint64_t number;
    bool answered = false;
  };

  void Receive(Wanted& wanted, void* data, size_t bytes, bool rendezvous);
  void Finish(Wanted& wanted, const absl::Status& result);

  ucp_worker_h worker_ = nullptr;
  uint64_t asked_ = 0;
  std::map<uint64_t, Wanted> wanted_;  // By number.
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_UCX_ASKED_READS_H_
