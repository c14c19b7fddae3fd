#include "decode_worker/decode_service.h"

#include "common/grpc.h"
#include "common/log.h"
#include "common/status.h"
#include "decode_worker/prompt_import.h"
#include "worker/convert.h"

namespace baton {

grpc::Status DecodeService::Link(grpc::ServerContext*,
                                 const v1::LinkRequest* request,
                                 v1::LinkResponse*) {
  const absl::StatusOr<Runtime*> runtime = worker_.Serving();
  if (!runtime.ok()) return ToGrpc(runtime.status());
  return ToGrpc(links_.Connect(request->prefill(), *(*runtime)->transfer,
                               worker_.options().transfer_timeout()));
}

grpc::Status DecodeService::Generate(grpc::ServerContext* context,
                                     const v1::DecodeRequest* request,
                                     Stream* stream) {
  return ToGrpc(Serve(*context, *request, *stream));
}

absl::Status DecodeService::Serve(grpc::ServerContext& context,
                                  const v1::DecodeRequest& request,
                                  Stream& stream) {
  BATON_ASSIGN_OR_RETURN(const Runtime* runtime, worker_.Serving());
  const std::shared_ptr<const PrefillLink> link =
      links_.Find(request.prefill());
  BATON_ASSIGN_OR_RETURN(
      const std::unique_ptr<Ticket> ticket,
      runtime->engine->Submit(FromProto(request.request()),
                              link ? HandOff::kImport : HandOff::kNone));
  if (!link && (request.has_prefill() || request.prefill_unavailable())) {
    ++worker_.counters().local_fallbacks;
  }

  while (!context.IsCancelled()) {
    const std::optional<Update> update = ticket->Wait(kCancelCheckInterval);
    if (!update) continue;
    if (update->reservation && update->status.ok()) {
      const absl::Status status =
          ImportPrompt(worker_, *runtime, *link, context, request.request(),
                       *update->reservation, *ticket);
      if (!status.ok() && !context.IsCancelled()) {
        ++worker_.counters().local_fallbacks;
        LogWarning("request {}: computing the prompt here instead of at {}: {}",
                   request.request().id(), request.prefill().address(),
                   MessageOf(status));
      }
    }
    if (!update->tokens.empty()) {
      v1::DecodeEvent event;
      for (const Token& token : update->tokens) {
        *event.add_tokens() = ToProto(token);
      }
      event.set_finish_reason(ToProto(update->finish));
      event.set_cached_tokens(update->cached_tokens);
      if (!stream.Write(event)) break;
    }
    if (!update->status.ok() || update->finish != Finish::kNotYet) {
      return update->status;
    }
  }
  return Cancelled("the router cancelled the request");
}

}  // namespace baton
