#include "kvtransfer/ranks/relayed_session.h"

#include <utility>

#include "common/status.h"

namespace baton::kvtransfer {

RelayedSession::RelayedSession(Transport& transport,
                               const v1::SessionRequest::Open& open,
                               absl::Duration timeout)
    : thread_([this, &transport, open, timeout] {
        absl::Status status = transport.Serve(open, *this, timeout);
        const absl::MutexLock lock(&mutex_);
        failure_ = std::move(status);
      }) {}

RelayedSession::~RelayedSession() {
  {
    const absl::MutexLock lock(&mutex_);
    ended_ = true;
  }
  thread_.join();
}

void RelayedSession::Deliver(v1::SessionRequest::Run run) {
  const absl::MutexLock lock(&mutex_);
  runs_.push_back(std::move(run));
}

absl::StatusOr<TurnOrder::Answer> RelayedSession::Collect() {
  constexpr absl::Duration kPatience = absl::Milliseconds(100);
  const auto has_news = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !replies_.empty() || !failure_.ok() || (listening_ && runs_.empty());
  };
  const absl::MutexLock lock(&mutex_);
  const bool busy =
      !mutex_.AwaitWithTimeout(absl::Condition(&has_news), kPatience);
  BATON_RETURN_IF_ERROR(failure_);
  return TurnOrder::Answer{std::exchange(replies_, {}), busy};
}

bool RelayedSession::Next(v1::SessionRequest::Run& run) {
  const auto has_news = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return ended_ || !runs_.empty();
  };
  const absl::MutexLock lock(&mutex_);
  listening_ = true;
  mutex_.Await(absl::Condition(&has_news));
  listening_ = false;
  if (ended_) return false;
  run = std::move(runs_.front());
  runs_.pop_front();
  return true;
}

void RelayedSession::Reply(const v1::SessionReply& reply) {
  const absl::MutexLock lock(&mutex_);
  replies_.push_back(reply.SerializeAsString());
}

bool RelayedSession::ended() const {
  const absl::MutexLock lock(&mutex_);
  return ended_;
}

}  // namespace baton::kvtransfer
