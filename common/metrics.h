// Prometheus's text format.
#ifndef BATON_COMMON_METRICS_H_
#define BATON_COMMON_METRICS_H_

#include <prometheus/metric_family.h>

#include <map>
#include <string>
#include <vector>

namespace baton {

using MetricLabels = std::vector<prometheus::ClientMetric::Label>;

// Samples that are read at each scrape, and so need no registry. A name that
// ends in _total is a counter, and any other a gauge.
class MetricsPage {
 public:
  static constexpr const char* kContentType =
      "text/plain; version=0.0.4; charset=utf-8";

  void Add(const std::string& name, const char* help, double value,
           MetricLabels labels = {});
  std::string Format() &&;

 private:
  std::map<std::string, prometheus::MetricFamily> families_;
};

}  // namespace baton

#endif  // BATON_COMMON_METRICS_H_
