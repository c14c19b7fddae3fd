// How a worker's ranks settle things while they start. All of them make the
// same calls, each of which waits for the slowest. A null group is a worker of
// one rank. An error is a difference, or the end of the group.
#ifndef BATON_ENGINE_PARALLEL_AGREEMENT_H_
#define BATON_ENGINE_PARALLEL_AGREEMENT_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

namespace group {
class Group;
}

// By rank.
absl::StatusOr<std::vector<int64_t>> ValuesOfAll(group::Group* group,
                                                 int64_t mine);
absl::StatusOr<int64_t> LeastOfAll(group::Group* group, int64_t mine);

// Rank 0's values, which every rank that gives any must share. The error names
// the first that differs.
using NamedValues = std::vector<std::pair<std::string, std::string>>;
absl::StatusOr<NamedValues> Agree(group::Group* group, const NamedValues& mine);

}  // namespace baton

#endif  // BATON_ENGINE_PARALLEL_AGREEMENT_H_
