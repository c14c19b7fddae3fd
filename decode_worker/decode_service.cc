#include "decode_worker/decode_service.h"

#include <utility>

#include "common/grpc.h"
#include "common/log.h"
#include "common/log_scope.h"
#include "common/status.h"
#include "worker/convert.h"

namespace baton {

void DecodeService::Report(v1::WorkerStatus& status) const {
  counters_.Report(status);
  links_.ReportBroken(status);
}

grpc::Status DecodeService::Link(grpc::ServerContext*,
                                 const v1::LinkRequest* request,
                                 v1::LinkResponse* response) {
  return ToGrpc([&]() -> absl::Status {
    BATON_ASSIGN_OR_RETURN(const Runtime* runtime, worker_.Serving());
    BATON_ASSIGN_OR_RETURN(
        const PrefillLinks::Pointer link,
        links_.Connect(request->prefill(), *runtime->transfer));
    *response->mutable_path() = link->pages->path();
    return absl::OkStatus();
  }());
}

grpc::Status DecodeService::MeasureLink(grpc::ServerContext*,
                                        const v1::MeasureLinkRequest* request,
                                        v1::MeasureLinkResponse* response) {
  const PrefillLinks::Pointer link = links_.Find(request->prefill());
  if (!link)
    return ToGrpc(Unavailable("there is no link to that prefill worker"));
  const absl::StatusOr<double> speed = link->pages->Measure();
  response->set_bytes_per_second(speed.value_or(0));
  return ToGrpc(speed.status());
}

grpc::Status DecodeService::Generate(grpc::ServerContext* context,
                                     const v1::DecodeRequest* request,
                                     Stream* stream) {
  const LogScope scope(request->request().id(),
                       request->request().traceparent());
  return ToGrpc(Serve(*context, *request, *stream));
}

absl::Status DecodeService::Serve(grpc::ServerContext& context,
                                  const v1::DecodeRequest& request,
                                  Stream& stream) {
  BATON_ASSIGN_OR_RETURN(const Runtime* runtime, worker_.Serving());
  FirstTokenTimer timer;
  // Even with no link it asks to import: a short prompt is then no fallback.
  const bool imports = request.has_prefill() || request.prefill_unavailable();
  BATON_ASSIGN_OR_RETURN(Request asked, runtime->RequestOf(request.request()));
  BATON_ASSIGN_OR_RETURN(
      const std::unique_ptr<Ticket> ticket,
      runtime->engine->Submit(std::move(asked),
                              imports ? HandOff::kImport : HandOff::kNone));

  // From here on, the router counts this worker's death against the request.
  stream.Write(v1::DecodeEvent(), grpc::WriteOptions());
  LogDebug("accepted a prompt of {} tokens", request.request().prompt_size());

  bool first = true;
  // Kept until the first token is sent, and no longer: its link keeps the
  // peer's pool mapped.
  std::unique_ptr<PromptImport> import;
  while (!context.IsCancelled()) {
    const std::optional<Update> update = ticket->Wait(kCancelCheckInterval);
    if (!update) continue;
    timer.See(*update);
    if (update->reservation && update->status.ok()) {
      import = Import(*runtime, context, request, *update->reservation, *ticket,
                      timer);
    }
    if (!update->tokens.empty()) {
      v1::DecodeEvent event;
      for (const Token& token : update->tokens)
        *event.add_tokens() = ToProto(token);
      for (const Token& token : update->prompt_scores)
        *event.add_prompt_logprobs() = ToProto(token);
      event.set_finish_reason(ToProto(update->finish));
      event.set_cached_tokens(update->cached_tokens);
      if (std::exchange(first, false)) *event.mutable_times() = timer.Finish();
      if (!stream.Write(event)) break;
      import.reset();
    }
    if (!update->status.ok() || update->finish != Finish::kNotYet)
      return update->status;
  }
  return Cancelled("the router cancelled the request");
}

std::unique_ptr<PromptImport> DecodeService::Import(
    const Runtime& runtime, const grpc::ServerContext& context,
    const v1::DecodeRequest& request, const Reservation& reservation,
    Ticket& ticket, FirstTokenTimer& timer) {
  const PrefillLinks::Pointer link = links_.Find(request.prefill());
  if (!link) {
    counters_.CountFallback(Fallback::kNoLink);
    ticket.AbandonImport(0);
    return nullptr;
  }
  auto import = std::make_unique<PromptImport>(
      link, context, reservation,
      PromptImport::Settings{
          .vocab_size = runtime.info.vocab_size(),
          .draft_state_bytes = runtime.model->draft_state_bytes(),
          .timeout = worker_.options().transfer_timeout()},
      counters_);
  const absl::StatusOr<v1::PrefillNotice> last =
      import->Receive(request.request(), request.prefill().incarnation());
  if (last.ok()) {
    timer.SetRemote(last->times());
    ticket.FinishImport(ContinuationOf(*last));
    import->Release();
    return import;
  }
  if (!context.IsCancelled()) {
    LogWarning("computing the prompt here instead of at {}: {}",
               request.prefill().address(), MessageOf(last.status()));
    counters_.CountFallback(import->cause());
    ticket.AbandonImport(import->whole_pages());
  }
  return nullptr;
}

}  // namespace baton
