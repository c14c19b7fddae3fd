#include "decode_worker/prompt_import.h"

#include <algorithm>
#include <utility>

#include "common/grpc.h"
#include "common/status.h"

namespace baton {
namespace {

using Clock = std::chrono::steady_clock;

// Prefill reads renewals only after its last notice, so they must be too few
// to fill the stream's window before then.
constexpr std::chrono::milliseconds kRenewalInterval(250);

// A verified request does not wait longer for a prefill worker that has frozen.
constexpr std::chrono::milliseconds kGoodbyeTimeout(1000);

// The token is fed to the model, so a broken peer's must not get that far.
absl::Status CheckFirstToken(const v1::SampledToken& token,
                             int32_t vocab_size) {
  const auto known = [&](int32_t id) { return id >= 0 && id < vocab_size; };
  if (known(token.id()) && std::ranges::all_of(token.top_ids(), known) &&
      token.top_ids_size() == token.top_logprobs_size()) {
    return absl::OkStatus();
  }
  return InvalidArgument("prefill sent a malformed first token");
}

Fallback CauseOfFailedPull(const absl::Status& status) {
  if (absl::IsDataLoss(status)) return Fallback::kChecksum;
  if (absl::IsDeadlineExceeded(status) || absl::IsCancelled(status))
    return Fallback::kTimeout;
  return absl::IsInvalidArgument(status) ? Fallback::kPrefill
                                         : Fallback::kTransport;
}

}  // namespace

PromptImport::PromptImport(PrefillLinks::Pointer link,
                           const grpc::ServerContext& parent,
                           const Reservation& reservation,
                           const Settings& settings, DecodeCounters& counters)
    : link_(std::move(link)),
      parent_(parent),
      first_page_(reservation.first_page),
      first_window_page_(reservation.first_window_page),
      owner_(reservation.rank),
      settings_(settings),
      counters_(counters),
      arrivals_(reservation.pages, link_->pages->peer_page_bytes()),
      context_(grpc::ClientContext::FromServerContext(parent)),
      silence_(settings.timeout, [this] { context_->TryCancel(); }),
      stream_(link_->stub->Compute(context_.get())) {}

PromptImport::~PromptImport() {
  if (finished_) return;
  if (released_) {
    silence_.Feed(kGoodbyeTimeout);
  } else {
    context_->TryCancel();
  }
  for (v1::PrefillNotice unread; stream_->Read(&unread);) {
  }
  stream_->Finish();
}

void PromptImport::Start(const v1::TokenRequest& request,
                         uint64_t incarnation) {
  v1::PrefillControl control;
  v1::PrefillControl::Start& start = *control.mutable_start();
  start.set_first_page(first_page_);
  start.set_first_window_page(first_window_page_);
  start.set_incarnation(incarnation);
  if (const v1::Split* split = link_->pages->split_for_peer())
    *start.mutable_split() = *split;
  // Lent, only to be read: its images may be many megabytes.
  start.unsafe_arena_set_allocated_request(
      const_cast<v1::TokenRequest*>(&request));
  stream_->Write(control);  // If it fails, so does the first Read.
  start.unsafe_arena_release_request();
}

absl::StatusOr<v1::PrefillNotice> PromptImport::Receive(
    const v1::TokenRequest& request, uint64_t incarnation) {
  Start(request, incarnation);
  Clock::time_point last_renewal = Clock::now();
  for (v1::PrefillNotice notice; stream_->Read(&notice);) {
    silence_.Feed();
    BATON_RETURN_IF_ERROR(Pull(notice));
    silence_.Feed();
    if (notice.has_first_token()) {
      BATON_RETURN_IF_ERROR(
          CheckFirstToken(notice.first_token(), settings_.vocab_size));
      if (notice.draft_state().size() != settings_.draft_state_bytes) {
        return InvalidArgument(
            "prefill sent {} bytes of the drafter's state, not {}",
            notice.draft_state().size(), settings_.draft_state_bytes);
      }
      if (const int scores =
              request.prompt_logprobs() ? request.prompt_size() - 1 : 0;
          notice.prompt_logprobs_size() != scores) {
        return InvalidArgument(
            "prefill sent {} of the prompt's logprobs, not {}",
            notice.prompt_logprobs_size(), scores);
      }
      return notice;
    }
    if (!notice.pages().empty() &&
        Clock::now() - last_renewal >= kRenewalInterval) {
      stream_->Write(Progress());
      last_renewal = Clock::now();
    }
  }
  return WhyItEnded();
}

void PromptImport::Release() {
  stream_->WriteLast(Progress(), grpc::WriteOptions());
  released_ = true;
}

absl::Status PromptImport::Pull(const v1::PrefillNotice& notice) {
  BATON_ASSIGN_OR_RETURN(const std::span<const int32_t> pages,
                         arrivals_.Place(notice));
  const auto cancelled = [this] {
    return parent_.IsCancelled() || silence_.expired();
  };
  const absl::StatusOr<int64_t> bytes =
      link_->pages->Pull(notice, pages, owner_, cancelled);
  if (!bytes.ok()) {
    cause_ = CauseOfFailedPull(bytes.status());
    return bytes.status();
  }
  arrivals_.Confirm(notice);
  bytes_unreported_ += *bytes;
  counters_.CountBytes(*bytes);
  return absl::OkStatus();
}

v1::PrefillControl PromptImport::Progress() {
  v1::PrefillControl control;
  control.mutable_progress()->set_bytes_pulled(
      std::exchange(bytes_unreported_, 0));
  return control;
}

absl::Status PromptImport::WhyItEnded() {
  finished_ = true;
  const absl::Status status = FromGrpc(stream_->Finish());
  if (silence_.expired()) {
    cause_ = Fallback::kTimeout;
    return DeadlineExceeded("prefill was silent for --transfer-timeout");
  }
  return status.ok() ? Internal("prefill ended without a first token") : status;
}

}  // namespace baton
