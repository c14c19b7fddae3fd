#include "cli/incident/requests.h"

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "cli/status.h"
#include "cli/terminal.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;
using Event = v1::RequestTrace::Event;

template <typename Ids>
std::string Joined(const Ids& ids) {
  return OrDash(absl::StrJoin(ids, ","));
}

OrderedJson SummaryJson(const v1::RequestSummary& request) {
  const auto list = [](const auto& ids) {
    return std::vector<std::string>(ids.begin(), ids.end());
  };
  return {{"id", request.id()},
          {"router_id", request.router_id()},
          {"phase", request.phase()},
          {"waits_for", request.waits_for()},
          {"age_seconds", request.age_seconds()},
          {"key_name", request.key_name()},
          {"prefill_ids", list(request.prefill_ids())},
          {"decode_ids", list(request.decode_ids())},
          {"prompt_tokens", request.prompt_tokens()},
          {"cached_tokens", request.cached_tokens()},
          {"output_tokens", request.output_tokens()},
          {"failovers", request.failovers()},
          {"priority", request.priority()}};
}

std::string RequestsTable(const std::vector<v1::RequestSummary>& requests,
                          bool with_routers) {
  if (requests.empty()) return "No live requests.\n";
  const bool with_keys = std::ranges::any_of(
      requests, [](const auto& one) { return !one.key_name().empty(); });
  Rows rows;
  const auto add = [&](std::vector<std::string> row) {
    if (!with_keys) row.erase(row.begin() + 2);
    if (!with_routers) row.erase(row.begin() + 1);
    rows.push_back(std::move(row));
  };
  add({"ID", "ROUTER", "KEY", "PHASE", "AGE", "PROMPT", "OUTPUT", "PREFILL",
       "DECODE", "WAITS FOR"});
  for (const v1::RequestSummary& request : requests) {
    add({request.id(), request.router_id(), OrDash(request.key_name()),
         request.phase(), FormatSeconds(request.age_seconds()),
         std::to_string(request.prompt_tokens()),
         std::to_string(request.output_tokens()), Joined(request.prefill_ids()),
         Joined(request.decode_ids()), OrDash(request.waits_for())});
  }
  return FormatTable(rows);
}

// Null until a worker's defaults have been filled in: top_p is never 0 then.
OrderedJson SamplingJson(const v1::Sampling& sampling) {
  if (sampling.top_p() == 0) return nullptr;
  // As the client wrote it: 0.8, and not 0.800000011920929.
  const auto number = [](float value) {
    return std::stod(fmt::format("{}", value));
  };
  return {{"temperature", number(sampling.temperature())},
          {"top_k", sampling.top_k()},
          {"top_p", number(sampling.top_p())},
          {"min_p", number(sampling.min_p())},
          {"repetition_penalty", number(sampling.repetition_penalty())},
          {"presence_penalty", number(sampling.presence_penalty())},
          {"frequency_penalty", number(sampling.frequency_penalty())}};
}

std::string TraceJson(const v1::RequestTrace& trace) {
  OrderedJson json = SummaryJson(trace.summary());
  json["arrived_at"] = trace.arrived_at();
  json["result"] = trace.result();
  json["choices"] = trace.choices();
  json["seed"] = trace.has_sampling() ? OrderedJson(trace.sampling().seed())
                                      : OrderedJson();
  json["sampling"] = SamplingJson(trace.sampling());
  json["trace_id"] = trace.trace_id();
  json["events"] = OrderedJson::array();
  for (const Event& event : trace.events()) {
    json["events"].push_back({{"seconds", event.seconds()},
                              {"choice", event.choice()},
                              {"kind", event.kind()},
                              {"worker_id", event.worker_id()},
                              {"detail", event.detail()}});
  }
  return FormatJson(json);
}

Rows FactsOf(const v1::RequestTrace& trace) {
  const v1::RequestSummary& request = trace.summary();
  std::string state = request.phase();
  if (!request.waits_for().empty())
    state += ", waiting for " + request.waits_for();
  const OrderedJson sampling = SamplingJson(trace.sampling());
  std::vector<std::string> settings;
  for (const auto& [name, value] : sampling.items())
    settings.push_back(fmt::format("{} {}", name, value.get<double>()));
  Rows facts = {
      {"Request", request.id()},
      {"Arrived",
       fmt::format("{} at {}", trace.arrived_at(), request.router_id())},
      {"Key", request.key_name()},
      {"Trace id", trace.trace_id()},
      {trace.result().empty() ? "Phase" : "Result",
       trace.result().empty() ? state : trace.result()},
      {trace.result().empty() ? "Age" : "Took",
       FormatSeconds(request.age_seconds())},
      {"Tokens",
       fmt::format("{} prompt ({} cached), {} output", request.prompt_tokens(),
                   request.cached_tokens(), request.output_tokens())},
      {"Seed",
       trace.has_sampling() ? std::to_string(trace.sampling().seed()) : ""},
      {"Sampling", absl::StrJoin(settings, ", ")},
      {"Choices", trace.choices() > 1 ? std::to_string(trace.choices()) : ""},
      {"Priority",
       request.priority() != 0 ? std::to_string(request.priority()) : ""},
      {"Failovers", std::to_string(request.failovers())}};
  std::erase_if(facts, [](const auto& fact) { return fact[1].empty(); });
  return facts;
}

std::string TraceText(const v1::RequestTrace& trace) {
  Rows rows = {{"SECONDS", "CHOICE", "EVENT", "WORKER", "DETAIL"}};
  for (const Event& event : trace.events()) {
    rows.push_back({fmt::format("{:.3f}", event.seconds()),
                    std::to_string(event.choice()), event.kind(),
                    OrDash(event.worker_id()), event.detail()});
  }
  if (trace.choices() <= 1) {
    for (std::vector<std::string>& row : rows) row.erase(row.begin() + 1);
  }
  return FormatTable(FactsOf(trace)) + '\n' + FormatTable(rows);
}

absl::Status CheckId(const std::string& id) {
  if (!id.empty()) return absl::OkStatus();
  return InvalidArgument("the id is empty; `baton requests` lists live ones");
}

}  // namespace

absl::Status RunRequests(const RouterOptions& options, bool json) {
  BATON_ASSIGN_OR_RETURN(const std::vector<RouterClient> routers,
                         RouterClient::OpenAll(options));
  std::vector<v1::RequestSummary> requests;
  std::vector<std::string> problems;
  absl::Status failure;
  for (const auto& answer :
       AskEach(routers, std::mem_fn(&RouterClient::ListRequests))) {
    if (answer.ok()) {
      requests.insert(requests.end(), answer->requests().begin(),
                      answer->requests().end());
    } else {
      problems.emplace_back(MessageOf(answer.status()));
      failure.Update(answer.status());
    }
  }
  if (problems.size() == routers.size()) return failure;
  std::ranges::sort(requests, std::greater(), &v1::RequestSummary::age_seconds);
  if (json) {
    OrderedJson list = OrderedJson::array();
    for (const auto& request : requests) list.push_back(SummaryJson(request));
    BATON_RETURN_IF_ERROR(
        Print(FormatJson({{"requests", list}, {"problems", problems}})));
  } else {
    BATON_RETURN_IF_ERROR(Print(RequestsTable(requests, routers.size() > 1)));
  }
  return Annotate(failure,
                  fmt::format("the requests of {} of {} routers are missing",
                              problems.size(), routers.size()));
}

absl::Status RunTrace(const RouterOptions& options, const std::string& id,
                      bool json) {
  BATON_RETURN_IF_ERROR(CheckId(id));
  BATON_ASSIGN_OR_RETURN(const std::vector<RouterClient> routers,
                         RouterClient::OpenAll(options));
  absl::Status failure;
  for (const auto& answer : AskEach(routers, [&](const RouterClient& router) {
         return router.GetTrace(id);
       })) {
    if (answer.ok())
      return Print(json ? TraceJson(*answer) : TraceText(*answer));
    if (!absl::IsNotFound(answer.status())) failure.Update(answer.status());
  }
  BATON_RETURN_IF_ERROR(failure);
  return NotFound(
      "no live or recent request has the id '{}'; a router forgets the oldest, "
      "and all when it restarts, so search its log",
      id);
}

absl::Status RunCancel(const RouterOptions& options, const std::string& id,
                       bool json) {
  BATON_RETURN_IF_ERROR(CheckId(id));
  BATON_ASSIGN_OR_RETURN(const std::vector<RouterClient> routers,
                         RouterClient::OpenAll(options));
  absl::Status failure;
  for (const absl::Status& answer :
       AskEach(routers, [&](const RouterClient& router) {
         return router.CancelRequest(id);
       })) {
    if (answer.ok()) {
      return Print(json ? FormatJson({{"id", id}, {"cancelled", true}})
                        : fmt::format("Cancelled {}.\n", OneLine(id)));
    }
    if (!absl::IsNotFound(answer)) failure.Update(answer);
  }
  BATON_RETURN_IF_ERROR(failure);
  return NotFound(
      "no live request has the id '{}'; `baton requests` lists them, and "
      "`baton trace` shows one that has ended",
      id);
}

}  // namespace baton::cli
