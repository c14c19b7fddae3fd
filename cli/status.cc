#include "cli/status.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "cli/terminal.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using Link = v1::GetStatusResponse::Link;
using Worker = v1::GetStatusResponse::Worker;

// WORKER_STATE_READY becomes "ready". A value from a newer router has no name.
std::string ShortName(const std::string& enum_name) {
  const std::string name =
      absl::AsciiStrToLower(enum_name.substr(enum_name.rfind('_') + 1));
  return name.empty() || name == "unspecified" ? "unknown" : name;
}

std::string RoleOf(const v1::WorkerStatus& status) {
  return ShortName(v1::WorkerRole_Name(status.role()));
}

// Protobuf's maps have no order.
std::map<std::string, int64_t> FallbacksByCause(
    const v1::WorkerStatus& status) {
  const auto& counts = status.local_fallbacks_by_cause();
  return {counts.begin(), counts.end()};
}

// The counters that stay at zero while all is well; empty if they have.
std::string Mishaps(const v1::WorkerStatus& status) {
  std::vector<std::string> causes;
  for (const auto& [cause, count] : FallbacksByCause(status)) {
    if (count > 0) causes.push_back(fmt::format("{} {}", cause, count));
  }
  std::vector<std::string> parts;
  if (status.local_fallbacks() > 0) {
    parts.push_back(fmt::format("local fallbacks: {} ({})",
                                status.local_fallbacks(),
                                absl::StrJoin(causes, ", ")));
  }
  if (status.checksum_mismatches() > 0) {
    parts.push_back(
        fmt::format("checksum mismatches: {}", status.checksum_mismatches()));
  }
  if (status.non_finite_logits() > 0) {
    parts.push_back(fmt::format("requests ended by non-finite logits: {}",
                                status.non_finite_logits()));
  }
  return absl::StrJoin(parts, "; ");
}

// None until there is something to divide by.
using Ratio = std::optional<double>;

// The share of the drafts verified at each depth that were accepted.
std::vector<Ratio> AcceptanceByDepth(const v1::Speculation& speculation) {
  const auto& proposed = speculation.proposed_by_depth();
  const auto& accepted = speculation.accepted_by_depth();
  std::vector<Ratio> shares(std::min(proposed.size(), accepted.size()));
  for (int i = 0; i < std::ssize(shares); ++i) {
    if (proposed[i] == 0) continue;
    shares[i] = static_cast<double>(accepted[i]) / proposed[i];
  }
  return shares;
}

// What a request gains from a step, on average: the acceptance length.
Ratio TokensPerStep(const v1::WorkerStatus& status) {
  const int64_t steps = status.speculation().request_steps();
  if (steps == 0) return std::nullopt;
  return 1 + static_cast<double>(status.drafts_accepted()) / steps;
}

OrderedJson SpeculationJson(const v1::WorkerStatus& status) {
  if (!status.has_speculation()) return nullptr;
  const v1::Speculation& speculation = status.speculation();
  const auto number = [](Ratio ratio) {
    return ratio ? OrderedJson(*ratio) : OrderedJson();
  };
  const auto list = [](const auto& counts) {
    return std::vector<int64_t>(counts.begin(), counts.end());
  };
  OrderedJson acceptance = OrderedJson::array();
  for (const Ratio share : AcceptanceByDepth(speculation)) {
    acceptance.push_back(number(share));
  }
  return {{"drafter", speculation.drafter()},
          {"dynamic", speculation.dynamic()},
          {"proposed_by_depth", list(speculation.proposed_by_depth())},
          {"accepted_by_depth", list(speculation.accepted_by_depth())},
          {"acceptance_by_depth", acceptance},
          {"request_steps", speculation.request_steps()},
          {"tokens_per_step", number(TokensPerStep(status))},
          {"batch", speculation.batch()},
          {"depth", speculation.depth()},
          {"budget", speculation.budget()}};
}

std::vector<std::string> SpeculationRow(const Worker& worker) {
  const v1::WorkerStatus& status = worker.status();
  const v1::Speculation& speculation = status.speculation();
  std::vector<std::string> shares;
  for (const Ratio share : AcceptanceByDepth(speculation)) {
    shares.push_back(share ? fmt::format("{:.0f}%", 100 * *share) : "-");
  }
  const Ratio tokens = TokensPerStep(status);
  return {
      NameOf(worker),
      speculation.drafter(),
      fmt::format("{}/{}", status.drafts_accepted(), status.drafts_proposed()),
      absl::StrJoin(shares, " "),
      tokens ? fmt::format("{:.2f}", *tokens) : "-",
      std::to_string(speculation.batch()),
      std::to_string(speculation.depth()),
      fmt::format("{} ({})", speculation.budget(),
                  speculation.dynamic() ? "dynamic" : "fixed")};
}

// With a blank line before it. Empty if no worker has a drafter.
std::string SpeculationTable(const v1::GetStatusResponse& report) {
  std::vector<std::vector<std::string>> rows = {
      {"WORKER", "DRAFTER", "ACCEPTED/PROPOSED", "BY DEPTH", "TOKENS/STEP",
       "BATCH", "DEPTH", "BUDGET"}};
  for (const Worker& worker : report.workers()) {
    if (worker.status().has_speculation()) {
      rows.push_back(SpeculationRow(worker));
    }
  }
  return rows.size() == 1 ? "" : '\n' + FormatTable(rows);
}

// Likewise, for the workers that are groups of ranks.
std::string GroupTable(const v1::GetStatusResponse& report) {
  std::vector<std::vector<std::string>> rows = {
      {"WORKER", "RANKS", "PIDS", "COLLECTIVES"}};
  for (const Worker& worker : report.workers()) {
    const v1::WorkerStatus& status = worker.status();
    if (status.ranks() <= 1) continue;
    rows.push_back({NameOf(worker), status.parallelism(),
                    absl::StrJoin(status.rank_pids(), ","),
                    status.collectives()});
  }
  return rows.size() == 1 ? "" : '\n' + FormatTable(rows);
}

// Likewise, for those with a cache in host memory.
std::string HostCacheTable(const v1::GetStatusResponse& report) {
  std::vector<std::vector<std::string>> rows = {
      {"WORKER", "HOST CACHED/PAGES", "SAVED", "RESTORED", "MISSED"}};
  for (const Worker& worker : report.workers()) {
    if (!worker.status().has_host_cache()) continue;
    const v1::HostCacheStatus& cache = worker.status().host_cache();
    rows.push_back(
        {NameOf(worker),
         fmt::format("{}/{}", cache.pages_cached(), cache.pages_total()),
         std::to_string(cache.pages_saved()),
         std::to_string(cache.pages_restored()),
         std::to_string(cache.pages_missed())});
  }
  return rows.size() == 1 ? "" : '\n' + FormatTable(rows);
}

// Every signed number is a gauge or a counter, those added later included.
// Protobuf's own JSON would quote 64-bit numbers.
void AddNumbers(const google::protobuf::Message& message, OrderedJson& json) {
  using Field = google::protobuf::FieldDescriptor;
  const auto& fields = *message.GetDescriptor();
  const auto& reflection = *message.GetReflection();
  for (int i = 0; i < fields.field_count(); ++i) {
    const Field* field = fields.field(i);
    if (field->is_repeated()) continue;
    if (field->cpp_type() == Field::CPPTYPE_INT32) {
      json[field->name()] = reflection.GetInt32(message, field);
    } else if (field->cpp_type() == Field::CPPTYPE_INT64) {
      json[field->name()] = reflection.GetInt64(message, field);
    } else if (field->cpp_type() == Field::CPPTYPE_DOUBLE) {
      json[field->name()] = reflection.GetDouble(message, field);
    }
  }
}

OrderedJson WorkerJson(const Worker& worker) {
  const v1::WorkerStatus& status = worker.status();
  OrderedJson json = IdentityJson(worker);
  json["release"] = status.release();
  // The first version does not report itself.
  json["protocol_version"] =
      std::max(status.protocol_version(), status.pid() == 0 ? 0U : 1U);
  AddNumbers(status, json);
  json["local_fallbacks_by_cause"] = FallbacksByCause(status);
  json["speculation"] = SpeculationJson(status);
  json["host_cache"] = nullptr;
  if (status.has_host_cache())
    AddNumbers(status.host_cache(), json["host_cache"]);
  json["parallelism"] = status.parallelism();
  json["collectives"] = status.collectives();
  json["rank_pids"] =
      std::vector(status.rank_pids().begin(), status.rank_pids().end());
  OrderedJson& ranks = json["data_parallel_ranks"] = OrderedJson::array();
  for (const v1::RankStatus& rank : status.data_parallel_ranks())
    AddNumbers(rank, ranks.emplace_back());
  return json;
}

std::vector<std::string> WorkerRow(const Worker& worker) {
  const v1::WorkerStatus& status = worker.status();
  return {NameOf(worker),
          StateOf(status),
          status.pid() == 0 ? "-" : std::to_string(status.pid()),
          std::to_string(status.requests()),
          fmt::format("{}/{}/{}", status.pages_pinned(), status.pages_cached(),
                      status.pages_total()),
          std::to_string(status.prompt_tokens_computed()),
          std::to_string(status.tokens_generated()),
          FormatBytes(status.kv_bytes_sent()),
          FormatBytes(status.kv_bytes_received()),
          status.device()};
}

constexpr const char* kRoles[] = {"prefill", "decode", "router"};

int Wanted(const v1::Scale& scale, const std::string& role) {
  return scale.wanted().contains(role) ? scale.wanted().at(role) : 0;
}

std::string StateOf(const v1::Scale::Member& member) {
  return ShortName(v1::WorkerState_Name(member.state()));
}

// Whether the table of workers leaves nothing to say: all are ready and wanted,
// behind the one router that `baton up` began with.
bool IsPlain(const v1::Scale& scale) {
  int wanted = 0;
  for (const char* role : kRoles) wanted += Wanted(scale, role);
  return wanted == scale.members_size() &&
         std::ranges::all_of(scale.members(), [](const auto& member) {
           return member.state() == v1::WORKER_STATE_READY &&
                  (member.role() != "router" || member.id() == "router");
         });
}

// With a blank line before it, unless it is empty.
std::string ScaleTable(const v1::Scale& scale) {
  if (IsPlain(scale)) return "";
  std::vector<std::vector<std::string>> rows = {{"ROLE", "WANTED", "MEMBERS"}};
  for (const char* role : kRoles) {
    std::vector<std::string> members;
    for (const v1::Scale::Member& member : scale.members()) {
      if (member.role() != role) continue;
      members.push_back(fmt::format("{} ({})", member.id(), StateOf(member)));
    }
    rows.push_back({role, std::to_string(Wanted(scale, role)),
                    members.empty() ? "-" : absl::StrJoin(members, ", ")});
  }
  return '\n' + FormatTable(rows);
}

OrderedJson ScaleJson(const v1::Scale& scale) {
  OrderedJson json = {{"wanted", OrderedJson::object()},
                      {"members", OrderedJson::array()}};
  for (const char* role : kRoles) json["wanted"][role] = Wanted(scale, role);
  for (const v1::Scale::Member& member : scale.members()) {
    json["members"].push_back({{"id", member.id()},
                               {"role", member.role()},
                               {"state", StateOf(member)},
                               {"pid", member.pid()},
                               {"address", member.grpc_address()},
                               {"problem", member.problem()}});
  }
  return json;
}

}  // namespace

std::string StateOf(const v1::WorkerStatus& status) {
  return ShortName(v1::WorkerState_Name(status.state()));
}

std::string StateOf(const Link& link) {
  return ShortName(Link::State_Name(link.state()));
}

std::string NameOf(const Worker& worker) {
  return worker.status().id().empty() ? worker.address() : worker.status().id();
}

std::string NameOf(const Link& link) {
  return link.prefill_id() + " -> " + link.decode_id();
}

std::string NameOf(const v1::LinkPath& path) {
  return path.kind() + (path.staged() ? " (staged)" : "");
}

OrderedJson IdentityJson(const Worker& worker) {
  const v1::WorkerStatus& status = worker.status();
  return {{"id", status.id()},         {"role", RoleOf(status)},
          {"state", StateOf(status)},  {"address", worker.address()},
          {"device", status.device()}, {"problem", worker.problem()}};
}

OrderedJson LinkJson(const Link& link) {
  return {{"prefill_id", link.prefill_id()}, {"decode_id", link.decode_id()},
          {"state", StateOf(link)},          {"kind", link.path().kind()},
          {"staged", link.path().staged()},  {"problem", link.problem()}};
}

OrderedJson RouterJson(const v1::RouterStatus& router) {
  const auto latency = [](const v1::RouterStatus::Latency& seconds) {
    if (seconds.p50() == 0) return OrderedJson();
    return OrderedJson{
        {"p50", seconds.p50()}, {"p95", seconds.p95()}, {"p99", seconds.p99()}};
  };
  return {{"id", router.id()},
          {"release", router.release()},
          {"requests", router.requests()},
          {"requests_finished", router.requests_finished()},
          {"requests_failed", router.requests_failed()},
          {"failovers", router.failovers()},
          {"first_token_seconds", latency(router.first_token())},
          {"between_tokens_seconds", latency(router.between_tokens())}};
}

std::string FormatJson(const OrderedJson& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true,
                   OrderedJson::error_handler_t::replace) +
         '\n';
}

std::string StatusTable(const v1::GetStatusResponse& report,
                        const v1::Scale* scale) {
  std::vector<std::vector<std::string>> rows = {
      {"WORKER", "STATE", "PID", "REQUESTS", "PINNED/CACHED/PAGES", "PREFILLED",
       "GENERATED", "KV SENT", "KV RECEIVED", "DEVICE"}};
  std::string notes;
  const auto note = [&notes](const std::string& line) {
    notes += OneLine(line) + '\n';
  };
  for (const Worker& worker : report.workers()) {
    rows.push_back(WorkerRow(worker));
    if (!worker.problem().empty()) {
      note(fmt::format("{}: {}", rows.back()[0], worker.problem()));
    }
    if (const std::string mishaps = Mishaps(worker.status());
        !mishaps.empty()) {
      note(fmt::format("{}: {}", rows.back()[0], mishaps));
    }
  }
  if (scale != nullptr) {
    for (const v1::Scale::Member& member : scale->members()) {
      if (!member.problem().empty())
        note(fmt::format("{}: {}", member.id(), member.problem()));
    }
  }
  int ready_links = 0;
  std::set<std::string> paths;
  for (const Link& link : report.links()) {
    if (link.state() == Link::STATE_READY) {
      ++ready_links;
      paths.insert(NameOf(link.path()));
      continue;
    }
    note(fmt::format("link {}: {}{}{}", NameOf(link), StateOf(link),
                     link.problem().empty() ? "" : ": ", link.problem()));
  }
  for (const std::string& warning : report.warnings()) {
    note("warning: " + warning);
  }
  return fmt::format(
      "{}: {}{}{}\n\n{}{}{}{}{}", OneLine(report.model()),
      report.healthy() ? "healthy" : "not healthy",
      report.links().empty() ? ""
                             : fmt::format(", {} of {} links ready",
                                           ready_links, report.links_size()),
      paths.empty() ? "" : " over " + OneLine(absl::StrJoin(paths, ", ")),
      FormatTable(rows), scale ? ScaleTable(*scale) : "",
      GroupTable(report) + HostCacheTable(report) + SpeculationTable(report),
      notes.empty() ? "" : "\n", notes);
}

std::string StatusJson(const v1::GetStatusResponse& report,
                       const v1::Scale* scale) {
  OrderedJson json = {{"healthy", report.healthy()},
                      {"model", report.model()},
                      {"router", RouterJson(report.router())},
                      {"workers", OrderedJson::array()},
                      {"links", OrderedJson::array()},
                      {"warnings", OrderedJson::array()},
                      {"scale", scale ? ScaleJson(*scale) : OrderedJson()}};
  for (const Worker& worker : report.workers()) {
    json["workers"].push_back(WorkerJson(worker));
  }
  for (const Link& link : report.links()) {
    json["links"].push_back(LinkJson(link));
  }
  for (const std::string& warning : report.warnings()) {
    json["warnings"].push_back(warning);
  }
  return FormatJson(json);
}

absl::Status RunStatus(const RouterOptions& router, bool json) {
  BATON_ASSIGN_OR_RETURN(const RouterClient client,
                         RouterClient::Open(router, RouterService::kAdmin));
  BATON_ASSIGN_OR_RETURN(v1::GetStatusResponse report, client.GetStatus());
  const absl::StatusOr<v1::Scale> answer = client.GetScale();
  if (!answer.ok() && !absl::IsUnimplemented(answer.status())) {
    report.add_warnings(fmt::format("cannot list what `baton up` runs: {}",
                                    MessageOf(answer.status())));
  }
  const v1::Scale* scale = answer.ok() ? &*answer : nullptr;
  return Print(json ? StatusJson(report, scale) : StatusTable(report, scale));
}

}  // namespace baton::cli
