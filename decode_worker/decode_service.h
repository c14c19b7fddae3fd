// The decode role: takes requests from routers, gets their prompts' pages from
// a prefill worker or computes them, and streams tokens.
#ifndef BATON_DECODE_WORKER_DECODE_SERVICE_H_
#define BATON_DECODE_WORKER_DECODE_SERVICE_H_

#include <memory>
#include <vector>

#include "baton/v1/worker.grpc.pb.h"
#include "decode_worker/counters.h"
#include "decode_worker/prefill_links.h"
#include "decode_worker/prompt_import.h"
#include "worker/first_token_timer.h"
#include "worker/worker.h"

namespace baton {

// Destroy it before its worker.
class DecodeService final : public Role, private v1::Decode::Service {
 public:
  explicit DecodeService(Worker& worker) : worker_(worker) {}

  std::vector<grpc::Service*> services() override { return {this}; }
  void Report(v1::WorkerStatus& status) const override;
  void Maintain() override { links_.DropBroken(); }

 private:
  using Stream = grpc::ServerWriter<v1::DecodeEvent>;

  grpc::Status Link(grpc::ServerContext* context,
                    const v1::LinkRequest* request,
                    v1::LinkResponse* response) override;
  grpc::Status MeasureLink(grpc::ServerContext* context,
                           const v1::MeasureLinkRequest* request,
                           v1::MeasureLinkResponse* response) override;
  grpc::Status Generate(grpc::ServerContext* context,
                        const v1::DecodeRequest* request,
                        Stream* stream) override;

  absl::Status Serve(grpc::ServerContext& context,
                     const v1::DecodeRequest& request, Stream& stream);
  // Fills `reservation` and lets the request go on; or, failing that, has the
  // engine compute what did not arrive. Destroying the result may block
  // briefly.
  std::unique_ptr<PromptImport> Import(const Runtime& runtime,
                                       const grpc::ServerContext& context,
                                       const v1::DecodeRequest& request,
                                       const Reservation& reservation,
                                       Ticket& ticket, FirstTokenTimer& timer);

  Worker& worker_;
  PrefillLinks links_;
  DecodeCounters counters_;
};

}  // namespace baton

#endif  // BATON_DECODE_WORKER_DECODE_SERVICE_H_
