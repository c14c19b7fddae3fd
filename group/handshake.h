// How a rank is let into its group. Each side proves that it has the secret
// without sending it; rank 0 then compares their settings.
#ifndef BATON_GROUP_HANDSHAKE_H_
#define BATON_GROUP_HANDSHAKE_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "group/socket.h"

namespace baton::group {

// By name. Causes come before their effects: the first difference is reported.
using Settings = std::vector<std::pair<std::string, std::string>>;

struct Applicant {
  int32_t rank = 0;
  Settings settings;
};

// The joining side. Unavailable may pass; any other error is rank 0's refusal,
// or means that it is not this group's.
absl::Status Apply(const Socket& socket, const Applicant& self,
                   const std::string& secret);

// Rank 0's side. An applicant that it returns has the secret, and is owed a
// Verdict.
absl::StatusOr<Applicant> Examine(const Socket& socket,
                                  const std::string& secret);
absl::Status Verdict(const Socket& socket, const absl::Status& verdict);

// FailedPrecondition, naming the first setting that differs and both values.
absl::Status CompareSettings(const Settings& of_leader,
                             const Applicant& applicant);

}  // namespace baton::group

#endif  // BATON_GROUP_HANDSHAKE_H_
