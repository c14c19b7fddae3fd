#include "cli/startup.h"

#include "common/status.h"

namespace baton::cli {

StartupWatch::Time::duration StartupWatch::FailedFor(const std::string& name,
                                                     bool failing, Time now) {
  if (failing) return now - failing_since_.try_emplace(name, now).first->second;
  failing_since_.erase(name);
  return {};
}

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
    const bool ready = status.state() == v1::WORKER_STATE_READY;
    const bool failing = ready && !worker.problem().empty();
    if (FailedFor(name, failing, now) >= kWorkerPatience) {
      return FailedPrecondition("the router cannot use {}: {}", name,
                                worker.problem());
    }
    if (!ready || failing) await(name);
  }

  for (const Link& link : report.links()) {
    const std::string name = fmt::format("the link from {} to {}",
                                         link.prefill_id(), link.decode_id());
    if (link.state() == Link::STATE_REFUSED) {
      return FailedPrecondition("{} was refused: {}", name, link.problem());
    }
    const bool ready = link.state() == Link::STATE_READY;
    if (FailedFor(name, !ready && !link.problem().empty(), now) >=
        kLinkPatience) {
      return Unavailable("{} has been failing for {} s: {}", name,
                         kLinkPatience.count(), link.problem());
    }
    if (!ready) await(name);
  }

  if (awaited.empty() && !report.healthy()) await("the router");
  return awaited;
}

}  // namespace baton::cli
