// Between the wire's messages and the engine's types.
#ifndef BATON_WORKER_CONVERT_H_
#define BATON_WORKER_CONVERT_H_

#include "baton/v1/transfer.pb.h"
#include "baton/v1/types.pb.h"
#include "engine/request.h"

namespace baton {

Request FromProto(const v1::TokenRequest& message);
Token FromProto(const v1::SampledToken& message);

v1::SampledToken ToProto(const Token& token);
v1::FinishReason ToProto(Finish finish);

// What a hand-off's last notice carries. `update` has an exported token.
void SetContinuation(const Update& update, v1::PrefillNotice& notice);
Continuation ContinuationOf(const v1::PrefillNotice& notice);

}  // namespace baton

#endif  // BATON_WORKER_CONVERT_H_
