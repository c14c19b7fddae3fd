// All of a worker's ranks, as rank 0 gives them orders. A worker of one rank
// has a crew of one.
#ifndef BATON_KVTRANSFER_RANKS_CREW_H_
#define BATON_KVTRANSFER_RANKS_CREW_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/status.h"
#include "group/wire.h"
#include "kvtransfer/ranks/rank.h"

namespace baton::group {
class Calls;
class Group;
}  // namespace baton::group

namespace baton::kvtransfer {

template <typename T>
using ByRank = std::map<int32_t, T>;

// Every rank has one, and obeys for as long as it does. Thread-safe.
class Crew {
 public:
  // `group` is null for a worker of one rank. Both outlive it.
  Crew(Rank& own, group::Group* group);
  ~Crew();

  Rank& own() const { return own_; }
  int32_t size() const { return own_.manifest().split().ranks(); }
  // For the orders that name a session or connections.
  uint64_t NewId() { return next_id_++; }

  // The ranks work at once. Whatever it returns, all have finished or the group
  // has ended.
  template <typename Order>
  absl::StatusOr<ByRank<typename Order::Answer>> Ask(
      const ByRank<Order>& orders) const {
    ByRank<std::string> requests;
    for (const auto& [rank, order] : orders) {
      requests[rank] = group::Encode(Order::kKind, order);
    }
    BATON_ASSIGN_OR_RETURN(const ByRank<std::string> replies, Call(requests));
    ByRank<typename Order::Answer> answers;
    for (const auto& [rank, reply] : replies) {
      if (!group::Decode(reply, answers[rank]))
        return Internal("rank {} gave a malformed answer", rank);
    }
    return answers;
  }

 private:
  absl::StatusOr<ByRank<std::string>> Call(
      const ByRank<std::string>& requests) const;

  Rank& own_;
  std::atomic<uint64_t> next_id_ = 0;
  std::unique_ptr<group::Calls> calls_;  // Null without a group.
};

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_RANKS_CREW_H_
