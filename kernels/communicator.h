// Collectives among the ranks of a group. They follow the rules of ops.h: they
// are queued on the device's stream, can be captured in a graph, and give a row
// the same bits whatever stands beside it and whichever path carries it.
//
// Every rank makes the same calls, with the same sizes and strides, in the same
// order. A rank that is late by the timeout fails the others' devices.
//
// On CUDA, rows that are summed are whole multiples of 16 bytes, and aligned
// to that; rows that are only moved need 4.
#ifndef BATON_KERNELS_COMMUNICATOR_H_
#define BATON_KERNELS_COMMUNICATOR_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/collective_ops.h"
#include "kernels/device.h"
#include "kernels/expert_ops.h"

namespace baton::kernels {

enum class CollectivePath : uint8_t {
  kAuto,
  // Over mapped memory, whatever the size: every rank sums everything; or each
  // sums a shard and passes it round.
  kOneShot,
  kTwoShot,
  kFallback,
};

// "auto", "one-shot", "two-shot", and "fallback", which is also "nccl".
std::optional<CollectivePath> ParseCollectivePath(std::string_view name);

struct CollectiveOptions {
  CollectivePath path = CollectivePath::kAuto;
  LinkOptions links;
};

// Rows on their way to experts that are spread over the ranks, and back. Rank r
// holds `held` experts, from r * held on. Every rank brings equally many rows,
// padding included.
struct ExpertTraffic {
  int32_t top_k = 0;
  int32_t held = 0;
  Routes routes;  // Of this rank's rows, from Route.
  // Dispatch fills these for the rows of all ranks, rank by rank.
  Routes received;
};

// Attention over the keys that this rank holds, for all of its team's heads.
struct PartialAttention {
  Rows values;  // [rows, team * heads * dim], each normalised by its own sum.
  // float32 [rows, team * heads]: the natural log of each softmax's sum. Minus
  // infinity for no keys, and then the values may be anything.
  Rows log_sums;
  Rows scratch;  // Shaped as `log_sums`.
};

// Used as its Device is, and destroyed before it and after any graph that
// holds its work.
class Communicator {
 public:
  // Every rank calls it. Takes the fastest path that the topology allows and
  // that passes a trial, unless `options` names one. Null, with the cause in
  // `error`, on failure. `peers` outlives the device's work.
  static std::unique_ptr<Communicator> Join(Device& device, Peers& peers,
                                            const CollectiveOptions& options,
                                            std::string& error);

  int32_t rank() const { return rank_; }
  int32_t size() const { return size_; }
  // For the log: the path in use, and why it is not a faster one.
  std::string Describe() const;

  // Later work starts only once every rank has finished its earlier work. So
  // it is after any collective among all ranks.
  void Barrier();

  // x = the sum of every rank's x, taken in rank order in float32 and rounded
  // once.
  void AllReduce(Rows x);

  // A `team` is that many consecutive ranks, and divides size(). Member i's
  // columns are the `width` from i * width on, as far as the rows have them.
  //
  // Each member has filled its own columns of `x`, and gets the others'.
  void AllGather(Rows x, int32_t width, int32_t team);
  // Member i's columns of `from` go to that member, where they become this
  // one's columns of `to`. Both are `team` equal widths, and do not overlap.
  void AllToAll(Rows from, Rows to, int32_t team);

  // Sends each row of `x` to the ranks that hold its experts. `received` has
  // size() times the rows; those that no expert here needs are unspecified.
  void Dispatch(const ExpertTraffic& traffic, Rows x, Rows received);
  // The way back, for what MixExperts made of `received`: out = the sum, in
  // rank order, of the results of the ranks that a row went to, and then of
  // `plus` if that has data. `out` may be `plus`.
  void Combine(const ExpertTraffic& traffic, Rows results, Rows plus, Rows out);

  // `out` is [rows, heads * dim]: attention over all of the team's keys, for
  // this member's heads.
  void MergeAttention(const PartialAttention& partial, int32_t team, Rows out);

  // Fails the device, and ends any wait. Any thread may call it.
  void Abort(const std::string& cause) { links_->Abort(cause); }

 private:
  Communicator(std::unique_ptr<Links> links, const Peers& peers,
               const CollectiveOptions& options);

  // In pieces that fit a slot.
  void Run(Exchange exchange);

  const std::unique_ptr<Links> links_;
  const int32_t rank_;
  const int32_t size_;
  const int64_t slot_bytes_;
  int64_t one_shot_bytes_;  // The most that AllReduce sums in one round.
  std::string why_not_faster_;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_COMMUNICATOR_H_
