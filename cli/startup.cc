#include "cli/startup.h"

#include "common/status.h"

namespace baton::cli {

absl::StatusOr<std::string> StartupWatch::Observe(
    const v1::GetStatusResponse& report, Time now) {
  using Link = v1::GetStatusResponse::Link;
  std::string awaited;
  const auto await = [&awaited](const std::string& what) {
    awaited += (awaited.empty() ? "" : ", ") + what;
  };

  for (const v1::GetStatusResponse::Worker& worker : report.workers()) {
    const v1::WorkerStatus& status = worker.status();
    const std::string name =
        status.id().empty() ? "the worker at " + worker.address() : status.id();
    // Until a worker is ready, its problem is only that it is not.
    if (status.state() != v1::WORKER_STATE_READY) {
      await(name);
    } else if (!worker.problem().empty()) {
      return FailedPrecondition("the router cannot use {}: {}", name,
                                worker.problem());
    }
  }

  for (const Link& link : report.links()) {
    const std::string name = fmt::format("the link from {} to {}",
                                         link.prefill_id(), link.decode_id());
    if (link.state() == Link::STATE_REFUSED) {
      return FailedPrecondition("{} was refused: {}", name, link.problem());
    }
    if (link.state() == Link::STATE_READY) {
      failing_since_.erase(name);
      continue;
    }
    await(name);
    if (link.problem().empty()) continue;
    if (now - failing_since_.try_emplace(name, now).first->second >=
        kLinkPatience) {
      return Unavailable("{} has been failing for {} s: {}", name,
                         kLinkPatience.count(), link.problem());
    }
  }

  if (awaited.empty() && !report.healthy()) await("the router");
  return awaited;
}

}  // namespace baton::cli
