#include "cli/findings.h"

#include <fmt/core.h>

#include <set>
#include <string_view>

#include "absl/strings/str_join.h"
#include "cli/status.h"

namespace baton::cli {
namespace {

using Worker = v1::DiagnoseResponse::Worker;
using Link = v1::DiagnoseResponse::Link;

// The router's objection comes first: it explains the rest.
std::string FirstProblem(const std::string& objection, const std::string& state,
                         const std::string& failure) {
  if (!objection.empty()) return objection;
  return state == "ready" ? failure : "it is " + state;
}

}  // namespace

std::string ProblemOf(const Worker& worker) {
  return FirstProblem(worker.summary().problem(),
                      StateOf(worker.summary().status()), worker.problem());
}

std::string ProblemOf(const Link& link) {
  return FirstProblem(link.summary().problem(), StateOf(link.summary()),
                      link.problem());
}

std::vector<std::string> Problems(const v1::DiagnoseResponse& diagnosis) {
  std::vector<std::string> problems;
  for (const Worker& worker : diagnosis.workers()) {
    if (const std::string problem = ProblemOf(worker); !problem.empty()) {
      problems.push_back(NameOf(worker.summary()) + ": " + problem);
    }
  }
  for (const Link& link : diagnosis.links()) {
    if (const std::string problem = ProblemOf(link); !problem.empty()) {
      problems.push_back("link " + NameOf(link.summary()) + ": " + problem);
    }
  }
  return problems;
}

std::vector<std::string> Warnings(const v1::DiagnoseResponse& diagnosis) {
  std::set<std::string> on_gpu;
  std::vector<std::string> beside_gpu;
  std::vector<std::string> beside_driver;
  for (const Worker& worker : diagnosis.workers()) {
    const v1::WorkerStatus& status = worker.summary().status();
    if (status.device().starts_with("cuda")) {
      on_gpu.insert(status.id());
    } else if (worker.gpus() > 0) {
      beside_gpu.push_back(status.id());
    } else if (!worker.nvidia_driver().empty()) {
      beside_driver.push_back(status.id());
    }
  }
  std::vector<std::string> over_tcp;
  std::vector<std::string> staged;
  for (const Link& entry : diagnosis.links()) {
    const v1::GetStatusResponse::Link& link = entry.summary();
    if (link.path().kind() == "tcp" && on_gpu.contains(link.prefill_id()) &&
        on_gpu.contains(link.decode_id())) {
      over_tcp.push_back(NameOf(link));
    }
    if (link.path().staged()) staged.push_back(NameOf(link));
  }

  std::vector<std::string> warnings(diagnosis.warnings().begin(),
                                    diagnosis.warnings().end());
  const auto warn = [&warnings](const std::vector<std::string>& names,
                                std::string_view what,
                                std::string_view remedy) {
    if (names.empty()) return;
    warnings.push_back(
        fmt::format("{} ({}). {}", what, absl::StrJoin(names, ", "), remedy));
  };
  warn(over_tcp, "TCP between GPUs is far slower than CUDA IPC or RDMA",
       "On one host, let both workers see both GPUs and share their IPC and "
       "PID namespaces, and keep cuda_ipc in UCX_TLS. Between hosts, build "
       "with BATON_UCX_ROOT naming a UCX that has RDMA. --require-link refuses "
       "such a pair.");
  warn(staged, "pages are staged through host memory, at two more copies each",
       "Use a UCX with CUDA support, as scripts/setup installs, and keep "
       "cuda_copy and cuda_ipc in UCX_TLS.");
  warn(beside_gpu, "workers run on the CPU although they see a GPU",
       "Start them with --device cuda, and without --dtype float32.");
  warn(beside_driver,
       "workers run on the CPU of a machine with an NVIDIA driver, and see no "
       "usable GPU",
       "Check nvidia-smi and CUDA_VISIBLE_DEVICES, and that nvcc was installed "
       "when Baton was built.");
  return warnings;
}

}  // namespace baton::cli
