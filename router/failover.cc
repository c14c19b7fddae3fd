#include "router/failover.h"

#include <utility>

#include "common/status.h"

namespace baton::router {

void Resume(std::span<const int32_t> output, v1::TokenRequest& request) {
  const auto count = static_cast<int32_t>(output.size());
  request.mutable_prompt()->Add(output.begin(), output.end());
  request.set_resumed_tokens(request.resumed_tokens() + count);
  request.set_max_tokens(request.max_tokens() - count);
  request.set_prompt_logprobs(false);  // They came with the first token.
}

bool FailoverPolicy::OnTaken(absl::Time now) {
  admitted_ = true;
  taken_at_ = now;
  waiting_since_.reset();
  cause_ = absl::OkStatus();
  return std::exchange(ever_taken_, true);
}

absl::Status FailoverPolicy::OnFailure(const absl::Status& failure,
                                       bool drained, absl::Time now) {
  const std::optional<absl::Time> taken_at = std::exchange(taken_at_, {});
  const bool queue_was_full = !taken_at && absl::IsResourceExhausted(failure);
  if (!absl::IsUnavailable(failure) && !queue_was_full) return failure;
  if (!admitted_) {
    cause_ = failure;
    // However many drain at once, each is tried only once.
    return drained || ++retries_ <= kMaxRetries ? absl::OkStatus() : failure;
  }
  cause_.Update(failure);
  // A worker with a full queue is alive, and will have room.
  if (queue_was_full) waiting_since_.reset();
  if (taken_at && !drained) {
    if (now - *taken_at >= kInnocentAfter) deaths_ = 0;
    // Not Unavailable, which would tell the client to try again.
    if (++deaths_ == kMaxDeaths) {
      return Internal(
          "{} workers failed while running this request, so it is not tried "
          "again: {}",
          deaths_, MessageOf(failure));
    }
  }
  return Await(now);
}

absl::Status FailoverPolicy::OnNoWorker(const absl::Status& refusal,
                                        absl::Time now) {
  // The earlier cause is the one that matters.
  cause_.Update(refusal);
  return admitted_ ? Await(now) : cause_;
}

absl::Status FailoverPolicy::Await(absl::Time now) {
  if (!waiting_since_) waiting_since_ = now;
  if (now - *waiting_since_ <= patience_) return absl::OkStatus();
  return Unavailable(
      "{}; no worker with the same weights took over within {} "
      "(--failover-timeout)",
      MessageOf(cause_), absl::FormatDuration(patience_));
}

}  // namespace baton::router
