// The ranks of one worker, each a process, which live or die as one.
//
// Rank 0 leads, and every other rank has one connection, to it. A rank that
// dies, falls silent or fails ends the group for all, for good. The connections
// are not encrypted.
#ifndef BATON_GROUP_GROUP_H_
#define BATON_GROUP_GROUP_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cli/process.h"
#include "group/handshake.h"
#include "kernels/collective_ops.h"

namespace baton::group {

class LocalRanks;

struct GroupOptions {
  int32_t size = 1;
  // Each host runs an equal share of the ranks. The process that is started
  // there is its first, and starts the rest.
  int32_t hosts = 1;
  int32_t host_index = 0;
  // With several hosts: where rank 0 listens, and its name on the others.
  std::string listen_host = "127.0.0.1";
  std::string leader_host;
  int port = 0;
  std::string secret;

  Settings settings;  // What all ranks must agree on.
  // Runs this program again, so that it calls Join with the same options.
  cli::CommandLine command;
  // What a rank's process gets in addition. May be null.
  std::function<cli::Environment(int32_t rank)> environment;

  std::chrono::milliseconds join_timeout = std::chrono::minutes(10);
  std::chrono::milliseconds silence = std::chrono::seconds(6);
};

// The rank that Join will give this process.
int32_t RankOf(const GroupOptions& options);

// This process's program and arguments, for GroupOptions::command.
absl::StatusOr<cli::CommandLine> OwnCommandLine();

// For GroupOptions::environment if ranks share a GPU, which NCCL refuses unless
// they claim different hosts.
cli::Environment SharedGpuEnvironment(int32_t rank);

// Messages keep their order within a lane. One thread at a time reads a lane.
enum class Lane : uint64_t {
  kHeartbeat,
  kFarewell,
  kSetup,        // Gather's.
  kCollectives,  // That of peers().
  kCalls,        // calls.h
  kSteps,
  kControl,
  kHostCopies,   // engine/cache/host_memory.h
  kFirstAnswer,  // From here on, one for each call.
};

// Thread-safe.
class Group {
 public:
  // Starts this host's other ranks, and returns once every rank has joined.
  static absl::StatusOr<std::unique_ptr<Group>> Join(
      const GroupOptions& options);
  // Ends the group, in order if this is rank 0. This host's other ranks get a
  // moment to exit, and are then killed.
  ~Group();

  int32_t rank() const { return rank_; }
  int32_t size() const { return size_; }
  bool leads() const { return rank_ == 0; }

  // OK while the group lives, and then why it ended: Cancelled if rank 0 has
  // stopped in order. Waits up to `timeout` for the end.
  absl::Status status(std::chrono::milliseconds timeout = {}) const;
  // Ends the group. The others have been told why when this returns, unless
  // they do not listen.
  void Fail(const absl::Status& cause);

  // Between rank 0 and another. These three fail only if the group has ended.
  absl::Status Send(int32_t to, Lane lane, std::string_view bytes);
  absl::Status Broadcast(Lane lane, std::string_view bytes);
  // Empty if nothing comes within `timeout`. What arrived before the end is
  // still delivered.
  absl::StatusOr<std::optional<std::string>> Receive(
      int32_t from, Lane lane, std::chrono::milliseconds timeout);
  // The same for a message that is due: the group ends if it is late.
  absl::StatusOr<std::string> Expect(int32_t from, Lane lane,
                                     std::chrono::milliseconds timeout);

  // Every rank calls it, and gets what each gave, by rank. It is also a
  // barrier. The group ends if a rank is late.
  absl::StatusOr<std::vector<std::string>> Gather(
      const std::string& mine, std::chrono::milliseconds timeout);

  // For kernels::Communicator::Join.
  kernels::Peers& peers() { return *peers_; }

 private:
  class Connection;
  class PeersOfGroup;

  Group(int32_t rank, int32_t size);

  // In join.cc.
  absl::Status Lead(GroupOptions options);
  absl::Status Follow(GroupOptions options);
  void Admit(Socket socket, const GroupOptions& options);
  void StartLocalRanks(const GroupOptions& options);

  void Adopt(int32_t rank, Socket socket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void End(const absl::Status& cause);
  void Deliver(int32_t from, Message message);
  absl::Status Swap(Lane lane, std::vector<std::string>& parts,
                    std::chrono::milliseconds timeout);

  const int32_t rank_;
  const int32_t size_;
  const std::unique_ptr<kernels::Peers> peers_;

  mutable absl::Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  // By sender and lane. None is empty.
  std::map<std::pair<int32_t, Lane>, std::deque<std::string>> inboxes_
      ABSL_GUARDED_BY(mutex_);
  int64_t unread_ ABSL_GUARDED_BY(mutex_) = 0;
  // By rank. They stay until destruction.
  std::map<int32_t, std::shared_ptr<Connection>> connections_
      ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<LocalRanks> local_ranks_;
};

}  // namespace baton::group

#endif  // BATON_GROUP_GROUP_H_
