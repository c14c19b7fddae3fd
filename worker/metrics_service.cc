#include "worker/metrics_service.h"

#include <utility>

#include "common/grpc.h"
#include "common/log.h"
#include "worker/status_metrics.h"

namespace baton {

MetricsService::MetricsService(std::function<v1::WorkerStatus()> status,
                               std::string address)
    : status_(std::move(status)), address_(std::move(address)) {}

absl::StatusOr<std::unique_ptr<HttpServer>> MetricsService::Listen(
    const std::string& host, int port) {
  if (port < 0) return std::unique_ptr<HttpServer>();
  auto server = HttpServer::Start(*this, host, port,
                                  {.body_bytes = 1024, .connections = 64});
  if (server.ok()) {
    LogInfo("metrics at http://{}/metrics",
            JoinHostPort(host, (*server)->port()));
  }
  return server;
}

void MetricsService::Serve(HttpMessage request,
                           std::shared_ptr<HttpExchange> exchange) {
  if (request.path != "/metrics") {
    return exchange->Respond(
        Refusal(request.path, 404, "a worker serves only /metrics"));
  }
  if (request.method != "GET" && request.method != "HEAD") {
    HttpResponse response = Refusal(request.path, 405, "/metrics takes GET");
    response.headers.emplace_back("Allow", "GET, HEAD");
    return exchange->Respond(std::move(response));
  }
  const v1::WorkerStatus status = status_();
  MetricsPage page;
  page.Add("baton_worker_ready", "1 while the worker takes new requests.",
           status.state() == v1::WORKER_STATE_READY,
           WorkerLabels(status, address_));
  AddWorkerMetrics(status, address_, page);
  AddGatewayMetrics({&status}, page);
  exchange->Respond({.body = std::move(page).Format(),
                     .content_type = MetricsPage::kContentType});
}

HttpResponse MetricsService::Refusal(std::string_view /*path*/, int status,
                                     std::string_view message) const {
  return {.status = status,
          .body = std::string(message) + '\n',
          .content_type = "text/plain"};
}

}  // namespace baton
