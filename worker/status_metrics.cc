#include "worker/status_metrics.h"

#include <algorithm>
#include <utility>

namespace baton {
namespace {

// Adds samples under one worker's labels.
class WorkerSamples {
 public:
  WorkerSamples(MetricsPage& page, MetricLabels identity)
      : page_(page), identity_(std::move(identity)) {}

  template <typename Number>
  void Add(const char* name, const char* help, Number value,
           MetricLabels labels = {}) const {
    labels.insert(labels.begin(), identity_.begin(), identity_.end());
    page_.Add(name, help, static_cast<double>(value), std::move(labels));
  }

 private:
  MetricsPage& page_;
  const MetricLabels identity_;
};

void AddLoad(const v1::WorkerStatus& status, const WorkerSamples& samples) {
  samples.Add("baton_worker_requests_running",
              "Requests that the worker has admitted and not finished.",
              status.requests() - status.requests_waiting());
  samples.Add("baton_worker_requests_waiting",
              "Requests in the worker's queue.", status.requests_waiting());
  samples.Add("baton_worker_queued_prompt_tokens",
              "Prompt tokens that the worker has yet to compute.",
              status.prompt_tokens_queued());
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
  samples.Add("baton_worker_received_requests_total",
              "Requests that the worker has taken.",
              status.requests_received());
  samples.Add("baton_worker_received_prompt_tokens_total",
              "Their prompt tokens that were not cached on arrival.",
              status.prompt_tokens_received());
  samples.Add("baton_worker_busy_seconds_total",
              "Time that the device spent on steps.", status.busy_seconds());
  samples.Add("baton_worker_generating_seconds_total",
              "Each step's time, once for each request that generated in it.",
              status.generating_seconds());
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
  samples.Add("baton_worker_encoded_images_total", "Runs of the vision tower.",
              status.images_encoded());
  samples.Add("baton_worker_reused_images_total",
              "Images found in the cache of encoded images instead.",
              status.images_reused());
}

void AddHostCache(const v1::HostCacheStatus& cache,
                  const WorkerSamples& samples) {
  const int32_t free =
      cache.pages_total() - cache.pages_cached() - cache.pages_pinned();
  for (const auto& [state, pages] : {std::pair("free", free),
                                     {"cached", cache.pages_cached()},
                                     {"pinned", cache.pages_pinned()}}) {
    samples.Add(
        "baton_worker_host_cache_pages",
        "Pages of the cache in host memory. Pinned ones are being copied.",
        pages, {{"state", state}});
  }
  samples.Add("baton_worker_host_cache_saved_pages_total",
              "Pages copied to host memory.", cache.pages_saved());
  samples.Add("baton_worker_host_cache_restored_pages_total",
              "Pages copied back to the pool.", cache.pages_restored());
  samples.Add("baton_worker_host_cache_missed_pages_total",
              "Pages that the pool evicted before they were saved.",
              cache.pages_missed());
  samples.Add("baton_worker_host_cache_restore_seconds_total",
              "Time spent copying pages back.", cache.restore_seconds());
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

}  // namespace

MetricLabels WorkerLabels(const v1::WorkerStatus& status,
                          const std::string& address) {
  const bool prefill = status.role() == v1::WORKER_ROLE_PREFILL;
  return {{"worker", status.id()},
          {"role", prefill ? "prefill" : "decode"},
          {"address", address}};
}

void AddWorkerMetrics(const v1::WorkerStatus& status,
                      const std::string& address, MetricsPage& page) {
  if (!status.has_model()) return;
  const WorkerSamples samples(page, WorkerLabels(status, address));
  samples.Add("baton_worker_info", "What the worker runs on. Always 1.", 1,
              {{"device", status.device()}});
  samples.Add(
      "baton_worker_build_info", "The worker's version. Always 1.", 1,
      {{"release", status.release()},
       {"protocol_version", std::to_string(status.protocol_version())}});
  samples.Add("baton_worker_ranks", "The worker's processes, one for each GPU.",
              std::max(1, status.ranks()),
              {{"parallelism", status.parallelism()},
               {"collectives", status.collectives()}});
  AddLoad(status, samples);
  AddCounters(status, samples);
  if (status.has_host_cache()) AddHostCache(status.host_cache(), samples);
  if (status.has_speculation()) AddSpeculation(status.speculation(), samples);
}

void AddGatewayMetrics(const std::vector<const v1::WorkerStatus*>& workers,
                       MetricsPage& page) {
  double running = 0;
  double waiting = 0;
  double pinned = 0;
  double pages = 0;
  for (const v1::WorkerStatus* status : workers) {
    running += status->requests() - status->requests_waiting();
    waiting += status->requests_waiting();
    pinned += status->pages_pinned();
    pages += status->pages_total();
  }
  page.Add("vllm:num_requests_running", "Requests admitted and not finished.",
           running);
  page.Add("vllm:num_requests_waiting", "Requests queued.", waiting);
  // With no pool there is no room, and a gateway should look elsewhere.
  page.Add("vllm:kv_cache_usage_perc",
           "The share of the pages that cannot be evicted, from 0 to 1.",
           pages > 0 ? pinned / pages : 1);
}

}  // namespace baton
