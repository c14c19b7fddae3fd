// Waits for a change to finish, and shows its progress on standard error.
#ifndef BATON_CLI_SCALE_WAIT_H_
#define BATON_CLI_SCALE_WAIT_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cli/scale/group.h"
#include "cli/scale/orchestrator.h"

namespace baton::cli::scale {

// One line on standard error.
void Say(const std::string& text);

// Asks what is still awaited until that is nothing, and says each new answer.
// Rides out half a minute without one: the router asked may be the one to go.
absl::Status Await(const std::function<absl::StatusOr<std::string>()>& awaited,
                   absl::Time deadline);

struct Goal {
  Role role = Role::kDecode;
  int count = 0;
  bool all_ready = false;
  std::string need_not_be_ready;  // A member's id.
  bool all_settled = false;
  bool none_leaving = false;
};

// The group, once it has `count` members that stay and meets the rest of the
// goal. Fails if something else sets another count.
absl::StatusOr<Group> AwaitGoal(Orchestrator& orchestrator, const Goal& goal,
                                absl::Time deadline);

}  // namespace baton::cli::scale

#endif  // BATON_CLI_SCALE_WAIT_H_
