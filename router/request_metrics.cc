#include "router/request_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <atomic>

#include "baton/v1/admin.pb.h"
#include "router/clock.h"
#include "router/latency_window.h"

namespace baton::router {
namespace {

using absl::StatusCode;
using prometheus::Counter;
using prometheus::Family;
using prometheus::Histogram;

const char* OutcomeName(StatusCode code) {
  switch (code) {
    case StatusCode::kOk:
      return "ok";
    case StatusCode::kCancelled:
      return "cancelled";
    case StatusCode::kInvalidArgument:
    case StatusCode::kNotFound:
      return "invalid";
    case StatusCode::kResourceExhausted:
      return "overloaded";
    case StatusCode::kDeadlineExceeded:
      return "timed_out";
    default:
      return "failed";
  }
}

Histogram& Seconds(Family<Histogram>& family,
                   const prometheus::Labels& labels) {
  return family.Add(labels, Histogram::BucketBoundaries{
                                0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                0.25, 0.5, 1, 2.5, 5, 10, 25, 60});
}

void ReportLatency(const LatencyWindow& window,
                   v1::RouterStatus::Latency& latency) {
  const absl::Time now = SteadyNow();
  latency.set_p50(window.Percentile(now, 0.5));
  latency.set_p95(window.Percentile(now, 0.95));
  latency.set_p99(window.Percentile(now, 0.99));
}

}  // namespace

// Dashboards depend on these names: add to them, and never rename one.
struct RequestMetrics::Series {
  Family<Counter>& Counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  Family<Histogram>& Histograms(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(
        registry);
  }

  prometheus::Registry registry;
  Histogram& first_token =
      Seconds(Histograms("baton_router_time_to_first_token_seconds",
                         "From a request's arrival to its first token"),
              {});
  Family<Histogram>& parts =
      Histograms("baton_router_first_token_part_seconds",
                 "The workers' share of the time to the first token");
  Histogram& queue = Seconds(parts, {{"part", "queue"}});
  Histogram& prefill = Seconds(parts, {{"part", "prefill"}});
  Histogram& transfer = Seconds(parts, {{"part", "transfer"}});
  Histogram& between =
      Seconds(Histograms("baton_router_time_between_tokens_seconds",
                         "From one token of a choice to the next"),
              {});
  Family<Counter>& requests =
      Counters("baton_router_requests_total", "Requests that have ended");
  Counter& prompt_tokens = Counters("baton_router_prompt_tokens_total",
                                    "Of the requests that got a token")
                               .Add({});
  Counter& cached_tokens =
      Counters("baton_router_cached_prompt_tokens_total",
               "Those of them that came from a prefix cache")
          .Add({});
  Counter& output_tokens = Counters("baton_router_output_tokens_total",
                                    "Of the requests that have ended")
                               .Add({});
  Counter& failovers =
      Counters("baton_router_failovers_total",
               "Requests that went on elsewhere after a worker had taken them")
          .Add({});
  Counter& images =
      Counters("baton_router_images_total", "Images decoded and resized")
          .Add({});
  Counter& image_tokens = Counters("baton_router_image_tokens_total",
                                   "The prompt tokens that they fill")
                              .Add({});
  Histogram& image_seconds =
      Seconds(Histograms("baton_router_image_seconds",
                         "To fetch, decode and resize a request's images"),
              {});

  std::atomic<int32_t> live = 0;
  LatencyWindow recent_first_token;
  LatencyWindow recent_between;

  Counter& Ended(StatusCode code) {
    return requests.Add({{"outcome", OutcomeName(code)}});
  }
};

RequestMetrics::RequestMetrics() : series_(std::make_unique<Series>()) {
  // A series that appears at 1 has no rate.
  for (const StatusCode code :
       {StatusCode::kOk, StatusCode::kCancelled, StatusCode::kInvalidArgument,
        StatusCode::kResourceExhausted, StatusCode::kDeadlineExceeded,
        StatusCode::kInternal}) {
    series_->Ended(code);
  }
}

RequestMetrics::~RequestMetrics() = default;

void RequestMetrics::OnArrival() { ++series_->live; }

void RequestMetrics::OnImages(std::span<const PromptImage> images,
                              double seconds) {
  for (const PromptImage& image : images) {
    series_->images.Increment();
    series_->image_tokens.Increment(image.end - image.begin);
  }
  series_->image_seconds.Observe(seconds);
}

void RequestMetrics::OnFirstToken(double seconds,
                                  const v1::FirstTokenTimes& parts) {
  series_->first_token.Observe(seconds);
  series_->recent_first_token.Add(SteadyNow(), seconds);
  series_->queue.Observe(parts.queue());
  series_->prefill.Observe(parts.prefill());
  series_->transfer.Observe(parts.transfer());
}

void RequestMetrics::OnTokens(double seconds, int tokens) {
  for (int i = 0; i < tokens; ++i) series_->between.Observe(seconds / tokens);
  series_->recent_between.Add(SteadyNow(), seconds / tokens, tokens);
}

void RequestMetrics::OnFailover() { series_->failovers.Increment(); }

void RequestMetrics::OnEnd(StatusCode outcome, const v1::Usage& usage) {
  --series_->live;
  series_->Ended(outcome).Increment();
  series_->prompt_tokens.Increment(usage.prompt_tokens());
  series_->cached_tokens.Increment(usage.cached_tokens());
  series_->output_tokens.Increment(usage.completion_tokens());
}

std::string RequestMetrics::Format() const {
  return prometheus::TextSerializer().Serialize(series_->registry.Collect());
}

void RequestMetrics::Report(v1::RouterStatus& status) const {
  const auto ended = [this](StatusCode code) {
    return static_cast<int64_t>(series_->Ended(code).Value());
  };
  status.set_requests(series_->live);
  status.set_requests_finished(ended(StatusCode::kOk));
  // A client that leaves, or sends a bad request, is no failure of the server.
  status.set_requests_failed(ended(StatusCode::kResourceExhausted) +
                             ended(StatusCode::kDeadlineExceeded) +
                             ended(StatusCode::kInternal));
  status.set_failovers(static_cast<int64_t>(series_->failovers.Value()));
  ReportLatency(series_->recent_first_token, *status.mutable_first_token());
  ReportLatency(series_->recent_between, *status.mutable_between_tokens());
}

}  // namespace baton::router
