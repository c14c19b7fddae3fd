// Rule 4: two workers pair only if their manifests match.
#ifndef BATON_KVTRANSFER_MANIFEST_H_
#define BATON_KVTRANSFER_MANIFEST_H_

#include <cstdint>

#include "absl/status/status.h"
#include "baton/v1/transfer.pb.h"

namespace baton::kvtransfer {

// Changes whenever transfer.proto's meaning, the checksum or the order of
// bytes within a region does.
inline constexpr uint32_t kProtocolVersion = 1;

// OK if decode can use prefill's pages as they are. Otherwise
// FailedPrecondition, naming the first field or region that differs and both
// values.
absl::Status CompareManifests(const v1::Manifest& prefill,
                              const v1::Manifest& decode);

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_MANIFEST_H_
