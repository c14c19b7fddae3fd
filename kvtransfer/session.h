// Decode's end of Transfer.Session: the stream that lasts as long as a link.
#ifndef BATON_KVTRANSFER_SESSION_H_
#define BATON_KVTRANSFER_SESSION_H_

#include <deque>
#include <memory>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "baton/v1/transfer.grpc.pb.h"

namespace baton::kvtransfer {

// Thread-safe. Destroying it tells prefill that the link is gone.
class Session {
 public:
  // `stub`'s channel is connected already.
  explicit Session(v1::Transfer::Stub& stub);
  ~Session();

  // Sends the first message, and waits for prefill to accept it.
  absl::StatusOr<v1::SessionReply> Open(const v1::SessionRequest::Open& open,
                                        absl::Time deadline);

  absl::Status Send(const v1::SessionRequest& request);
  absl::StatusOr<v1::SessionReply> Receive(absl::Time deadline);

  // OK until the stream ends: prefill stopped, died or stopped answering pings.
  absl::Status status() const;

 private:
  void ReadReplies();

  grpc::ClientContext context_;
  const std::unique_ptr<
      grpc::ClientReaderWriter<v1::SessionRequest, v1::SessionReply>>
      stream_;
  // gRPC allows one write at a time, and none beside Finish.
  absl::Mutex write_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable absl::Mutex mutex_;
  std::deque<v1::SessionReply> replies_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::jthread reader_;
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_SESSION_H_
