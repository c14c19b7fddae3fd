// The decode role: takes requests from routers, gets their prompts' pages from
// a prefill worker or computes them, and streams tokens.
#ifndef BATON_DECODE_WORKER_DECODE_SERVICE_H_
#define BATON_DECODE_WORKER_DECODE_SERVICE_H_

#include "baton/v1/worker.grpc.pb.h"
#include "decode_worker/prefill_links.h"
#include "worker/worker.h"

namespace baton {

// Destroy it before its worker.
class DecodeService final : public v1::Decode::Service {
 public:
  using Stream = grpc::ServerWriter<v1::DecodeEvent>;

  explicit DecodeService(Worker& worker) : worker_(worker) {}

  grpc::Status Link(grpc::ServerContext* context,
                    const v1::LinkRequest* request,
                    v1::LinkResponse* response) override;
  grpc::Status Generate(grpc::ServerContext* context,
                        const v1::DecodeRequest* request,
                        Stream* stream) override;

 private:
  absl::Status Serve(grpc::ServerContext& context,
                     const v1::DecodeRequest& request, Stream& stream);

  Worker& worker_;
  PrefillLinks links_;
};

}  // namespace baton

#endif  // BATON_DECODE_WORKER_DECODE_SERVICE_H_
