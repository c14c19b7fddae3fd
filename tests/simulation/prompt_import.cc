#include "tests/simulation/prompt_import.h"

#include <utility>

#include "common/status.h"
#include "worker/convert.h"

namespace baton::simulation {
namespace {

constexpr Duration kRenewalInterval = 250ms;

std::string_view CauseOfFailedPull(const absl::Status& status) {
  if (absl::IsDataLoss(status)) return "fallback: checksum";
  return absl::IsDeadlineExceeded(status) || absl::IsCancelled(status)
             ? "fallback: timeout"
             : "fallback: transport";
}

}  // namespace

PromptImport::PromptImport(Worker& worker, std::shared_ptr<Link> link,
                           const Stream& parent,
                           const v1::DecodeRequest& request,
                           const Reservation& reservation, Ticket& ticket,
                           Action wake)
    : worker_(worker),
      context_(worker.context()),
      link_(std::move(link)),
      parent_(parent),
      ticket_(ticket),
      wake_(std::move(wake)),
      arrivals_(reservation.pages, worker.engine().options().layout.page_bytes),
      stream_(worker.network().Call(
          {Method::kCompute, worker.node(), link_->peer})),
      silence_(*worker.process(), context_.deployment.transfer_timeout,
               [this] { stream_.Cancel(); }),
      last_renewal_(context_.clock.now()) {
  if (reservation.first_page > 0) ++context_.tally["a cached prefix not sent"];
  if (reservation.first_window_page > 0)
    ++context_.tally["a window's past not sent"];
  stream_.OnNews(wake_);
  v1::PrefillControl control;
  *control.mutable_start()->mutable_request() = request.request();
  control.mutable_start()->set_first_page(reservation.first_page);
  control.mutable_start()->set_first_window_page(reservation.first_window_page);
  control.mutable_start()->set_incarnation(request.prefill().incarnation());
  stream_.Write(std::move(control));
}

bool PromptImport::Advance() {
  if (parent_.cancelled() && !stream_.end()) {
    if (pull_) context_.Note(worker_.node(), "cancelled under a read");
    stream_.Cancel();
  }
  while (!released_) {
    if (pull_) {
      if (!pull_->result()) return false;
      const absl::Status pulled = *pull_->result();
      pull_.reset();
      if (!Confirm(pulled)) return true;
    } else if (auto notice = stream_.Read<v1::PrefillNotice>()) {
      silence_.Feed();
      notice_ = *std::move(notice);
      const auto pages = arrivals_.Place(notice_);
      context_.Require(pages.ok(), "{}", MessageOf(pages.status()));
      pull_.emplace(worker_, link_, notice_, *pages, wake_, [this] {
        return parent_.cancelled() || silence_.expired();
      });
    } else if (stream_.end()) {
      if (silence_.expired())
        context_.Note(worker_.node(), "prefill was silent");
      FallBack(silence_.expired() ? "fallback: timeout" : "fallback: prefill");
      return true;
    } else {
      return false;
    }
  }
  return true;
}

bool PromptImport::Confirm(const absl::Status& pulled) {
  if (!pulled.ok()) {
    FallBack(CauseOfFailedPull(pulled));
    return false;
  }
  arrivals_.Confirm(notice_);
  silence_.Feed();
  if (notice_.offset() > 0) ++context_.tally["a later group of layers"];
  const Time now = context_.clock.now();
  if (notice_.has_first_token()) {
    context_.Note(worker_.node(), "handed off");
    ticket_.FinishImport(ContinuationOf(notice_));
    stream_.Finish(absl::OkStatus());
    released_ = true;
  } else if (!notice_.pages().empty() &&
             now - last_renewal_ >= kRenewalInterval) {
    ++context_.tally["the lease was renewed"];
    stream_.Write(v1::PrefillControl());
    last_renewal_ = now;
  }
  return true;
}

void PromptImport::FallBack(std::string_view cause) {
  if (parent_.cancelled()) return;
  context_.Note(worker_.node(), cause);
  if (arrivals_.whole_pages() > 0) ++context_.tally["whole pages were kept"];
  ticket_.AbandonImport(arrivals_.whole_pages());
}

}  // namespace baton::simulation
