// The prefill role: computes prompts for decode workers, announces their
// pages as they are finished, and keeps them pinned until they are pulled.
#ifndef BATON_PREFILL_WORKER_PREFILL_SERVICE_H_
#define BATON_PREFILL_WORKER_PREFILL_SERVICE_H_

#include <atomic>
#include <cstdint>
#include <vector>

#include "baton/v1/transfer.grpc.pb.h"
#include "kvtransfer/rpc_service.h"
#include "worker/worker.h"

namespace baton {

class PrefillService final : public Role, private v1::Prefill::Service {
 public:
  using Stream =
      grpc::ServerReaderWriter<v1::PrefillNotice, v1::PrefillControl>;

  explicit PrefillService(Worker& worker);

  std::vector<grpc::Service*> services() override { return {this, &transfer_}; }
  void Report(v1::WorkerStatus& status) const override {
    status.set_kv_bytes_sent(bytes_sent_);
  }
  void Stop() override { transfer_.EndSessions(); }

 private:
  grpc::Status Compute(grpc::ServerContext* context, Stream* stream) override;
  absl::Status Serve(grpc::ServerContext& context, Stream& stream);

  Worker& worker_;
  kvtransfer::RpcService transfer_;
  std::atomic<int64_t> bytes_sent_ = 0;
};

}  // namespace baton

#endif  // BATON_PREFILL_WORKER_PREFILL_SERVICE_H_
