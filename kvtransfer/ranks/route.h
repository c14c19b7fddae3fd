// What a notice means for each rank of two workers. It does no I/O, and both
// workers make the same one.
#ifndef BATON_KVTRANSFER_RANKS_ROUTE_H_
#define BATON_KVTRANSFER_RANKS_ROUTE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/v1/transfer.pb.h"
#include "kvtransfer/pool.h"
#include "kvtransfer/ranks/rank_plan.h"

namespace baton::kvtransfer {

// What one of decode's ranks pulls of a notice from one of prefill's.
struct Share {
  // Of `all`, which has one for each page of the notice.
  std::vector<int32_t> Pick(std::span<const int32_t> all) const;

  int32_t source = 0;
  int32_t destination = 0;
  std::vector<int32_t> places;  // Of its pages, among the notice's.
  std::vector<ByteRun> runs;    // Of each page.
};

class Route {
 public:
  // FailedPrecondition if the two do not describe one cache.
  static absl::StatusOr<Route> Between(const v1::Split& prefill,
                                       const v1::Split& decode);

  // Whether a notice must give its pages' tables.
  bool needs_tables() const { return tables_ > 1; }

  // The ranks of prefill's that decode's `rank` may have to pull from.
  std::vector<int32_t> SourcesOf(int32_t rank) const;

  // In the order of the notice's checksums; none is empty. `owner` is the rank
  // of a data-parallel decode worker that has the request, and otherwise 0.
  // InvalidArgument if the notice names a rank or table that there is not.
  absl::StatusOr<std::vector<Share>> SharesOf(const v1::PrefillNotice& notice,
                                              int32_t owner) const;

 private:
  Route() = default;

  // Between the ranks that hold one request, counted from its owner.
  std::vector<RankPull> pulls_;
  int32_t tables_ = 1;  // That the pulls tell apart.
  // The ranks that can own a request: all that are data-parallel, or rank 0.
  int32_t prefill_owners_ = 1;
  int32_t decode_owners_ = 1;
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_RANKS_ROUTE_H_
