#include "kvtransfer/rpc_service.h"

#include "absl/cleanup/cleanup.h"
#include "common/grpc.h"
#include "common/status.h"

namespace baton::kvtransfer {
namespace {

class GrpcPeerSession final : public PeerSession {
 public:
  GrpcPeerSession(grpc::ServerContext& context, RpcService::Stream& stream)
      : context_(context), stream_(stream) {}

  bool Next(v1::SessionRequest::Run& run) override {
    v1::SessionRequest request;
    if (!stream_.Read(&request)) return false;
    run = std::move(*request.mutable_run());
    return true;
  }
  // If it fails, so does Next.
  void Reply(const v1::SessionReply& reply) override { stream_.Write(reply); }
  bool ended() const override { return context_.IsCancelled(); }

 private:
  grpc::ServerContext& context_;
  RpcService::Stream& stream_;
};

}  // namespace

grpc::Status RpcService::Handshake(grpc::ServerContext*,
                                   const v1::HandshakeRequest* request,
                                   v1::HandshakeResponse* response) {
  return ToGrpc([&]() -> absl::Status {
    BATON_ASSIGN_OR_RETURN(const TransferService* service, service_());
    BATON_ASSIGN_OR_RETURN(*response, service->Accept(*request));
    return absl::OkStatus();
  }());
}

grpc::Status RpcService::Session(grpc::ServerContext* context, Stream* stream) {
  {
    const absl::MutexLock lock(&mutex_);
    sessions_.insert(context);
  }
  const absl::Cleanup forget = [&] {
    const absl::MutexLock lock(&mutex_);
    sessions_.erase(context);
  };
  const absl::StatusOr<TransferService*> service = service_();
  if (!service.ok()) return ToGrpc(service.status());
  v1::SessionRequest first;
  if (!stream->Read(&first) || !first.has_open()) {
    return ToGrpc(InvalidArgument("a session must begin with Open"));
  }
  GrpcPeerSession session(*context, *stream);
  return ToGrpc((*service)->Serve(first.open(), session));
}

void RpcService::EndSessions() {
  const absl::MutexLock lock(&mutex_);
  for (grpc::ServerContext* context : sessions_) context->TryCancel();
}

}  // namespace baton::kvtransfer
