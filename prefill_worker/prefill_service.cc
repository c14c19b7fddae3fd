#include "prefill_worker/prefill_service.h"

#include <algorithm>
#include <utility>

#include "common/grpc.h"
#include "common/status.h"
#include "common/watchdog.h"
#include "worker/convert.h"

namespace baton {
namespace {

using Clock = std::chrono::steady_clock;

// Decode hears from a request at least this often, even while it is queued.
constexpr std::chrono::milliseconds kSignOfLifeInterval(250);

// Sends notices up to the last one. The first `skip` pages are not announced.
absl::Status Announce(const Runtime& runtime, Ticket& ticket, int32_t skip,
                      Watchdog& lease, grpc::ServerContext& context,
                      PrefillService::Stream& stream) {
  Clock::time_point last_notice = Clock::now();
  for (bool last = false; !last;) {
    const Update update = ticket.Wait(kCancelCheckInterval).value_or(Update{});
    BATON_RETURN_IF_ERROR(update.status);
    if (context.IsCancelled()) return Cancelled("decode has gone");
    lease.Feed();  // It is decode that waits, so far.

    const auto skipped = std::min<size_t>(skip, update.finished_pages.size());
    skip -= static_cast<int32_t>(skipped);
    const auto pages = std::span(update.finished_pages).subspan(skipped);
    last = !update.tokens.empty();
    if (pages.empty() && !last &&
        Clock::now() - last_notice < kSignOfLifeInterval) {
      continue;
    }

    BATON_ASSIGN_OR_RETURN(const std::vector<uint64_t> sums,
                           runtime.transfer->Checksum(pages));
    v1::PrefillNotice notice;
    notice.mutable_pages()->Add(pages.begin(), pages.end());
    notice.mutable_checksums()->Add(sums.begin(), sums.end());
    if (last) {
      *notice.mutable_first_token() = ToProto(update.tokens.front());
      notice.set_cached_tokens(update.cached_tokens);
    }
    if (!stream.Write(notice)) return Cancelled("decode has gone");
    last_notice = Clock::now();
  }
  return absl::OkStatus();
}

}  // namespace

grpc::Status PrefillService::Handshake(grpc::ServerContext*,
                                       const v1::HandshakeRequest* request,
                                       v1::HandshakeResponse* response) {
  absl::StatusOr<v1::HandshakeResponse> accepted = Accept(*request);
  if (accepted.ok()) *response = *std::move(accepted);
  return ToGrpc(accepted.status());
}

grpc::Status PrefillService::Compute(grpc::ServerContext* context,
                                     Stream* stream) {
  return ToGrpc(Serve(*context, *stream));
}

absl::StatusOr<v1::HandshakeResponse> PrefillService::Accept(
    const v1::HandshakeRequest& request) const {
  BATON_ASSIGN_OR_RETURN(const Runtime* runtime, worker_.Serving());
  BATON_ASSIGN_OR_RETURN(v1::HandshakeResponse response,
                         runtime->transfer->Accept(request));
  response.set_incarnation(worker_.incarnation());
  return response;
}

absl::Status PrefillService::Serve(grpc::ServerContext& context,
                                   Stream& stream) {
  BATON_ASSIGN_OR_RETURN(const Runtime* runtime, worker_.Serving());
  Watchdog lease(worker_.options().transfer_timeout(),
                 [&] { context.TryCancel(); });
  v1::PrefillControl control;
  if (!stream.Read(&control) || !control.has_start() ||
      control.start().first_page() < 0) {
    return InvalidArgument("the call must begin with a valid Start");
  }
  const v1::PrefillControl::Start& start = control.start();
  if (start.incarnation() != worker_.incarnation()) {
    return Unavailable("prefill worker {} has restarted since it was linked",
                       worker_.options().id);
  }
  BATON_ASSIGN_OR_RETURN(
      const std::unique_ptr<Ticket> ticket,
      runtime->engine->Submit(FromProto(start.request()), HandOff::kExport));
  BATON_RETURN_IF_ERROR(
      Announce(*runtime, *ticket, start.first_page(), lease, context, stream));

  // The ticket pins the pages until decode closes its side or falls silent.
  const int64_t page_bytes = runtime->transfer->manifest().page_bytes();
  while (stream.Read(&control)) {
    lease.Feed();
    worker_.counters().kv_bytes_sent +=
        page_bytes * std::max(control.progress().pages_pulled(), 0);
  }
  return absl::OkStatus();
}

}  // namespace baton
