#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "cli/bench/report.h"
#include "common/json.h"

namespace baton::bench {
namespace {

// To the microsecond.
double Rounded(double milliseconds) {
  return std::round(1000 * milliseconds) / 1000;
}

double Milliseconds(double seconds) { return Rounded(1000 * seconds); }

OrderedJson If(bool known, OrderedJson value) {
  return known ? std::move(value) : OrderedJson();
}

OrderedJson ToJson(const Distribution& times) {
  return If(times.count() > 0, {{"count", times.count()},
                                {"mean", Rounded(times.mean())},
                                {"p50", Rounded(times.Percentile(50))},
                                {"p90", Rounded(times.Percentile(90))},
                                {"p95", Rounded(times.Percentile(95))},
                                {"p99", Rounded(times.Percentile(99))},
                                {"max", Rounded(times.max())}});
}

OrderedJson ToJson(const Record& record, const Limits& limits) {
  OrderedJson gaps = OrderedJson::array();
  for (const float gap : record.gaps) gaps.push_back(Milliseconds(gap));
  const bool completed = record.completed();
  return {{"line", record.line},
          {"outcome", record.outcome},
          {"message", record.message},
          {"good", WithinLimits(record, limits)},
          {"arrival_ms", Milliseconds(record.arrival)},
          {"sent_ms", Milliseconds(record.sent)},
          {"end_ms", Milliseconds(record.end)},
          {"ttft_ms",
           If(completed || record.first_token, Milliseconds(record.ttft()))},
          {"tpot_ms", If(completed && record.tpot(),
                         Milliseconds(record.tpot().value_or(0)))},
          {"e2e_ms", If(completed, Milliseconds(record.e2e()))},
          {"gaps_ms", std::move(gaps)},
          {"prompt_tokens", record.prompt_tokens},
          {"output_tokens", record.output_tokens},
          {"cached_tokens", If(record.cached_tokens.has_value(),
                               record.cached_tokens.value_or(0))}};
}

OrderedJson ToJson(const Report& report, const RunReport& run) {
  const Summary& summary = run.summary;
  const Recording& recording = run.recording;
  OrderedJson errors = OrderedJson::object();
  for (const auto& [kind, error] : summary.errors) {
    errors[kind] = {{"count", error.count}, {"example", error.example}};
  }
  return {{report.trace.empty() ? "rate" : "speedup",
           If(std::isfinite(run.pace), run.pace)},
          {"interrupted", recording.interrupted},
          {"duration_seconds", recording.duration},
          {"requests",
           {{"planned", recording.planned},
            {"sent", summary.sent},
            {"completed", summary.completed},
            {"good", summary.good},
            {"rejected", summary.rejected},
            {"failed", summary.failed},
            {"unfinished", summary.unfinished}}},
          {"errors", std::move(errors)},
          {"requests_per_second", summary.throughput},
          {"goodput", summary.goodput},
          {"prompt_tokens", summary.prompt_tokens},
          {"output_tokens", summary.output_tokens},
          {"prompt_tokens_per_second", summary.prompt_rate},
          {"output_tokens_per_second", summary.output_rate},
          {"cached_share", If(summary.cached_share.has_value(),
                              summary.cached_share.value_or(0))},
          {"ttft_ms", ToJson(summary.ttft)},
          {"tpot_ms", ToJson(summary.tpot)},
          {"gap_ms", ToJson(summary.gap)},
          {"e2e_ms", ToJson(summary.e2e)},
          {"client",
           {{"fell_behind", summary.fell_behind},
            {"send_lag_ms", ToJson(summary.send_lag)},
            {"longest_stall_ms", Milliseconds(recording.longest_stall)},
            {"busy_seconds", recording.busy},
            {"peak_concurrency", recording.peak_concurrency},
            {"held_back", summary.held_back}}},
          {"warnings", summary.warnings}};
}

OrderedJson DescribeLoad(const Report& report) {
  if (!report.trace.empty()) return {{"kind", "trace"}, {"file", report.trace}};
  const PoissonOptions& load = report.poisson;
  return {{"kind", "poisson"},
          {"input_tokens", {load.input.min, load.input.max}},
          {"output_tokens", {load.output.min, load.output.max}},
          {"prefix_tokens", load.prefix_tokens},
          {"prefixes", load.prefixes}};
}

}  // namespace

std::string FormatJson(const Report& report, bool with_records) {
  OrderedJson runs = OrderedJson::array();
  for (const RunReport& run : report.runs) {
    runs.push_back(ToJson(report, run));
    if (!with_records) continue;
    OrderedJson& records = runs.back()["records"] = OrderedJson::array();
    for (const Record& record : run.recording.records) {
      records.push_back(ToJson(record, report.limits));
    }
  }
  const Limits& limits = report.limits;
  const OrderedJson json = {
      {"url", report.url},
      {"model", report.model},
      {"api", report.api},
      {"seed", report.seed},
      {"load", DescribeLoad(report)},
      {"max_concurrency",
       If(report.max_concurrency > 0, report.max_concurrency)},
      {"limits",
       {{"ttft_ms", If(limits.ttft_ms > 0, limits.ttft_ms)},
        {"tpot_ms", If(limits.tpot_ms > 0, limits.tpot_ms)},
        {"e2e_ms", If(limits.e2e_ms > 0, limits.e2e_ms)}}},
      {"runs", std::move(runs)}};
  // Indented, records would take a line for every token.
  return json.dump(with_records ? -1 : 2, ' ', /*ensure_ascii=*/true,
                   OrderedJson::error_handler_t::replace) +
         '\n';
}

}  // namespace baton::bench
