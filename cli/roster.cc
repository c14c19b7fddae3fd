#include "cli/roster.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

#include "common/log.h"
#include "common/status.h"

namespace baton::cli {
namespace {

// /health turns good a moment before `up` has seen that it has.
constexpr absl::Duration kOpeningPatience = absl::Seconds(5);
// A slow reader can make a router keep a dead worker for long.
constexpr std::chrono::seconds kLongestFarewell(5);

std::string AddressAt(int port) {
  return fmt::format("{}:{}", kWorkerHost, port);
}

bool WriteFile(const std::filesystem::path& path, const std::string& text) {
  std::ofstream file(path);
  return static_cast<bool>(file << text << std::flush);
}

// A reader sees the old text or the new, never a part. That cannot be had for a
// pipe, a file that is mounted by itself, or one in a read-only folder.
bool ReplaceFile(const std::string& path, const std::string& text) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path target = fs::weakly_canonical(path, error);
  const fs::file_status old = fs::symlink_status(target, error);
  if (target.empty() || (fs::exists(old) && !fs::is_regular_file(old)))
    return WriteFile(path, text);
  const fs::path temporary =
      fmt::format("{}.{}.tmp", target.string(), getpid());
  if (WriteFile(temporary, text)) {
    if (fs::exists(old)) fs::permissions(temporary, old.permissions(), error);
    fs::rename(temporary, target, error);
    if (!error) return true;
  }
  fs::remove(temporary, error);
  return WriteFile(path, text);
}

}  // namespace

absl::StatusOr<Roster::Members> Roster::Recruit(
    Role role, const std::vector<Seat>& seats) const {
  const auto enlisted = enlisted_.find(role);
  int number = enlisted == enlisted_.end() ? 0 : enlisted->second;
  Members recruits;
  for (const Seat& seat : seats) {
    Member& member = recruits.emplace_back();
    BATON_ASSIGN_OR_RETURN(member.port, ReservePort(kWorkerHost, 0));
    if (role != Role::kRouter) {
      BATON_ASSIGN_OR_RETURN(member.metrics_port, ReservePort(kWorkerHost, 0));
    }
    member.post = {.name = ChildName(role, number++),
                   .role = role,
                   .port = member.port.port,
                   .metrics_port = member.metrics_port.port,
                   .seat = seat};
  }
  return recruits;
}

void Roster::Enlist(Members recruits) {
  for (const Member& member : recruits) ++enlisted_[member.post.role];
  members_.splice(members_.end(), recruits);
}

absl::Status Roster::Populate() {
  BATON_ASSIGN_OR_RETURN(
      const Seating seating,
      AssignDevices(deployment_.machine, options_.PrefillRequest(),
                    options_.DecodeRequest()));
  const absl::MutexLock lock(&mutex_);
  for (const auto& [role, seats] : {std::pair(Role::kPrefill, seating.prefill),
                                    {Role::kDecode, seating.decode},
                                    {Role::kRouter, std::vector<Seat>(1)}}) {
    BATON_ASSIGN_OR_RETURN(Members recruits, Recruit(role, seats));
    Enlist(std::move(recruits));
    for (const Seat& seat : seats)
      most_sharers_ = std::max(most_sharers_, seat.sharers);
  }
  return WriteMetricsTargets();
}

ChildSpec Roster::Describe(const Member& member) const {
  Post post = member.post;
  post.beside_peer = std::ranges::any_of(members_, [&](const Member& other) {
    return other.post.role != Role::kRouter && other.post.role != post.role &&
           other.post.seat.Overlaps(post.seat);
  });
  ChildSpec spec = DescribeChild(options_, deployment_, post);
  if (post.role != Role::kRouter || open_) return spec;
  // The first router is unready until all of these are ready. Its successors
  // must not wait for one that may never be.
  for (const Member& worker : members_) {
    if (worker.post.role == Role::kRouter) continue;
    spec.first_arguments.push_back(fmt::format(
        "--{}={}", NameOf(worker.post.role), AddressAt(worker.post.port)));
  }
  return spec;
}

std::vector<ChildSpec> Roster::DescribeAll() const {
  std::vector<ChildSpec> specs;
  const absl::MutexLock lock(&mutex_);
  for (const Member& member : members_) specs.push_back(Describe(member));
  return specs;
}

absl::Status Roster::Launch(Supervisor& supervisor) {
  for (ChildSpec& spec : DescribeAll())
    BATON_RETURN_IF_ERROR(supervisor.Start(std::move(spec)));
  const absl::MutexLock lock(&mutex_);
  for (Member& member : members_) {
    member.launched = true;
    Follow(member, supervisor);
  }
  return absl::OkStatus();
}

void Roster::Open() {
  const absl::MutexLock lock(&mutex_);
  for (Member& member : members_) {
    member.was_ready = true;
    member.ready = !member.stopping;
  }
  open_ = true;
}

void Roster::Close() {
  const absl::MutexLock lock(&mutex_);
  closed_ = true;
}

absl::StatusOr<std::vector<Seat>> Roster::FindSeats(Role role, int count,
                                                    int kept) const {
  if (role == Role::kRouter || count == 0) return std::vector<Seat>(count);
  Seating taken;
  const bool prefill = role == Role::kPrefill;
  const int ranks =
      prefill ? options_.groups.prefill_tp : options_.groups.decode_tp;
  Growth growth{
      .prefill = prefill,
      .count = count,
      .ranks_after = (kept + count) * ranks,
      .memory_fraction = MemoryFraction(options_, deployment_.machine),
      .sharers = most_sharers_,
      .pools_are_fixed = options_.engine.kv_pages > 0};
  for (const Member& member : members_) {
    const Post& post = member.post;
    if (post.role == Role::kRouter || member.exited_at) continue;
    (post.role == Role::kPrefill ? taken.prefill : taken.decode)
        .push_back(post.seat);
    if (post.role != role && !member.removed)
      growth.ranks_after += static_cast<int>(post.seat.gpus.size());
  }
  return AddSeats(deployment_.machine, options_.PrefillRequest(),
                  options_.DecodeRequest(), taken, growth);
}

absl::Status Roster::Request(const Change& change) {
  const std::string_view role = NameOf(change.role);
  if (change.count < 0 || change.count > kMaxMembers) {
    return InvalidArgument("the count must be from 0 to {}, not {}",
                           kMaxMembers, change.count);
  }
  if (change.role == Role::kRouter && change.count == 0) {
    return FailedPrecondition(
        "without a router nothing could reach this server again; to stop it, "
        "send `baton up` SIGTERM");
  }
  const absl::MutexLock lock(&mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(&open_), kOpeningPatience);
  if (!open_ || closed_) {
    return FailedPrecondition(
        "`baton up` is {}",
        closed_ ? "stopping" : "still starting; wait until it serves");
  }

  std::vector<Member*> kept;
  std::vector<Member*> going;
  std::vector<Member*> waiting;  // Removed earlier, but still serving.
  for (Member& member : members_) {
    if (member.post.role != change.role) continue;
    if (std::ranges::count(change.remove, member.post.name) > 0) {
      going.push_back(&member);
    } else if (!member.retired) {
      (member.removed ? waiting : kept).push_back(&member);
    }
  }
  for (const std::string& id : change.remove) {
    const auto has_id = [&id](const Member* one) {
      return one->post.name == id;
    };
    if (std::ranges::none_of(going, has_id)) {
      return NotFound("no {} process is named '{}'; `baton status` lists them",
                      role, id);
    }
  }
  for (; std::ssize(kept) > change.count; kept.pop_back())
    going.push_back(kept.back());
  const bool withdraws = std::ranges::any_of(going, [](const Member* one) {
    return !one->was_ready && !one->removed;
  });
  for (Member* member : waiting) {
    if (withdraws && std::ssize(kept) < change.count) kept.push_back(member);
  }

  const auto staying = static_cast<int>(kept.size());
  BATON_ASSIGN_OR_RETURN(
      const std::vector<Seat> seats,
      FindSeats(change.role, change.count - staying, staying));
  if (change.dry_run) return absl::OkStatus();
  BATON_ASSIGN_OR_RETURN(Members recruits, Recruit(change.role, seats));
  for (const Member& member : recruits) LogInfo("adding {}", member.post.name);
  for (Member* member : kept) {
    if (std::exchange(member->removed, false))
      LogInfo("keeping {}", member->post.name);
  }
  for (Member* member : going) {
    if (std::exchange(member->removed, true)) continue;
    member->replaced = !recruits.empty();
    LogInfo("removing {}", member->post.name);
  }
  Enlist(std::move(recruits));
  RetireSpared();
  return absl::OkStatus();
}

// Whether those that stay can take over from one that was removed.
bool Roster::CanSpare(const Member& member) const {
  if (!member.was_ready) return true;
  bool any = false;
  bool any_ready = false;
  for (const Member& other : members_) {
    if (other.post.role != member.post.role || other.removed) continue;
    if (member.replaced && !other.was_ready) return false;
    any = true;
    any_ready = any_ready || other.ready;
  }
  return any_ready || !any;
}

void Roster::RetireSpared() {
  for (Member& member : members_) {
    if (member.removed && CanSpare(member)) member.retired = true;
  }
}

void Roster::Follow(Member& member, Supervisor& supervisor) {
  const std::optional<ChildState> state = supervisor.Find(member.post.name);
  const int pid = state ? state->pid : 0;
  if (std::exchange(member.pid, pid) != pid)
    member.ready = member.stopping = false;
  if (!state) {
    member.exited_at = Clock::now();
  } else if (!member.ready) {
    member.problem = state->last_end;
  }
}

void Roster::Apply(Supervisor& supervisor) {
  const absl::MutexLock lock(&mutex_);
  for (Member& member : members_) {
    if (member.stopping) supervisor.NoteStopping(member.post.name);
    if (member.retired) {
      supervisor.Retire(member.post.name);
    } else if (!std::exchange(member.launched, true)) {
      supervisor.Add(Describe(member));
    }
  }
  supervisor.Tend();
  for (Member& member : members_) {
    if (!member.exited_at) Follow(member, supervisor);
  }
  members_.remove_if([](const Member& member) {
    return member.exited_at &&
           Clock::now() - *member.exited_at > kLongestFarewell;
  });
  if (const absl::Status written = WriteMetricsTargets(); !written.ok())
    LogWarning("{}", MessageOf(written));
}

absl::Status Roster::WriteMetricsTargets() {
  const std::string& path = options_.metrics_targets;
  if (path.empty()) return absl::OkStatus();
  std::string targets;
  for (const Member& member : members_) {
    if (member.post.role == Role::kRouter || member.exited_at) continue;
    targets += fmt::format(R"({}"{}")", targets.empty() ? "" : ", ",
                           AddressAt(member.post.metrics_port));
  }
  if (std::exchange(metrics_targets_, targets) == targets)
    return absl::OkStatus();
  if (ReplaceFile(path, R"([{"targets": [)" + targets + "]}]\n"))
    return absl::OkStatus();
  return InvalidArgument("--metrics-targets: cannot write {}: {}", path,
                         std::strerror(errno));
}

std::vector<Roster::Entry> Roster::List() const {
  std::vector<Entry> entries;
  const absl::MutexLock lock(&mutex_);
  for (const Member& member : members_) {
    State state = member.ready ? State::kReady : State::kStarting;
    std::string problem = member.ready ? "" : member.problem;
    if (member.launched && member.pid == 0) state = State::kDown;
    if (member.retired || closed_) {
      state = State::kDraining;
    } else if (member.stopping) {
      // Unlike one that is listed as draining, it will be back.
      state = State::kDown;
      problem = "it was told to stop, and restarts once it has drained";
    }
    entries.push_back({.id = member.post.name,
                       .role = member.post.role,
                       .state = state,
                       .pid = member.pid,
                       .address = AddressAt(member.post.port),
                       .problem = std::move(problem),
                       .removed = member.removed,
                       .exited = member.exited_at.has_value()});
  }
  return entries;
}

bool Roster::serving() const {
  const absl::MutexLock lock(&mutex_);
  bool router = false;
  bool decode = false;
  for (const Member& member : members_) {
    router = router || (member.ready && member.post.role == Role::kRouter);
    decode = decode || (member.ready && member.post.role == Role::kDecode);
  }
  return router && decode && !closed_;
}

void Roster::MarkReady(const std::string& id, int pid) {
  const absl::MutexLock lock(&mutex_);
  for (Member& member : members_) {
    if (member.post.name == id && member.pid == pid && !member.stopping)
      member.ready = member.was_ready = true;
  }
  RetireSpared();
}

void Roster::MarkStopping(int pid) {
  const absl::MutexLock lock(&mutex_);
  for (Member& member : members_) {
    if (pid == 0 || member.pid != pid) continue;
    member.stopping = true;
    member.ready = false;
  }
}

void Roster::Forget(const std::string& id) {
  const absl::MutexLock lock(&mutex_);
  members_.remove_if([&id](const Member& member) {
    return member.exited_at && member.post.name == id;
  });
}

}  // namespace baton::cli
