// A worker's status as metrics, on its own page and on its routers'. Dashboards
// and alerts depend on the names and labels: add to them, and never rename one
// or change what it means.
#ifndef BATON_WORKER_STATUS_METRICS_H_
#define BATON_WORKER_STATUS_METRICS_H_

#include <string>
#include <vector>

#include "baton/v1/types.pb.h"
#include "common/metrics.h"

namespace baton {

// The labels of all of a worker's samples. Only the address is sure to be
// unique: users choose the ids, and a worker never reached has none.
MetricLabels WorkerLabels(const v1::WorkerStatus& status,
                          const std::string& address);

// baton_worker_*. Adds nothing for a worker that is starting or out of reach,
// whose zeros would read as a reset of its counters.
void AddWorkerMetrics(const v1::WorkerStatus& status,
                      const std::string& address, MetricsPage& page);

// The three gauges that Kubernetes gateways read, over all of `workers`.
void AddGatewayMetrics(const std::vector<const v1::WorkerStatus*>& workers,
                       MetricsPage& page);

}  // namespace baton

#endif  // BATON_WORKER_STATUS_METRICS_H_
