#include "group/group.h"

#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "common/status.h"
#include "group/local_ranks.h"
#include "group/wire.h"

namespace baton::group {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kHeartbeatInterval(200);
constexpr absl::Duration kFarewellTimeout = absl::Seconds(3);
constexpr uint64_t kMostMessageBytes = uint64_t{1} << 32;
// Ranks in lockstep are never more than a few messages apart.
constexpr int64_t kMostUnread = 1 << 16;

}  // namespace

// One thread reads whatever comes, so that a writer never waits for a rank that
// is merely busy. Another shows that this process lives.
class Group::Connection {
 public:
  Connection(Group& group, int32_t rank, Socket socket)
      : group_(group),
        rank_(rank),
        socket_(std::move(socket)),
        reader_([this] { Read(); }),
        heart_([this] { Beat(); }) {}

  // The group has ended.
  ~Connection() { socket_.Interrupt(); }

  absl::Status Write(Lane lane, std::string_view bytes) {
    const absl::MutexLock lock(&writing_);
    return socket_.Write(static_cast<uint64_t>(lane), bytes);
  }

  // The reader has the better cause if the rank left one behind.
  void Lose(const absl::Status& cause) {
    heard_all_.WaitForNotificationWithTimeout(kFarewellTimeout);
    group_.End(Lost(cause));
  }

  void AwaitFarewell(absl::Time deadline) const {
    said_all_.WaitForNotificationWithDeadline(deadline);
    heard_all_.WaitForNotificationWithDeadline(deadline);
  }

 private:
  absl::Status Lost(const absl::Status& cause) const {
    return Unavailable("rank {} is lost: {}", rank_, MessageOf(cause));
  }

  void Read() {
    for (;;) {
      absl::StatusOr<Message> message = socket_.Read(kMostMessageBytes);
      if (!message.ok()) {
        group_.End(Lost(message.status()));
        break;
      }
      const auto lane = static_cast<Lane>(message->lane);
      if (lane == Lane::kFarewell) {
        group_.End(DecodeStatus(message->bytes));
      } else if (lane != Lane::kHeartbeat) {
        group_.Deliver(rank_, *std::move(message));
      }
    }
    heard_all_.Notify();
  }

  // If a write fails, so will a read.
  void Beat() {
    absl::Status status;
    while ((status = group_.status(kHeartbeatInterval)).ok()) {
      Write(Lane::kHeartbeat, "").IgnoreError();
    }
    Write(Lane::kFarewell, EncodeStatus(status)).IgnoreError();
    socket_.FinishWriting();
    said_all_.Notify();
  }

  Group& group_;
  const int32_t rank_;
  const Socket socket_;
  absl::Mutex writing_;
  absl::Notification said_all_;
  absl::Notification heard_all_;
  std::jthread reader_;
  std::jthread heart_;
};

class Group::PeersOfGroup final : public kernels::Peers {
 public:
  explicit PeersOfGroup(Group& group) : group_(group) {}

  int32_t rank() const override { return group_.rank(); }
  int32_t size() const override { return group_.size(); }
  std::string Swap(std::vector<std::string>& parts,
                   milliseconds timeout) override {
    return std::string(
        MessageOf(group_.Swap(Lane::kCollectives, parts, timeout)));
  }

 private:
  Group& group_;
};

Group::Group(int32_t rank, int32_t size)
    : rank_(rank), size_(size), peers_(std::make_unique<PeersOfGroup>(*this)) {}

Group::~Group() {
  Fail(leads() ? Cancelled("it has stopped") : Unavailable("it has stopped"));
  local_ranks_.reset();
  // Their threads take the lock, so they must end outside it.
  decltype(connections_) connections;
  const absl::MutexLock lock(&mutex_);
  connections.swap(connections_);
}

absl::Status Group::status(milliseconds timeout) const {
  const auto ended = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !status_.ok();
  };
  const absl::MutexLock lock(&mutex_);
  if (timeout.count() > 0) {
    mutex_.AwaitWithTimeout(absl::Condition(&ended), absl::FromChrono(timeout));
  }
  return status_;
}

void Group::Fail(const absl::Status& cause) {
  BATON_CHECK(!cause.ok());
  End(Annotate(cause, fmt::format("rank {}", rank_)));
  decltype(connections_) connections;
  {
    const absl::MutexLock lock(&mutex_);
    connections = connections_;
  }
  const absl::Time deadline = absl::Now() + kFarewellTimeout;
  for (const auto& [rank, connection] : connections) {
    connection->AwaitFarewell(deadline);
  }
}

void Group::End(const absl::Status& cause) {
  const absl::MutexLock lock(&mutex_);
  status_.Update(cause);
}

void Group::Adopt(int32_t rank, Socket socket) {
  connections_[rank] =
      std::make_shared<Connection>(*this, rank, std::move(socket));
}

void Group::Deliver(int32_t from, Message message) {
  const absl::MutexLock lock(&mutex_);
  if (unread_ >= kMostUnread) {
    status_.Update(ResourceExhausted("rank {} has fallen behind", rank_));
    return;
  }
  ++unread_;
  inboxes_[{from, static_cast<Lane>(message.lane)}].push_back(
      std::move(message.bytes));
}

absl::Status Group::Send(int32_t to, Lane lane, std::string_view bytes) {
  Connection* connection = nullptr;
  {
    const absl::MutexLock lock(&mutex_);
    BATON_RETURN_IF_ERROR(status_);
    BATON_CHECK(connections_.contains(to));
    connection = connections_[to].get();
  }
  const absl::Status written = connection->Write(lane, bytes);
  if (written.ok()) return written;
  connection->Lose(written);
  return status();
}

absl::Status Group::Broadcast(Lane lane, std::string_view bytes) {
  for (int32_t rank = 1; rank < size_; ++rank) {
    BATON_RETURN_IF_ERROR(Send(rank, lane, bytes));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<std::string>> Group::Receive(
    int32_t from, Lane lane, milliseconds timeout) {
  const std::pair key(from, lane);
  const auto has_news = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !status_.ok() || inboxes_.contains(key);
  };
  const absl::MutexLock lock(&mutex_);
  if (timeout.count() > 0) {
    mutex_.AwaitWithTimeout(absl::Condition(&has_news),
                            absl::FromChrono(timeout));
  }
  const auto inbox = inboxes_.find(key);
  if (inbox == inboxes_.end()) {
    BATON_RETURN_IF_ERROR(status_);
    return std::nullopt;
  }
  std::optional<std::string> bytes = std::move(inbox->second.front());
  inbox->second.pop_front();
  if (inbox->second.empty()) inboxes_.erase(inbox);
  --unread_;
  return bytes;
}

absl::StatusOr<std::string> Group::Expect(int32_t from, Lane lane,
                                          milliseconds timeout) {
  BATON_ASSIGN_OR_RETURN(std::optional<std::string> bytes,
                         Receive(from, lane, timeout));
  if (bytes) return *std::move(bytes);
  End(Unavailable("rank {} waited {} s for rank {}", rank_,
                  std::chrono::duration<double>(timeout).count(), from));
  return status();
}

absl::StatusOr<std::vector<std::string>> Group::Gather(const std::string& mine,
                                                       milliseconds timeout) {
  std::vector<std::string> parts(size_, mine);
  BATON_RETURN_IF_ERROR(Swap(Lane::kSetup, parts, timeout));
  return parts;
}

// Everything passes through rank 0.
absl::Status Group::Swap(Lane lane, std::vector<std::string>& parts,
                         milliseconds timeout) {
  const auto expect = [&](int32_t from, milliseconds patience,
                          std::vector<std::string>& into) -> absl::Status {
    BATON_ASSIGN_OR_RETURN(const std::string bytes,
                           Expect(from, lane, patience));
    if (Decode(bytes, into) && std::ssize(into) == size_) {
      return absl::OkStatus();
    }
    End(Internal("rank {} sent a malformed message", from));
    return status();
  };
  if (!leads()) {
    BATON_RETURN_IF_ERROR(Send(0, lane, Encode(parts)));
    // Rank 0 gives up first, since it knows who is late.
    return expect(0, 2 * timeout, parts);
  }
  std::vector<std::vector<std::string>> all(size_);
  for (int32_t from = 1; from < size_; ++from) {
    BATON_RETURN_IF_ERROR(expect(from, timeout, all[from]));
  }
  all[0].swap(parts);
  parts.resize(size_);
  for (int32_t to = size_ - 1; to >= 0; --to) {
    for (int32_t from = 0; from < size_; ++from) {
      parts[from] = std::move(all[from][to]);
    }
    if (to > 0) BATON_RETURN_IF_ERROR(Send(to, lane, Encode(parts)));
  }
  return absl::OkStatus();
}

}  // namespace baton::group
