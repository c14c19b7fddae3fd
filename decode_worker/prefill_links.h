// The prefill workers that this decode worker has paired with.
#ifndef BATON_DECODE_WORKER_PREFILL_LINKS_H_
#define BATON_DECODE_WORKER_PREFILL_LINKS_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "baton/v1/transfer.grpc.pb.h"
#include "baton/v1/worker.pb.h"
#include "kvtransfer/service.h"

namespace baton {

struct PrefillLink {
  std::unique_ptr<v1::Prefill::Stub> stub;
  std::unique_ptr<kvtransfer::Link> pages;
};

// Holds one link for each address; a restarted worker's replaces the old one.
// Thread-safe. The transfer service outlives it.
class PrefillLinks {
 public:
  using Pointer = std::shared_ptr<const PrefillLink>;

  // Shakes hands and tries the link, unless a sound one exists.
  absl::StatusOr<Pointer> Connect(const v1::PrefillPeer& prefill,
                                  kvtransfer::TransferService& transfer);

  // Null unless there is a sound link to this very process.
  Pointer Find(const v1::PrefillPeer& prefill) const;

  // Lets go of links that have failed. A dead peer's GPU memory is not freed,
  // for its successor to use, until this has.
  void DropBroken();
  void ReportBroken(v1::WorkerStatus& status) const;

 private:
  struct Entry {
    uint64_t incarnation = 0;
    Pointer link;  // Null once broken.
    std::string problem;
    std::chrono::steady_clock::time_point broken_at;
  };

  mutable absl::Mutex mutex_;
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton

#endif  // BATON_DECODE_WORKER_PREFILL_LINKS_H_
