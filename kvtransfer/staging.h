// Gathering scattered slices into one buffer and back, for transports that
// cannot, or should not, read a pool in place.
#ifndef BATON_KVTRANSFER_STAGING_H_
#define BATON_KVTRANSFER_STAGING_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "baton/v1/transfer.pb.h"
#include "kernels/device.h"
#include "kvtransfer/pool.h"

namespace baton::kvtransfer {

// The size of a staging buffer.
int64_t StagingBytes(const Pool& pool);

// The largest piece that the buffers of both pools hold.
int64_t PieceBytes(const Pool& ours, int64_t peer_page_bytes);

// Decode's request for one piece of a move.
v1::SessionRequest AskFor(const Move& piece, uint64_t number);

// Prefill: checks that `run` is the `number`th and fits, then gathers it.
// Returns its size.
absl::StatusOr<int64_t> Gather(const v1::SessionRequest::Run& run,
                               uint64_t number, const Pool& pool,
                               kernels::Device& device, void* buffer);

// Decode: puts a gathered piece in its pages.
absl::Status Scatter(void* buffer, const Move& piece, const Pool& pool,
                     kernels::Device& device);

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_STAGING_H_
