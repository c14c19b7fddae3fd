// What scaling asks of routers, in types that need no protobuf header.
#ifndef BATON_CLI_SCALE_ROUTER_VIEW_H_
#define BATON_CLI_SCALE_ROUTER_VIEW_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/router_client.h"
#include "cli/scale/group.h"
#include "cli/scale/orchestrator.h"

namespace baton::cli::scale {

// These two fail with Unimplemented if no `baton up` runs the router.
absl::StatusOr<Group> ReadSupervised(const RouterClient& router, Role role);
absl::Status ChangeSupervised(const RouterClient& router, const Change& change,
                              bool dry_run);

// By id: of the workers that the router knows, or of the routers that answer.
absl::StatusOr<std::map<std::string, MemberLoad>> ReadLoads(
    const RouterOptions& options, Role role);

struct KnownWorker {
  Member member;
  Role role = Role::kDecode;
  std::string address;
  uint64_t incarnation = 0;
  bool down = false;
};

absl::StatusOr<std::vector<KnownWorker>> ReadWorkers(
    const RouterClient& router);

}  // namespace baton::cli::scale

#endif  // BATON_CLI_SCALE_ROUTER_VIEW_H_
