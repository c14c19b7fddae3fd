// Decode's tried connection to one prefill process.
#ifndef BATON_KVTRANSFER_LINK_H_
#define BATON_KVTRANSFER_LINK_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "baton/v1/transfer.pb.h"
#include "kvtransfer/pool.h"
#include "kvtransfer/spare_page.h"
#include "kvtransfer/transport.h"

namespace baton::kvtransfer {

// What a worker's links share.
struct LocalSide {
  absl::StatusOr<std::vector<uint64_t>> Checksum(std::span<const int32_t> pages,
                                                 Slice slice) const;

  Pool pool;
  kernels::Device& device;
  absl::Duration timeout;  // For one read, or one answer from a peer.
  std::atomic<int64_t> checksum_mismatches = 0;
  SparePage spare_page;
};

// Thread-safe. Destroying it releases everything held for the peer, including
// any mapping of its memory.
class Link {
 public:
  // TransferService::Connect makes these.
  Link(LocalSide& local, int32_t peer_pages, std::unique_ptr<Session> session,
       std::unique_ptr<Connection> connection);
  ~Link();

  v1::LinkPath path() const { return connection_->path(); }

  // An error is for good: the peer has gone, or a transfer has failed. Only a
  // new link, with a new trial, can follow.
  absl::Status health() const;

  // Copies what `notice` announces to `destinations`, one for each page, and
  // verifies it. Damaged pages are read once more; DataLoss means that they
  // were damaged again. After an error the destinations hold anything, but are
  // no longer being written.
  //
  // Once `cancelled` is true the peer may have reused its pages, so a mismatch
  // says nothing of the link: it gives Cancelled, and is not counted.
  absl::Status Pull(const v1::PrefillNotice& notice,
                    std::span<const int32_t> destinations,
                    const std::function<bool()>& cancelled = nullptr);

  // Reads and verifies part of the peer's spare page.
  absl::Status Try();

  // Bytes a second, from reading the peer's pages into our spare one.
  absl::StatusOr<double> Measure();

 private:
  absl::Status ReadVerified(Move move, std::span<const uint64_t> checksums,
                            const std::function<bool()>& cancelled = nullptr);
  absl::Status Read(const Move& move);
  absl::Status Break(absl::Status cause);

  LocalSide& local_;
  const int32_t peer_pages_;
  const std::unique_ptr<Session> session_;
  const std::unique_ptr<Connection> connection_;

  mutable absl::Mutex mutex_;
  absl::Status health_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_LINK_H_
