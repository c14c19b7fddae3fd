// What becomes of a request when a worker does not finish it. Pure: no clock,
// no lock, no RPC.
#ifndef BATON_ROUTER_FAILOVER_H_
#define BATON_ROUTER_FAILOVER_H_

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "baton/v1/types.pb.h"

namespace baton::router {

// Turns `request` into the one that goes on after `output`, its next tokens.
void Resume(std::span<const int32_t> output, v1::TokenRequest& request);

class FailoverPolicy {
 public:
  // Until a worker takes a request, it is placed again at most this often, not
  // counting workers that drain.
  static constexpr int kMaxRetries = 2;
  // A request is failed when so many workers have died with it, unless it ran
  // for kInnocentAfter in between.
  static constexpr int kMaxDeaths = 2;
  static constexpr absl::Duration kInnocentAfter = absl::Seconds(30);

  // An `admitted` request has been promised an answer, and so waits up to
  // `patience` for a worker to take it.
  FailoverPolicy(bool admitted, absl::Duration patience)
      : admitted_(admitted), patience_(patience) {}

  bool admitted() const { return admitted_; }

  // Returns whether an earlier worker had taken it.
  bool OnTaken(absl::Time now);

  // OK if it is to be placed again, and otherwise what its client is told.
  absl::Status OnFailure(const absl::Status& failure, bool drained,
                         absl::Time now);
  // The same, when no worker can take it just now.
  absl::Status OnNoWorker(const absl::Status& refusal, absl::Time now);

 private:
  absl::Status Await(absl::Time now);

  bool admitted_;
  const absl::Duration patience_;
  bool ever_taken_ = false;
  std::optional<absl::Time> taken_at_;       // By the present worker.
  std::optional<absl::Time> waiting_since_;  // While it has none.
  absl::Status cause_;                       // Of that wait.
  int retries_ = 0;
  int deaths_ = 0;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_FAILOVER_H_
