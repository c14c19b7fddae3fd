// The processes of one role, and which of them to remove.
#ifndef BATON_CLI_SCALE_GROUP_H_
#define BATON_CLI_SCALE_GROUP_H_

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::cli::scale {

enum class Role : uint8_t { kPrefill, kDecode, kRouter };
inline constexpr Role kRoles[] = {Role::kPrefill, Role::kDecode, Role::kRouter};

std::string_view NameOf(Role role);
absl::StatusOr<Role> ParseRole(std::string_view name);

// What removing a member would disturb, the weightiest first.
struct MemberLoad {
  int requests = 0;
  int64_t prompt_tokens_queued = 0;
  int pages_pinned = 0;
  int pages_cached = 0;

  auto operator<=>(const MemberLoad&) const = default;
};

struct Member {
  // Kubernetes removes pods in this order, whatever they cost.
  enum class State : uint8_t {
    kUnscheduled,
    kPending,
    kUnready,
    kReady,
    kLeaving,
  };

  std::string id;
  int number = 0;  // If its group is numbered.
  State state = State::kUnready;
  std::string problem;  // Why it is not ready, if that is known.
  std::optional<MemberLoad> load;
};

struct Group {
  Role role = Role::kDecode;
  int wanted = 0;
  int unsettled = 0;  // Ready so lately that a router may not have found them.
  std::vector<Member> members;  // Oldest first, or by number.
  bool rolling = false;         // The members are of several versions.
  // The members have fixed names. The last goes first, and one is replaced by
  // restarting it.
  bool numbered = false;
  bool autoscaled = false;         // An autoscaler is known to run.
  std::string problem;             // Why members cannot be made, if so.
  std::vector<std::string> notes;  // For whoever changes it.

  int Count(Member::State state) const;
  // All but those that are leaving.
  int Staying() const;
  // Null if there is none.
  const Member* Find(std::string_view id) const;
};

// Those to remove so that `count` stay: the least ready, then the least loaded,
// then the newest; or the last, if they are numbered.
std::vector<Member> ChooseToRemove(const Group& group, int count);

}  // namespace baton::cli::scale

#endif  // BATON_CLI_SCALE_GROUP_H_
