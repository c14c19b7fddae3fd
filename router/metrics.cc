#include "router/metrics.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "worker/status_metrics.h"

namespace baton::router {
namespace {

using Link = v1::GetStatusResponse::Link;
using Worker = v1::GetStatusResponse::Worker;

constexpr std::pair<v1::WorkerState, const char*> kWorkerStates[] = {
    {v1::WORKER_STATE_STARTING, "starting"},
    {v1::WORKER_STATE_READY, "ready"},
    {v1::WORKER_STATE_DRAINING, "draining"},
    {v1::WORKER_STATE_DOWN, "down"}};

constexpr std::pair<Link::State, const char*> kLinkStates[] = {
    {Link::STATE_CONNECTING, "connecting"},
    {Link::STATE_READY, "ready"},
    {Link::STATE_REFUSED, "refused"},
    {Link::STATE_BROKEN, "broken"}};

bool IsUsable(const Worker& worker) {
  return worker.status().state() == v1::WORKER_STATE_READY &&
         worker.problem().empty();
}

void AddWorker(const Worker& worker, MetricsPage& page) {
  const v1::WorkerStatus& status = worker.status();
  const MetricLabels identity = WorkerLabels(status, worker.address());
  for (const auto& [state, name] : kWorkerStates) {
    MetricLabels labels = identity;
    labels.push_back({"state", name});
    page.Add("baton_router_worker_state",
             "1 for the state that the router sees the worker in, else 0.",
             status.state() == state, std::move(labels));
  }
  page.Add("baton_router_worker_usable",
           "1 if the worker is ready and the router has no objection to it.",
           IsUsable(worker), identity);
  AddWorkerMetrics(status, worker.address(), page);
}

}  // namespace

std::string FormatMetrics(const v1::GetStatusResponse& report) {
  MetricsPage page;
  page.Add("baton_router_info", "The served model's name. Always 1.", 1,
           {{"model", report.model()}});
  page.Add("baton_router_healthy", "1 while GET /health answers 200.",
           report.healthy());
  for (const auto& [state, name] : kLinkStates) {
    page.Add("baton_router_links", "Links between prefill and decode workers.",
             std::ranges::count(report.links(), state, &Link::state),
             {{"state", name}});
  }
  std::vector<const v1::WorkerStatus*> decoders;
  for (const Worker& worker : report.workers()) {
    AddWorker(worker, page);
    if (IsUsable(worker) && worker.status().role() == v1::WORKER_ROLE_DECODE) {
      decoders.push_back(&worker.status());
    }
  }
  AddGatewayMetrics(decoders, page);
  return std::move(page).Format();
}

}  // namespace baton::router
