// Offers a prefill worker's TransferService to decode workers, over gRPC.
#ifndef BATON_KVTRANSFER_RPC_SERVICE_H_
#define BATON_KVTRANSFER_RPC_SERVICE_H_

#include <functional>
#include <set>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "baton/v1/transfer.grpc.pb.h"
#include "kvtransfer/service.h"

namespace baton::kvtransfer {

class RpcService final : public v1::Transfer::Service {
 public:
  using Stream = grpc::ServerReaderWriter<v1::SessionReply, v1::SessionRequest>;
  // The service, or why it takes no new links: a worker listens while it loads.
  using Getter = std::function<absl::StatusOr<TransferService*>()>;

  explicit RpcService(Getter service) : service_(std::move(service)) {}

  grpc::Status Handshake(grpc::ServerContext* context,
                         const v1::HandshakeRequest* request,
                         v1::HandshakeResponse* response) override;
  grpc::Status Session(grpc::ServerContext* context, Stream* stream) override;

  // Sessions never end by themselves, so a server's shutdown would wait on
  // them.
  void EndSessions();

 private:
  const Getter service_;
  absl::Mutex mutex_;
  std::set<grpc::ServerContext*> sessions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_RPC_SERVICE_H_
