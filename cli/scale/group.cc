#include "cli/scale/group.h"

#include <algorithm>
#include <tuple>

#include "common/status.h"

namespace baton::cli::scale {

std::string_view NameOf(Role role) {
  return role == Role::kPrefill  ? "prefill"
         : role == Role::kDecode ? "decode"
                                 : "router";
}

absl::StatusOr<Role> ParseRole(std::string_view name) {
  for (const Role role : kRoles) {
    if (NameOf(role) == name) return role;
  }
  return InvalidArgument("\"{}\" is no role; use prefill, decode or router",
                         name);
}

int Group::Count(Member::State state) const {
  return static_cast<int>(std::ranges::count(members, state, &Member::state));
}

int Group::Staying() const {
  return static_cast<int>(members.size()) - Count(Member::State::kLeaving);
}

const Member* Group::Find(std::string_view id) const {
  const auto member = std::ranges::find(members, id, &Member::id);
  return member == members.end() ? nullptr : &*member;
}

std::vector<Member> ChooseToRemove(const Group& group, int count) {
  std::vector<Member> members(group.members.rbegin(), group.members.rend());
  std::ranges::stable_sort(members, {}, [](const Member& member) {
    return std::tie(member.state, member.load);
  });
  members.resize(std::max(0, group.Staying() - count));
  return members;
}

}  // namespace baton::cli::scale
