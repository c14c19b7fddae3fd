// Which processes `baton up` is to run, as that changes.
#ifndef BATON_CLI_ROSTER_H_
#define BATON_CLI_ROSTER_H_

#include <chrono>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cli/children.h"
#include "cli/ports.h"

namespace baton::cli {

// Any thread may call it, but only the main one may pass it a Supervisor.
class Roster {
 public:
  enum class State : uint8_t { kStarting, kReady, kDraining, kDown };

  struct Entry {
    std::string id;
    Role role = Role::kRouter;
    State state = State::kStarting;
    int pid = 0;  // 0 while it does not run.
    std::string address;
    std::string problem;
    bool removed = false;  // It may still serve, until it can be spared.
    bool exited = false;   // For good. It is listed until Forget.
  };

  struct Change {
    Role role = Role::kRouter;
    int count = 0;
    std::vector<std::string> remove;  // By id.
    bool dry_run = false;
  };

  // Both must outlive it. `deployment` must be complete by Launch.
  Roster(const ServerOptions& options, const Deployment& deployment)
      : options_(options), deployment_(deployment) {}

  // Plans one router and the workers that the flags ask for, and reserves their
  // ports.
  absl::Status Populate();
  std::vector<ChildSpec> DescribeAll() const;
  absl::Status Launch(Supervisor& supervisor);
  // They are all ready. No change is taken before this.
  void Open();
  // Starts and retires what changes have asked for. Call it often.
  void Apply(Supervisor& supervisor);
  // Everything is about to drain. No change is taken after this.
  void Close();

  // As Admin.SetScale describes it. Removing a member that was never ready
  // takes back, as far as the count allows, those that were waiting to be
  // spared. A failure changes nothing.
  absl::Status Request(const Change& change);

  std::vector<Entry> List() const;
  // Whether a router and a decode worker are ready.
  bool serving() const;
  // The routers use that process.
  void MarkReady(const std::string& id, int pid);
  // That process drains, though it may not have been removed.
  void MarkStopping(int pid);
  // The routers have dropped that member, which has exited.
  void Forget(const std::string& id);

 private:
  using Clock = std::chrono::steady_clock;

  struct Member {
    Post post;
    ReservedPort port;
    ReservedPort metrics_port;
    bool launched = false;
    int pid = 0;
    bool ready = false;
    bool was_ready = false;
    std::string problem;
    bool stopping = false;  // Its present process drains.
    bool removed = false;
    bool replaced = false;  // Recruits were made when it was removed.
    bool retired = false;   // It has been spared, and there is no way back.
    std::optional<Clock::time_point> exited_at;
  };
  // A list, so that a change can be prepared apart and spliced in.
  using Members = std::list<Member>;

  absl::StatusOr<Members> Recruit(Role role,
                                  const std::vector<Seat>& seats) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void Enlist(Members recruits) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::vector<Seat>> FindSeats(Role role, int count,
                                              int kept) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  ChildSpec Describe(const Member& member) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool CanSpare(const Member& member) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void RetireSpared() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Follow(Member& member, Supervisor& supervisor)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status WriteMetricsTargets() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ServerOptions& options_;
  const Deployment& deployment_;

  mutable absl::Mutex mutex_;
  Members members_ ABSL_GUARDED_BY(mutex_);               // Oldest first.
  std::map<Role, int> enlisted_ ABSL_GUARDED_BY(mutex_);  // Ever.
  int most_sharers_ ABSL_GUARDED_BY(mutex_) = 1;          // At first.
  std::optional<std::string> metrics_targets_ ABSL_GUARDED_BY(mutex_);
  bool open_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace baton::cli

#endif  // BATON_CLI_ROSTER_H_
