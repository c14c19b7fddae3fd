#ifndef BATON_WORKER_METRICS_SERVICE_H_
#define BATON_WORKER_METRICS_SERVICE_H_

#include <functional>
#include <string>

#include "baton/v1/types.pb.h"
#include "common/http_server.h"

namespace baton {

// A worker's own GET /metrics.
class MetricsService final : public HttpService {
 public:
  // `status` is called from any thread. `address` is the gRPC server's.
  MetricsService(std::function<v1::WorkerStatus()> status, std::string address);

  // It must outlive the server, which is null if `port` is negative.
  absl::StatusOr<std::unique_ptr<HttpServer>> Listen(const std::string& host,
                                                     int port);

  void Serve(HttpMessage request,
             std::shared_ptr<HttpExchange> exchange) override;
  HttpResponse Refusal(std::string_view path, int status,
                       std::string_view message) const override;

 private:
  const std::function<v1::WorkerStatus()> status_;
  const std::string address_;
};

}  // namespace baton

#endif  // BATON_WORKER_METRICS_SERVICE_H_
