// Decode's tried connection to one prefill worker: that of each of its ranks to
// each of prefill's that it pulls from. They are made, and break, as one.
#ifndef BATON_KVTRANSFER_LINK_H_
#define BATON_KVTRANSFER_LINK_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "baton/v1/transfer.pb.h"
#include "kvtransfer/pool.h"
#include "kvtransfer/ranks/route.h"
#include "kvtransfer/spare_page.h"

namespace grpc {
class ChannelInterface;
}

namespace baton::kvtransfer {

class Crew;
struct Acquaintance;

// What a worker's links share.
struct LocalSide {
  Crew& crew;
  std::atomic<int64_t> checksum_mismatches = 0;
  SparePage spare_page;  // It lends the same part on every rank.
};

// Thread-safe. Destroying it releases everything that any rank holds for the
// peer, including any mapping of its memory.
class Link {
 public:
  // Shakes hands with the process `incarnation`, and connects. `local` outlives
  // the result. FailedPrecondition means that the two can never pair.
  static absl::StatusOr<std::unique_ptr<Link>> Open(LocalSide& local,
                                                    const std::string& address,
                                                    uint64_t incarnation);
  ~Link();

  const std::shared_ptr<grpc::ChannelInterface>& channel() const {
    return channel_;
  }
  // The slowest between any two ranks.
  const v1::LinkPath& path() const { return path_; }
  // What the offsets of the peer's notices lie within.
  int64_t peer_page_bytes() const { return peer_.page_bytes; }
  // What to tell the peer with each prompt; null if it need not know.
  const v1::Split* split_for_peer() const;

  // An error is for good: the peer has gone, or a transfer has failed. Only a
  // new link, with a new trial, can follow.
  absl::Status health() const;

  // Copies what `notice` announces to `destinations`, one for each page, and
  // verifies it. `owner` is as in Route::SharesOf. Returns the bytes that all
  // ranks received. Damaged pages are read once more; DataLoss means that they
  // were damaged again. After an error the destinations hold anything, but are
  // no longer being written.
  //
  // Once `cancelled` is true the peer may have reused its pages, so a mismatch
  // says nothing of the link: it gives Cancelled, and is not counted.
  absl::StatusOr<int64_t> Pull(
      const v1::PrefillNotice& notice, std::span<const int32_t> destinations,
      int32_t owner = 0, const std::function<bool()>& cancelled = nullptr);

  // Reads and verifies part of the peer's spare page, between every two ranks.
  absl::Status Try();

  // Bytes a second, from reading the peer's pages into our spare one.
  absl::StatusOr<double> Measure();

 private:
  class Reading;

  Link(LocalSide& local, const Acquaintance& peer, Route route);

  absl::Status Connect(const std::string& address, const Acquaintance& peer);
  absl::Status ReadVerified(Reading reading,
                            const std::function<bool()>& cancelled = nullptr);
  absl::Status Break(absl::Status cause);

  LocalSide& local_;
  const uint64_t id_;
  const std::shared_ptr<grpc::ChannelInterface> channel_;
  const Pool peer_;  // The shape of each of its ranks'.
  const int32_t peer_ranks_;
  const Route route_;
  v1::LinkPath path_;

  mutable absl::Mutex mutex_;
  absl::Status health_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_LINK_H_
