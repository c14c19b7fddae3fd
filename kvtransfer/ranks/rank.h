// One rank's part in hand-offs: its pool, its transport, and the sessions and
// connections that it holds on rank 0's orders.
#ifndef BATON_KVTRANSFER_RANKS_RANK_H_
#define BATON_KVTRANSFER_RANKS_RANK_H_

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "baton/v1/transfer.pb.h"
#include "kernels/device.h"
#include "kvtransfer/ranks/orders.h"
#include "kvtransfer/transport.h"

namespace grpc {
class ChannelInterface;
}

namespace baton::kvtransfer {

class RelayedSession;

// A prefill worker that has shaken hands.
struct Acquaintance {
  std::shared_ptr<grpc::ChannelInterface> channel;
  v1::HandshakeResponse response;  // It has a split, whatever its release.
};

// Thread-safe.
class Rank {
 public:
  // `transport` serves `pool`, which `device` holds. `timeout` is for one read,
  // or one answer from a peer.
  Rank(v1::Manifest manifest, const Pool& pool, kernels::Device& device,
       std::unique_ptr<Transport> transport, absl::Duration timeout);
  ~Rank();

  const v1::Manifest& manifest() const { return manifest_; }
  const Pool& pool() const { return pool_; }
  Transport& transport() const { return *transport_; }
  absl::Duration timeout() const { return timeout_; }

  // FailedPrecondition if this worker cannot use the pages of the process
  // `incarnation`.
  absl::StatusOr<Acquaintance> ShakeHands(const std::string& address,
                                          uint64_t incarnation) const;
  // A ConnectOrder, for a rank that has shaken hands already.
  absl::StatusOr<ConnectOrder::Answer> Connect(
      uint64_t id, const Acquaintance& peer, std::span<const int32_t> sources);
  // OK while the peer keeps up the sessions of the connections `id`.
  absl::Status Health(uint64_t id) const;

  absl::StatusOr<Checksums> Obey(const SumOrder& order) const;
  absl::StatusOr<TurnOrder::Answer> Obey(const TurnOrder& order);
  absl::StatusOr<ConnectOrder::Answer> Obey(const ConnectOrder& order);
  absl::StatusOr<Checksums> Obey(const ReadOrder& order) const;
  absl::StatusOr<bool> Obey(const CloseOrder& order);

 private:
  struct Source;
  using Sources = std::map<int32_t, Source>;  // By prefill's rank.

  std::shared_ptr<const Sources> SourcesOf(uint64_t id) const;

  const v1::Manifest manifest_;
  const Pool pool_;
  kernels::Device& device_;
  const std::unique_ptr<Transport> transport_;
  const absl::Duration timeout_;

  mutable absl::Mutex mutex_;
  std::map<uint64_t, std::shared_ptr<const Sources>> sources_
      ABSL_GUARDED_BY(mutex_);
  std::map<uint64_t, std::shared_ptr<RelayedSession>> sessions_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_RANKS_RANK_H_
