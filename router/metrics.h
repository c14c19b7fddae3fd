// GET /metrics. Dashboards and alerts depend on its names and labels: add to
// them, and never rename one or change what it means.
#ifndef BATON_ROUTER_METRICS_H_
#define BATON_ROUTER_METRICS_H_

#include <string>

#include "baton/v1/admin.pb.h"
#include "common/metrics.h"

namespace baton::router {

inline constexpr const char* kMetricsContentType = MetricsPage::kContentType;

// `report` in Prometheus's text format. What the router itself knows is named
// baton_router_*, and what a worker says of itself baton_worker_*.
std::string FormatMetrics(const v1::GetStatusResponse& report);

}  // namespace baton::router

#endif  // BATON_ROUTER_METRICS_H_
