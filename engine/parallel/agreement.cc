#include "engine/parallel/agreement.h"

#include <algorithm>
#include <chrono>

#include "common/status.h"
#include "group/group.h"
#include "group/wire.h"

namespace baton {
namespace {

// One host's disk may be much slower. A dead rank is noticed within seconds.
constexpr std::chrono::hours kPatience(1);

template <typename T>
absl::StatusOr<std::vector<T>> Gather(group::Group* group, const T& mine) {
  if (group == nullptr) return std::vector<T>{mine};
  BATON_ASSIGN_OR_RETURN(const std::vector<std::string> all,
                         group->Gather(group::Encode(mine), kPatience));
  std::vector<T> values(all.size());
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (!group::Decode(all[rank], values[rank]))
      return Internal("rank {} sent a malformed message", rank);
  }
  return values;
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> ValuesOfAll(group::Group* group,
                                                 int64_t mine) {
  return Gather(group, mine);
}

absl::StatusOr<int64_t> LeastOfAll(group::Group* group, int64_t mine) {
  BATON_ASSIGN_OR_RETURN(const std::vector<int64_t> all, Gather(group, mine));
  return std::ranges::min(all);
}

absl::StatusOr<NamedValues> Agree(group::Group* group,
                                  const NamedValues& mine) {
  BATON_ASSIGN_OR_RETURN(const std::vector<NamedValues> all,
                         Gather(group, mine));
  for (int32_t rank = 1; rank < std::ssize(all); ++rank) {
    if (all[rank].empty()) continue;
    BATON_RETURN_IF_ERROR(group::CompareSettings(all[0], {rank, all[rank]}));
  }
  return all[0];
}

}  // namespace baton
