#ifndef BATON_COMMON_PROTOCOL_H_
#define BATON_COMMON_PROTOCOL_H_

#include <cstdint>

namespace baton {

// Of what routers and workers say to each other. It rises with any field that
// an older worker must not ignore, and whenever transfer.proto's meaning, the
// checksum or the order of bytes within a region changes. Workers pair only
// with the same version; a router uses workers of its own or a later one.
//
// 2: TokenRequest has logit_bias, resumed_tokens, grammar and prompt_logprobs.
inline constexpr uint32_t kProtocolVersion = 2;

}  // namespace baton

#endif  // BATON_COMMON_PROTOCOL_H_
