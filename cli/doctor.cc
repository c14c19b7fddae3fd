#include "cli/doctor.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/str_join.h"
#include "cli/findings.h"
#include "cli/status.h"
#include "cli/terminal.h"
#include "common/json.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using Worker = v1::DiagnoseResponse::Worker;
using Link = v1::DiagnoseResponse::Link;
using Rows = std::vector<std::vector<std::string>>;

std::string WorkerTable(const v1::DiagnoseResponse& diagnosis) {
  Rows rows = {{"WORKER", "STATE", "DEVICE", "GPUS", "DRIVER", "TRANSPORT",
                "UCX FOUND"}};
  for (const Worker& worker : diagnosis.workers()) {
    const v1::WorkerStatus& status = worker.summary().status();
    const bool answered = !worker.transport().empty();
    rows.push_back({NameOf(worker.summary()), StateOf(status),
                    OrDash(status.device()),
                    answered ? std::to_string(worker.gpus()) : "-",
                    OrDash(worker.nvidia_driver()), OrDash(worker.transport()),
                    OrDash(absl::StrJoin(worker.ucx_transports(), " "))});
  }
  return FormatTable(rows);
}

std::string LinkTable(const v1::DiagnoseResponse& diagnosis) {
  Rows rows = {{"LINK", "STATE", "OVER", "BANDWIDTH"}};
  for (const Link& link : diagnosis.links()) {
    const double speed = link.bytes_per_second();
    rows.push_back({NameOf(link.summary()), StateOf(link.summary()),
                    OrDash(NameOf(link.summary().path())),
                    speed > 0 ? fmt::format("{:.3f} GB/s", speed / 1e9) : "-"});
  }
  return FormatTable(rows);
}

std::string DoctorText(const v1::DiagnoseResponse& diagnosis) {
  std::string text = WorkerTable(diagnosis) + '\n';
  if (!diagnosis.links().empty()) text += LinkTable(diagnosis) + '\n';
  for (const std::string& warning : Warnings(diagnosis)) {
    text += "warning: " + OneLine(warning) + '\n';
  }
  const std::vector<std::string> problems = Problems(diagnosis);
  for (const std::string& problem : problems) {
    text += "problem: " + OneLine(problem) + '\n';
  }
  return problems.empty() ? text + "Every worker and link is usable.\n" : text;
}

std::string DoctorJson(const v1::DiagnoseResponse& diagnosis) {
  OrderedJson json = {{"usable", Problems(diagnosis).empty()},
                      {"workers", OrderedJson::array()},
                      {"links", OrderedJson::array()},
                      {"warnings", Warnings(diagnosis)}};
  for (const Worker& worker : diagnosis.workers()) {
    OrderedJson entry = IdentityJson(worker.summary());
    entry["problem"] = ProblemOf(worker);
    entry["gpus"] = worker.gpus();
    entry["nvidia_driver"] = worker.nvidia_driver();
    entry["transport"] = worker.transport();
    entry["ucx_transports"] = std::vector<std::string>(
        worker.ucx_transports().begin(), worker.ucx_transports().end());
    json["workers"].push_back(entry);
  }
  for (const Link& link : diagnosis.links()) {
    OrderedJson entry = LinkJson(link.summary());
    entry["problem"] = ProblemOf(link);
    entry["bytes_per_second"] = link.bytes_per_second();
    json["links"].push_back(entry);
  }
  return FormatJson(json);
}

}  // namespace

absl::Status RunDoctor(const RouterOptions& router, bool json) {
  BATON_ASSIGN_OR_RETURN(const RouterClient client,
                         RouterClient::Open(router, RouterService::kAdmin));
  BATON_ASSIGN_OR_RETURN(const v1::DiagnoseResponse diagnosis,
                         client.Diagnose());
  BATON_RETURN_IF_ERROR(
      Print(json ? DoctorJson(diagnosis) : DoctorText(diagnosis)));
  const size_t problems = Problems(diagnosis).size();
  if (problems == 0) return absl::OkStatus();
  return Unavailable("not usable: {} of {} workers and links", problems,
                     diagnosis.workers_size() + diagnosis.links_size());
}

}  // namespace baton::cli
