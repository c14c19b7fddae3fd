// A worker's end of the KV transfer. It knows regions and pages, never a
// model.
#ifndef BATON_KVTRANSFER_SERVICE_H_
#define BATON_KVTRANSFER_SERVICE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "baton/v1/transfer.pb.h"
#include "kernels/device.h"
#include "kvtransfer/link.h"
#include "kvtransfer/manifest.h"
#include "kvtransfer/transport.h"

namespace grpc {
class ChannelInterface;
}

namespace baton::group {
class Group;
}

namespace baton::kvtransfer {

struct ServiceOptions {
  uint64_t incarnation = 0;
  absl::Duration timeout = absl::Seconds(30);
  // "cuda_ipc" or "rdma" refuses any slower link; empty takes any.
  std::string required_link;
  // Null for a worker of one rank. The service has its lane of calls.
  group::Group* group = nullptr;
};

// Thread-safe. Outlives its links.
class TransferService {
 public:
  // `transport` serves `pool`. `device` holds it, outlives the result, and is
  // used by no other thread during this call.
  static absl::StatusOr<std::unique_ptr<TransferService>> Create(
      CacheContents contents, const Pool& pool, kernels::Device& device,
      std::unique_ptr<Transport> transport, ServiceOptions options);

  const v1::Manifest& manifest() const { return manifest_; }
  const Pool& pool() const { return local_.pool; }
  const Transport& transport() const { return *transport_; }
  int64_t checksum_mismatches() const { return local_.checksum_mismatches; }

  // Prefill's side.
  absl::StatusOr<v1::HandshakeResponse> Accept(
      const v1::HandshakeRequest& request) const;
  absl::Status Serve(const v1::SessionRequest::Open& open,
                     PeerSession& session);
  // `slice` of `pages` is finished, and stays pinned until the peer is done.
  absl::StatusOr<v1::PrefillNotice> Announce(std::span<const int32_t> pages,
                                             Slice slice) const;

  // Decode's side. Shakes hands with the process `incarnation`, connects, and
  // tries a transfer. FailedPrecondition means that the two can never pair.
  absl::StatusOr<std::unique_ptr<Link>> Connect(
      const std::shared_ptr<grpc::ChannelInterface>& channel,
      uint64_t incarnation);

 private:
  TransferService(v1::Manifest manifest, const Pool& pool,
                  kernels::Device& device, std::unique_ptr<Transport> transport,
                  ServiceOptions options);

  absl::Status CheckSpeed(const v1::LinkPath& path) const;

  const v1::Manifest manifest_;
  const ServiceOptions options_;
  LocalSide local_;
  const std::unique_ptr<Transport> transport_;
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_SERVICE_H_
