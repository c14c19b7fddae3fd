// Changes how many processes of a role run, under `baton up` or on Kubernetes.
#ifndef BATON_CLI_SCALE_ORCHESTRATOR_H_
#define BATON_CLI_SCALE_ORCHESTRATOR_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/kube/config.h"
#include "cli/router_client.h"
#include "cli/scale/group.h"
#include "common/flags.h"

namespace baton::cli::scale {

struct OrchestratorOptions {
  // The address is empty unless --router was given.
  RouterOptions router{.address = ""};
  bool local = false;
  bool kubernetes = false;
  kube::ConfigOptions cluster;
  std::string instance;

  // Whether any flag names a cluster. Nothing else makes one the target.
  bool NamesCluster() const;
  // `router`, with the default address if it has none.
  RouterOptions RouterOrDefault() const;
};

// Includes --router and its credentials.
void AddOrchestratorFlags(Flags& flags, OrchestratorOptions& options);

struct ChangeOptions {
  bool force = false;    // Allows removing the last decode worker or router.
  bool dry_run = false;  // Only has the change checked.
};

struct Change {
  Role role = Role::kDecode;
  int from = 0;
  int to = 0;
  // Empty if nothing goes, or if the choice is left to Kubernetes.
  std::vector<Member> remove;
  std::vector<std::string> notes;  // For people.
};

// For one thread at a time. Every call has a deadline, and a failed one may be
// tried again: credentials are renewed as they expire.
class Orchestrator {
 public:
  // Reads files, but does not connect.
  static absl::StatusOr<std::unique_ptr<Orchestrator>> Open(
      const OrchestratorOptions& options);

  virtual ~Orchestrator() = default;

  // Such as "the `baton up` at 127.0.0.1:50051".
  virtual std::string Name() const = 0;

  // The members have no load.
  virtual absl::StatusOr<Group> Read(Role role) = 0;

  // Removes those that are not ready first, and then the least loaded. Returns
  // once the change has begun; Read shows how far it has got.
  absl::StatusOr<Change> Scale(Role role, int count,
                               const ChangeOptions& options = {});
  // The same. Here and below, `group` comes from the latest Read of its role.
  absl::StatusOr<Change> Scale(Group group, int count,
                               const ChangeOptions& options);

  // Begins a change, unless it removes the last decode worker or router.
  absl::Status Make(const Group& group, const Change& change,
                    const ChangeOptions& options);

  // Whether Make can start a member's replacement and keep the member until
  // that is ready. If not, the caller grows the group first.
  virtual bool CanReplace() const = 0;

  // Fails if making the group smaller might remove another instead.
  virtual absl::Status CheckRemovable(const Group& group,
                                      const Member& member) const = 0;

  // Gives the members of `group` their loads. False, with the reason in the
  // group's notes, if the choice among them must be left to the platform.
  virtual absl::StatusOr<bool> Weigh(Group& group) = 0;

 private:
  virtual absl::Status Apply(const Group& group, const Change& change,
                             bool dry_run) = 0;
};

// Two refusals: of removing the last of a role, and of a change whose count
// something else has overwritten.
absl::Status LastOne(Role role);
absl::Status ChangedMeanwhile(Role role, int count);

}  // namespace baton::cli::scale

#endif  // BATON_CLI_SCALE_ORCHESTRATOR_H_
