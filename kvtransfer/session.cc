#include "kvtransfer/session.h"

#include <utility>

#include "common/grpc.h"
#include "common/status.h"

namespace baton::kvtransfer {

Session::Session(v1::Transfer::Stub& stub)
    : stream_(stub.Session(&context_)), reader_([this] { ReadReplies(); }) {}

Session::~Session() { context_.TryCancel(); }

absl::StatusOr<v1::SessionReply> Session::Open(
    const v1::SessionRequest::Open& open, absl::Time deadline) {
  v1::SessionRequest request;
  *request.mutable_open() = open;
  BATON_RETURN_IF_ERROR(Send(request));
  return Receive(deadline);
}

absl::Status Session::Send(const v1::SessionRequest& request) {
  const absl::MutexLock lock(&write_mutex_);
  BATON_RETURN_IF_ERROR(status());
  if (stream_->Write(request)) return absl::OkStatus();
  return Unavailable("the prefill worker has gone");
}

absl::StatusOr<v1::SessionReply> Session::Receive(absl::Time deadline) {
  const absl::MutexLock lock(&mutex_);
  const auto has_news = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !replies_.empty() || !status_.ok();
  };
  if (!mutex_.AwaitWithDeadline(absl::Condition(&has_news), deadline)) {
    return DeadlineExceeded("the prefill worker did not answer in time");
  }
  BATON_RETURN_IF_ERROR(status_);
  v1::SessionReply reply = std::move(replies_.front());
  replies_.pop_front();
  return reply;
}

absl::Status Session::status() const {
  const absl::MutexLock lock(&mutex_);
  return status_;
}

void Session::ReadReplies() {
  // More than were ever asked for at once.
  constexpr size_t kMostReplies = 8;
  for (v1::SessionReply reply; stream_->Read(&reply);) {
    const absl::MutexLock lock(&mutex_);
    if (replies_.size() == kMostReplies) {
      context_.TryCancel();
    } else {
      replies_.push_back(std::move(reply));
    }
  }
  const absl::MutexLock write_lock(&write_mutex_);
  const absl::Status end = FromGrpc(stream_->Finish());
  const absl::MutexLock lock(&mutex_);
  status_ = Unavailable("the prefill worker has gone{}{}", end.ok() ? "" : ": ",
                        MessageOf(end));
}

}  // namespace baton::kvtransfer
