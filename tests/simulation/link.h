// kvtransfer/link.cc and the UCX transport in simulated time.
#ifndef BATON_TESTS_SIMULATION_LINK_H_
#define BATON_TESTS_SIMULATION_LINK_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kvtransfer/transfer_plan.h"
#include "tests/simulation/worker.h"

namespace baton::simulation {

// A decode worker's connection to one prefill process.
struct Link {
  // An error is for good.
  absl::Status health() const;

  int peer;
  Stream session;
  PoolKeys keys;
  absl::Status failure;
  bool closed = false;  // By force, which fails every read in progress.
};

// One call of Link::Pull: it reads, verifies, and reads once more after a
// mismatch. The runs of a read land one by one, in any order, with what the
// peer's pool holds at that moment. None lands once the pull has a result.
class Pull {
 public:
  // `wake` is called once there is a result. `cancelled` is as Link::Pull's.
  Pull(Worker& worker, std::shared_ptr<Link> link,
       const v1::PrefillNotice& notice, std::span<const int32_t> destinations,
       Action wake, std::function<bool()> cancelled = nullptr);

  const std::optional<absl::Status>& result() const { return result_; }

 private:
  void Read();
  void Land(const kvtransfer::ByteRun& run);
  void Verify();
  void Break(const absl::Status& cause);
  void Return(const absl::Status& result);

  Worker& worker_;
  Context& context_;
  const std::shared_ptr<Link> link_;
  const v1::PrefillNotice notice_;
  const std::vector<int32_t> destinations_;
  const Action wake_;
  const std::function<bool()> cancelled_;
  Thread thread_;
  std::optional<Watchdog> deadline_;
  size_t verified_ = 0;  // Leading pages.
  size_t runs_left_ = 0;
  bool retried_ = false;
  std::optional<absl::Status> result_;
};

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_LINK_H_
