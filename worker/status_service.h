// baton.v1.Worker: what a worker of either role tells routers about itself, and
// what operators ask of it through them.
#ifndef BATON_WORKER_STATUS_SERVICE_H_
#define BATON_WORKER_STATUS_SERVICE_H_

#include "baton/v1/worker.grpc.pb.h"
#include "worker/worker.h"

namespace baton {

// `worker` and `role` outlive it.
class StatusService final : public v1::Worker::Service {
 public:
  StatusService(Worker& worker, const Role& role)
      : worker_(worker), role_(role) {}

  v1::WorkerStatus Status() const;

  grpc::Status GetStatus(grpc::ServerContext* context,
                         const v1::GetWorkerStatusRequest* request,
                         v1::WorkerStatus* status) override;
  grpc::Status WatchStatus(
      grpc::ServerContext* context, const v1::WatchWorkerStatusRequest* request,
      grpc::ServerWriter<v1::WorkerStatus>* stream) override;
  grpc::Status WatchCache(grpc::ServerContext* context,
                          const v1::WatchCacheRequest* request,
                          grpc::ServerWriter<v1::CacheEvents>* stream) override;
  grpc::Status DescribeHost(grpc::ServerContext* context,
                            const v1::DescribeHostRequest* request,
                            v1::HostDescription* host) override;
  grpc::Status ListRequests(grpc::ServerContext* context,
                            const v1::ListWorkerRequestsRequest* request,
                            v1::ListWorkerRequestsResponse* response) override;
  grpc::Status FlushCache(grpc::ServerContext* context,
                          const v1::FlushWorkerCacheRequest* request,
                          v1::FlushWorkerCacheResponse* response) override;
  grpc::Status SetLogLevel(grpc::ServerContext* context,
                           const v1::SetWorkerLogLevelRequest* request,
                           v1::SetWorkerLogLevelResponse* response) override;
  grpc::Status Drain(grpc::ServerContext* context,
                     const v1::DrainRequest* request,
                     v1::DrainResponse* response) override;

 private:
  Worker& worker_;
  const Role& role_;
};

}  // namespace baton

#endif  // BATON_WORKER_STATUS_SERVICE_H_
