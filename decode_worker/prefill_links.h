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
  uint64_t incarnation = 0;
  std::unique_ptr<v1::Prefill::Stub> stub;
  kvtransfer::Peer peer;
};

// Holds one link for each address; a restarted worker's replaces the old one.
// Thread-safe. The transfer service outlives it.
class PrefillLinks {
 public:
  // Shakes hands and tries the link, unless that has been done.
  absl::Status Connect(const v1::PrefillPeer& prefill,
                       const kvtransfer::TransferService& transfer,
                       std::chrono::milliseconds timeout);

  // Null unless Connect has succeeded for this very process.
  std::shared_ptr<const PrefillLink> Find(const v1::PrefillPeer& prefill) const;

 private:
  mutable absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<const PrefillLink>> links_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton

#endif  // BATON_DECODE_WORKER_PREFILL_LINKS_H_
