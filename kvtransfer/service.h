// A worker's end of the KV transfer. It knows regions and pages, never a
// model.
#ifndef BATON_KVTRANSFER_SERVICE_H_
#define BATON_KVTRANSFER_SERVICE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "baton/v1/transfer.pb.h"
#include "kernels/device.h"
#include "kvtransfer/link.h"
#include "kvtransfer/manifest.h"
#include "kvtransfer/ranks/route.h"
#include "kvtransfer/transport.h"

namespace baton::group {
class Group;
}

namespace baton::kvtransfer {

class Rank;

struct ServiceOptions {
  uint64_t incarnation = 0;
  absl::Duration timeout = absl::Seconds(30);
  // "cuda_ipc" or "rdma" refuses any slower link; empty takes any.
  std::string required_link;
  // Null for a worker of one rank. The service has its lane of calls.
  group::Group* group = nullptr;
};

// `slice` of `pages` is finished, and stays pinned until the peer is done.
struct Finished {
  std::span<const int32_t> pages;
  Slice slice;
  int32_t owner = 0;                // Of a data-parallel worker's ranks.
  std::span<const int32_t> tables;  // Each page's, if there are several.
};

// Every rank has one, and only rank 0's is called. Thread-safe. Outlives its
// links.
class TransferService {
 public:
  // `transport` serves `pool`. `device` holds it, outlives the result, and is
  // used by no other thread during this call. It waits for the other ranks, and
  // fails, naming the field, if their manifests differ.
  static absl::StatusOr<std::unique_ptr<TransferService>> Create(
      CacheContents contents, const Pool& pool, kernels::Device& device,
      std::unique_ptr<Transport> transport, ServiceOptions options);
  ~TransferService();

  const v1::Manifest& manifest() const;
  const Pool& pool() const;
  const Transport& transport() const;
  int64_t checksum_mismatches() const { return local_.checksum_mismatches; }

  // Prefill's side.
  absl::StatusOr<v1::HandshakeResponse> Accept(
      const v1::HandshakeRequest& request) const;
  absl::Status Serve(const v1::SessionRequest::Open& open,
                     PeerSession& session);
  // To the decode worker that has sent `start`.
  absl::StatusOr<Route> RouteFor(const v1::PrefillControl::Start& start) const;
  absl::StatusOr<v1::PrefillNotice> Announce(const Route& route,
                                             const Finished& finished) const;

  // Decode's side. Shakes hands with the process `incarnation`, connects, and
  // tries a transfer. FailedPrecondition means that the two can never pair.
  absl::StatusOr<std::unique_ptr<Link>> Connect(const std::string& address,
                                                uint64_t incarnation);

 private:
  TransferService(std::unique_ptr<Rank> rank, std::vector<v1::PoolAccess> pools,
                  ServiceOptions options);

  absl::Status Relay(const v1::SessionRequest::Open& open,
                     PeerSession& session);
  absl::Status CheckSpeed(const v1::LinkPath& path) const;

  const ServiceOptions options_;
  const std::vector<v1::PoolAccess> pools_;  // By rank.
  const std::unique_ptr<Rank> rank_;
  const std::unique_ptr<Crew> crew_;
  LocalSide local_;
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_SERVICE_H_
