// Prefill's end of a session, on a rank that has no gRPC server: rank 0 passes
// each request on, and takes the replies back.
#ifndef BATON_KVTRANSFER_RANKS_RELAYED_SESSION_H_
#define BATON_KVTRANSFER_RANKS_RELAYED_SESSION_H_

#include <deque>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "kvtransfer/ranks/orders.h"
#include "kvtransfer/transport.h"

namespace baton::kvtransfer {

// Thread-safe. Destroying it ends the session.
class RelayedSession final : private PeerSession {
 public:
  // Has `transport`, which outlives it, serve on a thread of its own.
  RelayedSession(Transport& transport, const v1::SessionRequest::Open& open,
                 absl::Duration timeout);
  ~RelayedSession() override;

  void Deliver(v1::SessionRequest::Run run);
  // Waits until the transport has replied or wants another run, but not so long
  // that rank 0 would overlook the end of its stream. Fails once it has failed.
  absl::StatusOr<TurnOrder::Answer> Collect();

 private:
  bool Next(v1::SessionRequest::Run& run) override;
  void Reply(const v1::SessionReply& reply) override;
  bool ended() const override;

  mutable absl::Mutex mutex_;
  std::deque<v1::SessionRequest::Run> runs_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> replies_ ABSL_GUARDED_BY(mutex_);
  bool listening_ ABSL_GUARDED_BY(mutex_) = false;  // The transport is in Next.
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_RANKS_RELAYED_SESSION_H_
