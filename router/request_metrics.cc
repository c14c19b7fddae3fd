#include "router/request_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <array>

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

void RequestMetrics::OnFirstToken(double seconds,
                                  const v1::FirstTokenTimes& parts) {
  series_->first_token.Observe(seconds);
  series_->queue.Observe(parts.queue());
  series_->prefill.Observe(parts.prefill());
  series_->transfer.Observe(parts.transfer());
}

void RequestMetrics::OnTokens(double seconds, int tokens) {
  for (int i = 0; i < tokens; ++i) series_->between.Observe(seconds / tokens);
}

void RequestMetrics::OnFailover() { series_->failovers.Increment(); }

void RequestMetrics::OnEnd(StatusCode outcome, const v1::Usage& usage) {
  series_->Ended(outcome).Increment();
  series_->prompt_tokens.Increment(usage.prompt_tokens());
  series_->cached_tokens.Increment(usage.cached_tokens());
  series_->output_tokens.Increment(usage.completion_tokens());
}

std::string RequestMetrics::Format() const {
  return prometheus::TextSerializer().Serialize(series_->registry.Collect());
}

}  // namespace baton::router
