#include "decode_worker/prompt_import.h"

#include <algorithm>
#include <utility>

#include "common/grpc.h"
#include "common/status.h"
#include "common/watchdog.h"
#include "worker/convert.h"

namespace baton {
namespace {

using Clock = std::chrono::steady_clock;

// Prefill reads renewals only after its last notice, so they must be too few
// to fill the stream's window before then.
constexpr std::chrono::milliseconds kRenewalInterval(250);

// The token is fed to the model, so a broken peer's must not get that far.
absl::Status CheckFirstToken(const v1::SampledToken& token,
                             int32_t vocab_size) {
  const auto known = [&](int32_t id) { return id >= 0 && id < vocab_size; };
  if (known(token.id()) && std::ranges::all_of(token.top_ids(), known) &&
      token.top_ids_size() == token.top_logprobs_size()) {
    return absl::OkStatus();
  }
  return DataLoss("prefill sent a malformed first token");
}

// One call to Prefill.Compute.
class Import {
 public:
  Import(Worker& worker, const Runtime& runtime, const PrefillLink& link,
         const grpc::ServerContext& parent)
      : worker_(worker),
        runtime_(runtime),
        link_(link),
        context_(grpc::ClientContext::FromServerContext(parent)),
        silence_(worker.options().transfer_timeout(),
                 [this] { context_->TryCancel(); }),
        stream_(link.stub->Compute(context_.get())) {}

  // Returns the last notice, once every page has arrived.
  absl::StatusOr<v1::PrefillNotice> Receive(const v1::TokenRequest& request,
                                            const Reservation& reservation) {
    v1::PrefillControl control;
    *control.mutable_start()->mutable_request() = request;
    control.mutable_start()->set_first_page(reservation.first_page);
    control.mutable_start()->set_incarnation(link_.incarnation);
    stream_->Write(control);  // If it fails, so does the first Read.

    std::span<const int32_t> empty_pages = reservation.pages;
    Clock::time_point last_renewal = Clock::now();
    v1::PrefillNotice notice;
    while (stream_->Read(&notice)) {
      silence_.Feed();
      const auto count = static_cast<size_t>(notice.pages_size());
      if (count > empty_pages.size() ||
          (notice.has_first_token() && count < empty_pages.size())) {
        return DataLoss("prefill announced {} pages, and {} were lacking",
                        count, empty_pages.size());
      }
      BATON_RETURN_IF_ERROR(runtime_.transfer->Pull(link_.peer, notice,
                                                    empty_pages.first(count)));
      silence_.Feed();
      empty_pages = empty_pages.subspan(count);
      pages_pulled_ += notice.pages_size();
      worker_.counters().kv_bytes_received +=
          notice.pages_size() * runtime_.transfer->manifest().page_bytes();

      if (notice.has_first_token()) {
        BATON_RETURN_IF_ERROR(
            CheckFirstToken(notice.first_token(), runtime_.info.vocab_size()));
        return notice;
      }
      if (count > 0 && Clock::now() - last_renewal >= kRenewalInterval) {
        stream_->Write(Progress());
        last_renewal = Clock::now();
      }
    }
    return WhyItEnded();
  }

  // Lets prefill unpin the pages, and waits until it has.
  void Release() {
    stream_->WriteLast(Progress(), grpc::WriteOptions());
    finished_ = true;
    stream_->Finish();  // The pages are verified: its status cannot matter.
  }

  ~Import() {
    if (finished_) return;
    context_->TryCancel();
    for (v1::PrefillNotice unread; stream_->Read(&unread);) {
    }
    stream_->Finish();
  }

  int32_t pages_pulled() const { return pages_pulled_; }

 private:
  v1::PrefillControl Progress() {
    v1::PrefillControl control;
    control.mutable_progress()->set_pages_pulled(
        pages_pulled_ - std::exchange(pages_reported_, pages_pulled_));
    return control;
  }

  absl::Status WhyItEnded() {
    finished_ = true;
    const absl::Status status = FromGrpc(stream_->Finish());
    if (silence_.expired()) {
      return DeadlineExceeded("prefill was silent for {} s",
                              worker_.options().transfer_timeout_seconds);
    }
    return status.ok() ? DataLoss("prefill ended without a first token")
                       : status;
  }

  Worker& worker_;
  const Runtime& runtime_;
  const PrefillLink& link_;
  const std::unique_ptr<grpc::ClientContext> context_;
  Watchdog silence_;  // Before the stream: opening that can block too.
  const std::unique_ptr<
      grpc::ClientReaderWriter<v1::PrefillControl, v1::PrefillNotice>>
      stream_;
  int32_t pages_pulled_ = 0;
  int32_t pages_reported_ = 0;
  bool finished_ = false;
};

}  // namespace

absl::Status ImportPrompt(Worker& worker, const Runtime& runtime,
                          const PrefillLink& link,
                          const grpc::ServerContext& parent,
                          const v1::TokenRequest& request,
                          const Reservation& reservation, Ticket& ticket) {
  Import import(worker, runtime, link, parent);
  const absl::StatusOr<v1::PrefillNotice> last =
      import.Receive(request, reservation);
  if (last.ok()) {
    ticket.FinishImport(FromProto(last->first_token()), last->cached_tokens());
    import.Release();
  } else if (!parent.IsCancelled()) {
    ticket.AbandonImport(import.pages_pulled());
  }
  return last.status();
}

}  // namespace baton
