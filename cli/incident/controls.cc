#include "cli/incident/controls.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "cli/status.h"
#include "cli/terminal.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using Process = v1::SetLogLevelResponse::Process;
using Rows = std::vector<std::vector<std::string>>;

// Of entries with an id and a problem. `what` is "not flushed", for example.
template <typename Entries>
absl::Status Outcome(const Entries& entries, std::string_view what) {
  const auto failed = [](const auto& one) { return !one.problem().empty(); };
  const auto first = std::ranges::find_if(entries, failed);
  if (first == entries.end()) return absl::OkStatus();
  return Unavailable("{} of {} {}, such as {}: {}; see `baton status`",
                     std::ranges::count_if(entries, failed), entries.size(),
                     what, first->id(), first->problem());
}

// The last column is for problems, and is left out if there is none.
std::string TableOf(Rows rows) {
  if (std::all_of(rows.begin() + 1, rows.end(),
                  [](const auto& row) { return row.back().empty(); })) {
    for (std::vector<std::string>& row : rows) row.pop_back();
  }
  return FormatTable(rows);
}

// Routers first. Every router passes the call on to its workers, so they are
// asked in turn, and only the first to reach a worker sees its earlier level.
absl::StatusOr<std::vector<Process>> SetLogLevels(
    const std::vector<RouterClient>& clients, const std::string& id,
    const std::string& level) {
  std::vector<Process> routers;
  std::vector<Process> workers;
  absl::Status failure;
  bool answered = false;
  for (const RouterClient& client : clients) {
    const auto answer = client.SetLogLevel(id, level);
    if (!answer.ok()) {
      if (absl::IsNotFound(answer.status())) continue;
      failure.Update(answer.status());
      routers.emplace_back().set_id(client.address());
      routers.back().set_problem(std::string(answer.status().message()));
      continue;
    }
    const auto& processes = answer->processes();
    if (!id.empty()) return std::vector(processes.begin(), processes.end());
    answered = true;
    std::set<std::string> known;
    for (const Process& worker : workers) known.insert(worker.id());
    for (int i = 0; i < processes.size(); ++i) {
      if (i == 0 || !known.contains(processes[i].id()))
        (i == 0 ? routers : workers).push_back(processes[i]);
    }
  }
  if (!answered) {
    BATON_RETURN_IF_ERROR(failure);
    return NotFound(
        "no worker or router is named '{}'; `baton log-level` lists them", id);
  }
  routers.insert(routers.end(), workers.begin(), workers.end());
  return routers;
}

}  // namespace

// One router will do: the others watch the same workers' caches.
absl::Status RunCacheFlush(const RouterOptions& options,
                           const std::string& worker_id, bool json) {
  BATON_ASSIGN_OR_RETURN(const RouterClient router,
                         RouterClient::Open(options, RouterService::kAdmin));
  BATON_ASSIGN_OR_RETURN(const v1::FlushCacheResponse response,
                         router.FlushCache(worker_id));
  Rows rows = {{"WORKER", "PAGES FLUSHED", "PROBLEM"}};
  OrderedJson list = OrderedJson::array();
  for (const auto& worker : response.workers()) {
    rows.push_back(
        {worker.id(),
         worker.problem().empty() ? std::to_string(worker.pages()) : "-",
         worker.problem()});
    list.push_back({{"id", worker.id()},
                    {"pages", worker.pages()},
                    {"problem", worker.problem()}});
  }
  BATON_RETURN_IF_ERROR(
      Print(json ? FormatJson({{"workers", list}}) : TableOf(rows)));
  return Outcome(response.workers(), "workers were not flushed");
}

absl::Status RunLogLevel(const RouterOptions& options, const std::string& id,
                         const std::string& level, bool json) {
  BATON_ASSIGN_OR_RETURN(const std::vector<RouterClient> routers,
                         RouterClient::OpenAll(options));
  BATON_ASSIGN_OR_RETURN(const std::vector<Process> processes,
                         SetLogLevels(routers, id, level));
  Rows rows = {{"PROCESS", "LEVEL", "PROBLEM"}};
  OrderedJson list = OrderedJson::array();
  for (const Process& process : processes) {
    const std::string& previous = process.previous();
    const std::string now =
        level.empty() || previous.empty() ? previous : level;
    rows.push_back({process.id(),
                    now == previous ? OrDash(now)
                                    : fmt::format("{} (was {})", now, previous),
                    process.problem()});
    list.push_back({{"id", process.id()},
                    {"level", now},
                    {"previous", previous},
                    {"problem", process.problem()}});
  }
  BATON_RETURN_IF_ERROR(
      Print(json ? FormatJson({{"processes", list}}) : TableOf(rows)));
  return Outcome(processes, "processes did not answer");
}

}  // namespace baton::cli
