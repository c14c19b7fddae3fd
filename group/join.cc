// How a Group comes together.
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/listener.h"
#include "common/log.h"
#include "common/secret.h"
#include "common/status.h"
#include "group/group.h"
#include "group/local_ranks.h"

namespace baton::group {
namespace {

using std::chrono::milliseconds;

// "RANK HOST PORT SECRET", for a rank that another has started.
constexpr char kTicketVariable[] = "BATON_GROUP_TICKET";
constexpr milliseconds kRetryInterval(100);

struct Ticket {
  int32_t rank = 0;
  std::string host;
  int port = 0;
  std::string secret;
};

std::optional<Ticket> OwnTicket() {
  const char* text = std::getenv(kTicketVariable);
  const std::vector<std::string> words =
      absl::StrSplit(text != nullptr ? text : "", ' ');
  Ticket ticket;
  if (words.size() != 4 || !absl::SimpleAtoi(words[0], &ticket.rank) ||
      !absl::SimpleAtoi(words[2], &ticket.port)) {
    return std::nullopt;
  }
  ticket.host = words[1];
  ticket.secret = words[3];
  return ticket;
}

absl::Status Check(const GroupOptions& options) {
  if (options.size < 1 || options.size > kernels::kMaxRanks) {
    return InvalidArgument("a group has 1 to {} ranks, not {}",
                           kernels::kMaxRanks, options.size);
  }
  if (options.hosts < 1 || options.size % options.hosts != 0) {
    return InvalidArgument("{} ranks cannot be shared equally among {} hosts",
                           options.size, options.hosts);
  }
  if (options.host_index < 0 || options.host_index >= options.hosts) {
    return InvalidArgument("{} hosts are numbered from 0 to {}, not {}",
                           options.hosts, options.hosts - 1,
                           options.host_index);
  }
  if (options.hosts > 1 &&
      (options.port == 0 ||
       (options.host_index > 0 && options.leader_host.empty()))) {
    return InvalidArgument("a group on several hosts needs rank 0's address");
  }
  return absl::OkStatus();
}

}  // namespace

int32_t RankOf(const GroupOptions& options) {
  if (const std::optional<Ticket> ticket = OwnTicket()) return ticket->rank;
  return options.host_index * (options.size / std::max(options.hosts, 1));
}

absl::StatusOr<cli::CommandLine> OwnCommandLine() {
  cli::CommandLine command;
  std::ifstream words("/proc/self/cmdline");
  for (std::string word; std::getline(words, word, '\0');) {
    command.push_back(word);
  }
  std::error_code error;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error || command.empty()) {
    return FailedPrecondition("cannot read this program's path from /proc");
  }
  command[0] = program;
  return command;
}

cli::Environment SharedGpuEnvironment(int32_t rank) {
  return {{"NCCL_HOSTID", fmt::format("baton-{}-rank-{}", getpid(), rank)}};
}

absl::StatusOr<std::unique_ptr<Group>> Group::Join(
    const GroupOptions& options) {
  BATON_RETURN_IF_ERROR(Check(options));
  std::unique_ptr<Group> group(new Group(RankOf(options), options.size));
  if (options.size == 1) return group;

  GroupOptions all = options;
  all.settings.emplace_back("ranks", std::to_string(options.size));
  all.settings.emplace_back("hosts", std::to_string(options.hosts));
  absl::Status status = group->leads() ? group->Lead(std::move(all))
                                       : group->Follow(std::move(all));
  if (status.ok()) status = group->Gather("", options.join_timeout).status();
  if (status.ok()) return group;
  group->End(status);
  return status;
}

absl::Status Group::Lead(GroupOptions options) {
  if (options.hosts == 1) {
    options.listen_host = "127.0.0.1";
    options.port = 0;
    options.secret = RandomSecret();
  }
  BATON_ASSIGN_OR_RETURN(const std::unique_ptr<Listener> listener,
                         Listener::Open(options.listen_host, options.port,
                                        Listener::AnyIpv4::kBothFamilies));
  const std::string& host = options.listen_host;
  const bool everywhere = host == "0.0.0.0" || host == "::" || host == "[::]";
  options.leader_host = everywhere ? "127.0.0.1" : host;
  options.port = listener->port();
  listener->Start([&](int, int connection) {
    Admit(Socket(connection, options.silence), options);
  });
  StartLocalRanks(options);

  const auto settled = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !status_.ok() || std::ssize(connections_) == size_ - 1;
  };
  const absl::MutexLock lock(&mutex_);
  if (mutex_.AwaitWithTimeout(absl::Condition(&settled),
                              absl::FromChrono(options.join_timeout))) {
    return status_;
  }
  std::vector<int32_t> missing;
  for (int32_t rank = 1; rank < size_; ++rank) {
    if (!connections_.contains(rank)) missing.push_back(rank);
  }
  return DeadlineExceeded(
      "after {} s, these ranks have not joined: {}",
      std::chrono::duration<double>(options.join_timeout).count(),
      fmt::join(missing, ", "));
}

// Only one that has the secret can end the group.
void Group::Admit(Socket socket, const GroupOptions& options) {
  const absl::StatusOr<Applicant> applicant = Examine(socket, options.secret);
  if (!applicant.ok()) {
    LogWarning("refused a connection to the group: {}",
               MessageOf(applicant.status()));
    return;
  }
  const int32_t rank = applicant->rank;
  absl::Status verdict = CompareSettings(options.settings, *applicant);
  const absl::MutexLock lock(&mutex_);
  if (rank < 1 || rank >= size_ || connections_.contains(rank)) {
    verdict.Update(FailedPrecondition("two processes claim rank {}", rank));
  }
  // It is all that has been written for a while, so it cannot block.
  if (Verdict(socket, verdict).ok() && verdict.ok()) {
    Adopt(rank, std::move(socket));
  }
  status_.Update(verdict);
}

absl::Status Group::Follow(GroupOptions options) {
  if (const std::optional<Ticket> ticket = OwnTicket()) {
    options.leader_host = ticket->host;
    options.port = ticket->port;
    options.secret = ticket->secret;
  } else {
    StartLocalRanks(options);
  }
  const std::string where = fmt::format("joining rank 0 at {}, port {}",
                                        options.leader_host, options.port);
  // Rank 0 may start later, and its name may not resolve until it has.
  const auto deadline = std::chrono::steady_clock::now() + options.join_timeout;
  for (bool first = true;; first = false) {
    absl::StatusOr<Socket> socket =
        Socket::Connect(options.leader_host, options.port, options.silence);
    absl::Status outcome = socket.status();
    if (socket.ok()) {
      outcome = Apply(*socket, {rank_, options.settings}, options.secret);
      if (outcome.ok()) {
        const absl::MutexLock lock(&mutex_);
        Adopt(0, *std::move(socket));
        return outcome;
      }
      if (!absl::IsUnavailable(outcome)) return Annotate(outcome, where);
    }
    if (std::chrono::steady_clock::now() >= deadline) {
      return DeadlineExceeded("{}: {}", where, MessageOf(outcome));
    }
    if (first) LogInfo("{}: {}; trying again", where, MessageOf(outcome));
    BATON_RETURN_IF_ERROR(status(kRetryInterval));
  }
}

void Group::StartLocalRanks(const GroupOptions& options) {
  std::map<int32_t, cli::Environment> ranks;
  for (int32_t rank = rank_ + 1; rank < rank_ + size_ / options.hosts; ++rank) {
    if (options.environment) ranks[rank] = options.environment(rank);
    ranks[rank][kTicketVariable] = fmt::format(
        "{} {} {} {}", rank, options.leader_host, options.port, options.secret);
  }
  if (ranks.empty()) return;
  local_ranks_ = std::make_unique<LocalRanks>(
      options.command, std::move(ranks),
      LocalRanks::Watch{
          .ended = [this](milliseconds wait) { return !status(wait).ok(); },
          .fail = [this](const absl::Status& cause) { End(cause); }});
}

}  // namespace baton::group
