// Decode's half of one hand-off.
#ifndef BATON_DECODE_WORKER_PROMPT_IMPORT_H_
#define BATON_DECODE_WORKER_PROMPT_IMPORT_H_

#include <grpcpp/server_context.h>

#include "absl/status/status.h"
#include "baton/v1/types.pb.h"
#include "decode_worker/prefill_links.h"
#include "engine/engine.h"
#include "worker/worker.h"

namespace baton {

// Has `link`'s worker compute the prompt, and pulls each run of pages into
// `reservation` as it is announced. On success the request behind `ticket`
// goes on from its first token. On failure it is told to compute whatever did
// not arrive intact, and the cause is returned. Cancelling `parent` ends it.
absl::Status ImportPrompt(Worker& worker, const Runtime& runtime,
                          const PrefillLink& link,
                          const grpc::ServerContext& parent,
                          const v1::TokenRequest& request,
                          const Reservation& reservation, Ticket& ticket);

}  // namespace baton

#endif  // BATON_DECODE_WORKER_PROMPT_IMPORT_H_
