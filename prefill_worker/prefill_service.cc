#include "prefill_worker/prefill_service.h"

#include <algorithm>
#include <utility>

#include "common/grpc.h"
#include "common/log.h"
#include "common/log_scope.h"
#include "common/status.h"
#include "common/watchdog.h"
#include "worker/convert.h"
#include "worker/first_token_timer.h"

namespace baton {
namespace {

using Clock = std::chrono::steady_clock;

// Decode hears from a request at least this often, even while it is queued.
constexpr std::chrono::milliseconds kSignOfLifeInterval(250);

// Sends notices up to the last one.
absl::Status Announce(const Runtime& runtime, const kvtransfer::Route& route,
                      Ticket& ticket, Watchdog& lease,
                      grpc::ServerContext& context,
                      PrefillService::Stream& stream) {
  FirstTokenTimer timer;
  Clock::time_point last_notice = Clock::now();
  for (bool last = false; !last;) {
    Update update = ticket.Wait(kCancelCheckInterval).value_or(Update{});
    BATON_RETURN_IF_ERROR(update.status);
    if (context.IsCancelled()) return Cancelled("decode has gone");
    lease.Feed();  // It is decode that waits, so far.

    timer.See(update);
    last = !update.tokens.empty();
    const v1::FirstTokenTimes times = timer.Finish();
    if (update.finished.empty() &&
        (last || Clock::now() - last_notice >= kSignOfLifeInterval)) {
      update.finished.emplace_back();
    }
    for (const FinishedPages& finished : update.finished) {
      BATON_ASSIGN_OR_RETURN(
          v1::PrefillNotice notice,
          runtime.transfer->Announce(
              route, {.pages = finished.pages,
                      .slice = {finished.offset, finished.bytes},
                      .owner = finished.rank,
                      .tables = finished.tables}));
      if (last && &finished == &update.finished.back()) {
        SetContinuation(update, notice);
        *notice.mutable_times() = times;
      }
      if (!stream.Write(notice)) return Cancelled("decode has gone");
      lease.Feed();
      last_notice = Clock::now();
    }
  }
  return absl::OkStatus();
}

}  // namespace

PrefillService::PrefillService(Worker& worker)
    : worker_(worker),
      transfer_([&worker]() -> absl::StatusOr<kvtransfer::TransferService*> {
        BATON_ASSIGN_OR_RETURN(const Runtime* runtime, worker.Serving());
        return runtime->transfer.get();
      }) {}

grpc::Status PrefillService::Compute(grpc::ServerContext* context,
                                     Stream* stream) {
  return ToGrpc(Serve(*context, *stream));
}

absl::Status PrefillService::Serve(grpc::ServerContext& context,
                                   Stream& stream) {
  BATON_ASSIGN_OR_RETURN(const Runtime* runtime, worker_.Serving());
  Watchdog lease(worker_.options().transfer_timeout(),
                 [&] { context.TryCancel(); });
  v1::PrefillControl control;
  if (!stream.Read(&control) || !control.has_start()) {
    return InvalidArgument("the call must begin with Start");
  }
  v1::PrefillControl::Start& start = *control.mutable_start();
  if (start.incarnation() != worker_.incarnation()) {
    return Unavailable("prefill worker {} has restarted since it was linked",
                       worker_.options().id);
  }
  // `control` is read again.
  v1::TokenRequest asked = std::move(*start.mutable_request());
  const LogScope scope(asked.id(), asked.traceparent());
  LogDebug("computing a prompt of {} tokens", asked.prompt_size());
  BATON_ASSIGN_OR_RETURN(Request request, runtime->RequestOf(asked));
  request.first_exported_page = start.first_page();
  request.first_exported_window_page = start.first_window_page();
  // The request has its own copy of the pixels.
  asked.mutable_images()->DeleteSubrange(0, asked.images_size());
  BATON_ASSIGN_OR_RETURN(
      const std::unique_ptr<Ticket> ticket,
      runtime->engine->Submit(std::move(request), HandOff::kExport));
  // While the first step runs.
  BATON_ASSIGN_OR_RETURN(const kvtransfer::Route route,
                         runtime->transfer->RouteFor(start));
  BATON_RETURN_IF_ERROR(
      Announce(*runtime, route, *ticket, lease, context, stream));

  // The ticket pins the pages until decode closes its side or falls silent.
  while (stream.Read(&control)) {
    lease.Feed();
    bytes_sent_ += std::max<int64_t>(control.progress().bytes_pulled(), 0);
  }
  return absl::OkStatus();
}

}  // namespace baton
