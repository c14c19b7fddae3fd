#include "cli/scale/router_view.h"

#include "baton/v1/admin.pb.h"
#include "common/status.h"

namespace baton::cli::scale {
namespace {

Member::State StateOf(v1::WorkerState state) {
  switch (state) {
    case v1::WORKER_STATE_READY:
      return Member::State::kReady;
    case v1::WORKER_STATE_DRAINING:
      return Member::State::kLeaving;
    case v1::WORKER_STATE_STARTING:
      return Member::State::kUnready;
    default:
      return Member::State::kPending;
  }
}

absl::StatusOr<std::map<std::string, MemberLoad>> ReadRouterLoads(
    const RouterOptions& options) {
  BATON_ASSIGN_OR_RETURN(const std::vector<RouterClient> routers,
                         RouterClient::OpenAll(options));
  std::map<std::string, MemberLoad> loads;
  absl::Status failure;
  for (const absl::StatusOr<v1::GetStatusResponse>& status : AskEach(
           routers, [](const RouterClient& one) { return one.GetStatus(); })) {
    failure.Update(status.status());
    if (status.ok()) {
      loads[status->router().id()].requests = status->router().requests();
    }
  }
  if (loads.empty() && !failure.ok()) return failure;
  return loads;
}

}  // namespace

absl::StatusOr<Group> ReadSupervised(const RouterClient& router, Role role) {
  BATON_ASSIGN_OR_RETURN(const v1::Scale scale, router.GetScale());
  const std::string name(NameOf(role));
  Group group{.role = role};
  if (scale.wanted().contains(name)) group.wanted = scale.wanted().at(name);
  for (const v1::Scale::Member& member : scale.members()) {
    if (member.role() != name) continue;
    group.members.push_back({.id = member.id(),
                             .state = StateOf(member.state()),
                             .problem = member.problem()});
  }
  return group;
}

absl::Status ChangeSupervised(const RouterClient& router, const Change& change,
                              bool dry_run) {
  v1::SetScaleRequest request;
  request.set_role(std::string(NameOf(change.role)));
  request.set_count(change.to);
  for (const Member& member : change.remove) request.add_remove(member.id);
  request.set_dry_run(dry_run);
  return router.SetScale(request).status();
}

absl::StatusOr<std::map<std::string, MemberLoad>> ReadLoads(
    const RouterOptions& options, Role role) {
  if (role == Role::kRouter) return ReadRouterLoads(options);
  BATON_ASSIGN_OR_RETURN(const RouterClient router,
                         RouterClient::Open(options, RouterService::kAdmin));
  BATON_ASSIGN_OR_RETURN(const std::vector<KnownWorker> workers,
                         ReadWorkers(router));
  std::map<std::string, MemberLoad> loads;
  for (const KnownWorker& worker : workers) {
    loads.emplace(worker.member.id, *worker.member.load);
  }
  return loads;
}

absl::StatusOr<std::vector<KnownWorker>> ReadWorkers(
    const RouterClient& router) {
  BATON_ASSIGN_OR_RETURN(const v1::GetStatusResponse response,
                         router.GetStatus());
  std::vector<KnownWorker> workers;
  for (const v1::GetStatusResponse::Worker& worker : response.workers()) {
    const v1::WorkerStatus& status = worker.status();
    const MemberLoad load{.requests = status.requests(),
                          .prompt_tokens_queued = status.prompt_tokens_queued(),
                          .pages_pinned = status.pages_pinned(),
                          .pages_cached = status.pages_cached()};
    workers.push_back({.member = {.id = status.id(),
                                  .state = StateOf(status.state()),
                                  .load = load},
                       .role = status.role() == v1::WORKER_ROLE_PREFILL
                                   ? Role::kPrefill
                                   : Role::kDecode,
                       .address = worker.address(),
                       .incarnation = status.incarnation(),
                       .down = status.state() == v1::WORKER_STATE_DOWN});
  }
  return workers;
}

}  // namespace baton::cli::scale
