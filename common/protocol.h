#ifndef BATON_COMMON_PROTOCOL_H_
#define BATON_COMMON_PROTOCOL_H_

#include <cstdint>

namespace baton {

// Of what a router may ask of a worker. It rises with any field of a request
// that an older worker must not ignore, and a router sends such a request only
// to workers that have the field. Version 1 reports itself as 0.
//
// 2: TokenRequest has grammar and prompt_logprobs.
// 3: It has images.
inline constexpr uint32_t kProtocolVersion = 3;

// The largest message that a worker takes. Resized images fill most of it.
inline constexpr int kMaxWorkerMessageBytes = 256 << 20;

// Of the hand-off; workers link only with the same one. It rises whenever the
// meaning of transfer.proto, the checksum or the order of bytes within a region
// changes.
inline constexpr uint32_t kTransferVersion = 1;

// Metadata with which a router that has been told to stop calls
// Supervisor.GetScale. The value is its pid.
inline constexpr char kStoppingMetadata[] = "baton-stopping";

}  // namespace baton

#endif  // BATON_COMMON_PROTOCOL_H_
