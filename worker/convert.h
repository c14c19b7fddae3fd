// Between the wire's messages and the engine's types.
#ifndef BATON_WORKER_CONVERT_H_
#define BATON_WORKER_CONVERT_H_

#include "baton/v1/types.pb.h"
#include "engine/request.h"

namespace baton {

Request FromProto(const v1::TokenRequest& message);
Token FromProto(const v1::SampledToken& message);

v1::SampledToken ToProto(const Token& token);
v1::FinishReason ToProto(Finish finish);

}  // namespace baton

#endif  // BATON_WORKER_CONVERT_H_
