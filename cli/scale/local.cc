#include "cli/scale/local.h"

#include <utility>

#include "cli/scale/router_view.h"
#include "common/status.h"

namespace baton::cli::scale {
namespace {

class LocalOrchestrator final : public Orchestrator {
 public:
  LocalOrchestrator(RouterOptions options, RouterClient router)
      : options_(std::move(options)), router_(std::move(router)) {}

  std::string Name() const override {
    return "the `baton up` at " + options_.address;
  }

  absl::StatusOr<Group> Read(Role role) override {
    absl::StatusOr<Group> group = ReadSupervised(router_, role);
    if (absl::IsUnimplemented(group.status())) {
      return Unimplemented(
          "no `baton up` runs the router at {}; if Kubernetes does, add "
          "--kubernetes",
          options_.address);
    }
    if (absl::IsUnavailable(group.status())) {
      return Unavailable("{}. For a cluster, add --kubernetes",
                         MessageOf(group.status()));
    }
    return group;
  }

  bool CanReplace() const override { return true; }

  absl::Status CheckRemovable(const Group&, const Member&) const override {
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Weigh(Group& group) override {
    const auto loads = ReadLoads(options_, group.role);
    if (absl::IsFailedPrecondition(loads.status())) {
      group.notes.emplace_back(
          "the newest go: only their own machine can see each router's load");
      return true;
    }
    BATON_RETURN_IF_ERROR(loads.status());
    for (Member& member : group.members) {
      if (loads->contains(member.id)) member.load = loads->at(member.id);
    }
    return true;
  }

 private:
  absl::Status Apply(const Group&, const Change& change,
                     bool dry_run) override {
    return ChangeSupervised(router_, change, dry_run);
  }

  const RouterOptions options_;
  const RouterClient router_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Orchestrator>> OpenLocal(
    const RouterOptions& options) {
  BATON_ASSIGN_OR_RETURN(RouterClient router,
                         RouterClient::Open(options, RouterService::kAdmin));
  return std::make_unique<LocalOrchestrator>(options, std::move(router));
}

}  // namespace baton::cli::scale
