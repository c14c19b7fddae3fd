// Turns a list of page moves into as few reads as possible: an operation costs
// about 8 microseconds whatever its size.
#ifndef BATON_KVTRANSFER_TRANSFER_PLAN_H_
#define BATON_KVTRANSFER_TRANSFER_PLAN_H_

#include <cstdint>
#include <span>
#include <vector>

namespace baton::kvtransfer {

// `count` neighbouring pages of a peer's pool, and where they go in ours.
struct PageRun {
  int32_t source = 0;
  int32_t destination = 0;
  int32_t count = 0;

  bool operator==(const PageRun&) const = default;
};

// Page sources[i] goes to destinations[i]; the spans have equal sizes.
std::vector<PageRun> PlanRuns(std::span<const int32_t> sources,
                              std::span<const int32_t> destinations);

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_TRANSFER_PLAN_H_
