// A worker's end of the KV transfer: the handshake, checksums, and verified
// pulls. It knows regions and pages, never a model.
#ifndef BATON_KVTRANSFER_SERVICE_H_
#define BATON_KVTRANSFER_SERVICE_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/v1/transfer.pb.h"
#include "kernels/device.h"
#include "kvtransfer/transport.h"

namespace baton::kvtransfer {

// A prefill worker whose manifest matched and whose pool has been read.
struct Peer {
  std::unique_ptr<Connection> connection;
  int32_t pages = 0;
};

// Thread-safe. Outlives its peers.
class TransferService {
 public:
  // `transport` has `pool` registered; `device` holds it and outlives this.
  TransferService(v1::Manifest manifest, const Pool& pool,
                  std::unique_ptr<Transport> transport, kernels::Device& device,
                  std::chrono::milliseconds timeout);

  const v1::Manifest& manifest() const { return manifest_; }

  // Prefill's side. The caller adds its incarnation to the answer.
  absl::StatusOr<v1::HandshakeResponse> Accept(
      const v1::HandshakeRequest& request) const;
  // `pages` are finished, and stay pinned until the peer is done with them.
  absl::StatusOr<std::vector<uint64_t>> Checksum(
      std::span<const int32_t> pages) const;

  // Decode's side. Checks the manifests again, connects, and tries a read.
  absl::StatusOr<Peer> Link(const v1::HandshakeResponse& response) const;
  // Copies the announced pages to `destinations`, one for each, and checks
  // them. After an error they hold anything, but are no longer being written.
  absl::Status Pull(const Peer& peer, const v1::PrefillNotice& notice,
                    std::span<const int32_t> destinations) const;

 private:
  const v1::Manifest manifest_;
  const Pool pool_;
  const std::unique_ptr<Transport> transport_;
  kernels::Device& device_;
  const std::chrono::milliseconds timeout_;
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_SERVICE_H_
