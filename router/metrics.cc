#include "router/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "text/unicode.h"

namespace baton::router {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;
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

// The library escapes a label's value, but one stray byte would fail a scrape.
void RepairUtf8(std::string& value) {
  for (size_t at; (at = text::FindInvalidUtf8(value)) != std::string::npos;) {
    value.replace(at, 1, text::kReplacementCharacter);
  }
}

// Samples that are read at each scrape, and so need no registry. A name that
// ends in _total is a counter, and any other a gauge.
class Page {
 public:
  void Add(const std::string& name, const char* help, int64_t value,
           Labels labels = {}) {
    const bool counter = name.ends_with("_total");
    prometheus::MetricFamily& family = families_[name];
    if (family.name.empty()) {
      family = {name, help,
                counter ? prometheus::MetricType::Counter
                        : prometheus::MetricType::Gauge};
    }
    for (auto& label : labels) RepairUtf8(label.value);
    prometheus::ClientMetric& sample = family.metric.emplace_back();
    sample.label = std::move(labels);
    (counter ? sample.counter.value : sample.gauge.value) =
        static_cast<double>(value);
  }

  std::string Format() && {
    std::vector<prometheus::MetricFamily> families;
    for (auto& [name, family] : families_) {
      families.push_back(std::move(family));
    }
    return prometheus::TextSerializer().Serialize(families);
  }

 private:
  std::map<std::string, prometheus::MetricFamily> families_;
};

// Adds samples under one worker's labels. Only the address is sure to be
// unique: users choose the ids, and a worker never reached has none.
class WorkerSamples {
 public:
  WorkerSamples(Page& page, const Worker& worker)
      : page_(page),
        identity_{{"worker", worker.status().id()},
                  {"role", worker.status().role() == v1::WORKER_ROLE_PREFILL
                               ? "prefill"
                               : "decode"},
                  {"address", worker.address()}} {}

  void Add(const char* name, const char* help, int64_t value,
           Labels labels = {}) const {
    labels.insert(labels.begin(), identity_.begin(), identity_.end());
    page_.Add(name, help, value, std::move(labels));
  }

 private:
  Page& page_;
  const Labels identity_;
};

void AddLoad(const v1::WorkerStatus& status, const WorkerSamples& samples) {
  samples.Add("baton_worker_requests_running",
              "Requests that the worker has admitted and not finished.",
              status.requests() - status.requests_waiting());
  samples.Add("baton_worker_requests_waiting",
              "Requests in the worker's queue.", status.requests_waiting());
  const int32_t free =
      status.pages_total() - status.pages_cached() - status.pages_pinned();
  for (const auto& [state, pages] : {std::pair("free", free),
                                     {"cached", status.pages_cached()},
                                     {"pinned", status.pages_pinned()}}) {
    samples.Add("baton_worker_kv_pages",
                "Pages of the pool. Cached ones can be evicted; pinned cannot.",
                pages, {{"state", state}});
  }
  samples.Add("baton_worker_kv_page_size_tokens", "Tokens in a page.",
              status.page_size());
  samples.Add("baton_worker_kv_page_size_bytes", "Bytes in a page.",
              status.page_bytes());
}

void AddCounters(const v1::WorkerStatus& status, const WorkerSamples& samples) {
  samples.Add("baton_worker_computed_prompt_tokens_total",
              "Prompt tokens computed, rather than cached or received.",
              status.prompt_tokens_computed());
  samples.Add("baton_worker_generated_tokens_total", "Tokens generated.",
              status.tokens_generated());
  samples.Add("baton_worker_preemptions_total",
              "Times that a request gave up its pages to be recomputed later.",
              status.preemptions());
  samples.Add("baton_worker_kv_sent_bytes_total",
              "Bytes of cache handed to decode workers.",
              status.kv_bytes_sent());
  samples.Add("baton_worker_kv_received_bytes_total",
              "Bytes of cache taken from prefill workers.",
              status.kv_bytes_received());
  for (const auto& [cause, count] : status.local_fallbacks_by_cause()) {
    samples.Add("baton_worker_local_fallbacks_total",
                "Prompts meant for a prefill worker that decode computed.",
                count, {{"cause", cause}});
  }
  samples.Add("baton_worker_checksum_mismatches_total",
              "Transfers that arrived damaged.", status.checksum_mismatches());
  samples.Add("baton_worker_non_finite_logits_total",
              "Requests ended because the model's logits were not finite.",
              status.non_finite_logits());
}

void AddSpeculation(const v1::Speculation& speculation,
                    const WorkerSamples& samples) {
  samples.Add("baton_worker_speculation_info",
              "The drafter, and how its budget is chosen. Always 1.", 1,
              {{"drafter", speculation.drafter()},
               {"budget", speculation.dynamic() ? "dynamic" : "fixed"}});
  const auto by_depth = [&](const char* name, const char* help,
                            const auto& counts) {
    for (int i = 0; i < counts.size(); ++i) {
      samples.Add(name, help, counts[i], {{"depth", std::to_string(i + 1)}});
    }
  };
  by_depth("baton_worker_drafts_proposed_total",
           "Draft tokens verified, by their place among a request's drafts.",
           speculation.proposed_by_depth());
  by_depth("baton_worker_drafts_accepted_total",
           "Draft tokens accepted, by their place among a request's drafts.",
           speculation.accepted_by_depth());
  samples.Add("baton_worker_speculation_request_steps_total",
              "One for each generating request in each step.",
              speculation.request_steps());
  samples.Add("baton_worker_speculation_batch_requests",
              "Requests that generated in the latest step in which any did.",
              speculation.batch());
  samples.Add("baton_worker_speculation_depth_tokens",
              "Drafts made for each request of that step.",
              speculation.depth());
  samples.Add("baton_worker_speculation_budget_tokens",
              "The most drafts that the whole of that step could verify.",
              speculation.budget());
}

void AddWorker(const Worker& worker, Page& page) {
  const v1::WorkerStatus& status = worker.status();
  const WorkerSamples samples(page, worker);
  for (const auto& [state, name] : kWorkerStates) {
    samples.Add("baton_router_worker_state",
                "1 for the state that the router sees the worker in, else 0.",
                status.state() == state, {{"state", name}});
  }
  samples.Add(
      "baton_router_worker_usable",
      "1 if the worker is ready and the router has no objection to it.",
      status.state() == v1::WORKER_STATE_READY && worker.problem().empty());
  // Zeros from one that is out of reach would read as a reset of its counters.
  if (!status.has_model()) return;
  samples.Add("baton_worker_info", "What the worker runs on. Always 1.", 1,
              {{"device", status.device()}});
  AddLoad(status, samples);
  AddCounters(status, samples);
  if (status.has_speculation()) AddSpeculation(status.speculation(), samples);
}

}  // namespace

std::string FormatMetrics(const v1::GetStatusResponse& report) {
  Page page;
  page.Add("baton_router_info", "The served model's name. Always 1.", 1,
           {{"model", report.model()}});
  page.Add("baton_router_healthy", "1 while GET /health answers 200.",
           report.healthy());
  for (const auto& [state, name] : kLinkStates) {
    page.Add("baton_router_links", "Links between prefill and decode workers.",
             std::ranges::count(report.links(), state, &Link::state),
             {{"state", name}});
  }
  for (const Worker& worker : report.workers()) AddWorker(worker, page);
  return std::move(page).Format();
}

}  // namespace baton::router
