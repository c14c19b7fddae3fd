// What /metrics and `baton top` say of the requests that this router has
// served. Any thread may call it.
#ifndef BATON_ROUTER_REQUEST_METRICS_H_
#define BATON_ROUTER_REQUEST_METRICS_H_

#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "baton/v1/inference.pb.h"
#include "common/prompt_image.h"

namespace baton::v1 {
class RouterStatus;
}  // namespace baton::v1

namespace baton::router {

class RequestMetrics {
 public:
  RequestMetrics();
  ~RequestMetrics();

  void OnArrival();
  // A request's images took so long to fetch, decode and resize.
  void OnImages(std::span<const PromptImage> images, double seconds);
  void OnFirstToken(double seconds, const v1::FirstTokenTimes& parts);
  // `tokens` more came together, so long after those before them.
  void OnTokens(double seconds, int tokens);
  void OnFailover();
  void OnEnd(absl::StatusCode outcome, const v1::Usage& usage);

  // In Prometheus's text format.
  std::string Format() const;
  // Sets its counts and latencies.
  void Report(v1::RouterStatus& status) const;

 private:
  struct Series;
  const std::unique_ptr<Series> series_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_REQUEST_METRICS_H_
