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
  std::vector<Member> chosen;
  if (group.numbered) {
    for (const Member& member : group.members) {
      if (member.number >= count && member.state != Member::State::kLeaving) {
        chosen.push_back(member);
      }
    }
    return chosen;
  }
  std::vector<const Member*> order;
  for (const Member& member : group.members) order.push_back(&member);
  // A newer member has a higher address.
  std::ranges::sort(order, [](const Member* a, const Member* b) {
    return std::tie(a->state, a->load, b) < std::tie(b->state, b->load, a);
  });
  for (int i = 0; i < group.Staying() - count; ++i) chosen.push_back(*order[i]);
  return chosen;
}

}  // namespace baton::cli::scale
