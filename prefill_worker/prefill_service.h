// The prefill role: computes prompts for decode workers, announces their
// pages as they are finished, and keeps them pinned until they are pulled.
#ifndef BATON_PREFILL_WORKER_PREFILL_SERVICE_H_
#define BATON_PREFILL_WORKER_PREFILL_SERVICE_H_

#include "baton/v1/transfer.grpc.pb.h"
#include "worker/worker.h"

namespace baton {

class PrefillService final : public v1::Prefill::Service {
 public:
  using Stream =
      grpc::ServerReaderWriter<v1::PrefillNotice, v1::PrefillControl>;

  explicit PrefillService(Worker& worker) : worker_(worker) {}

  grpc::Status Handshake(grpc::ServerContext* context,
                         const v1::HandshakeRequest* request,
                         v1::HandshakeResponse* response) override;
  grpc::Status Compute(grpc::ServerContext* context, Stream* stream) override;

 private:
  absl::StatusOr<v1::HandshakeResponse> Accept(
      const v1::HandshakeRequest& request) const;
  absl::Status Serve(grpc::ServerContext& context, Stream& stream);

  Worker& worker_;
};

}  // namespace baton

#endif  // BATON_PREFILL_WORKER_PREFILL_SERVICE_H_
