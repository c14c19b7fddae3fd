#include "kvtransfer/ranks/crew.h"

#include <chrono>

#include "group/calls.h"
#include "kernels/collective_ops.h"

namespace baton::kvtransfer {
namespace {

template <typename Order>
absl::StatusOr<std::string> ObeyAs(Rank& rank, const std::string& request) {
  OrderKind kind = Order::kKind;
  Order order;
  if (!group::Decode(request, kind, order)) {
    return Internal("a malformed order");
  }
  BATON_ASSIGN_OR_RETURN(const typename Order::Answer answer, rank.Obey(order));
  return group::Encode(answer);
}

absl::StatusOr<std::string> Obey(Rank& rank, const std::string& request) {
  switch (static_cast<OrderKind>(request[0])) {
    case OrderKind::kSum:
      return ObeyAs<SumOrder>(rank, request);
    case OrderKind::kTurn:
      return ObeyAs<TurnOrder>(rank, request);
    case OrderKind::kConnect:
      return ObeyAs<ConnectOrder>(rank, request);
    case OrderKind::kRead:
      return ObeyAs<ReadOrder>(rank, request);
    case OrderKind::kClose:
      return ObeyAs<CloseOrder>(rank, request);
  }
  return Internal("an unknown order");
}

}  // namespace

Crew::Crew(Rank& own, group::Group* group) : own_(own) {
  if (group == nullptr) return;
  calls_ = std::make_unique<group::Calls>(
      *group,
      [&own](const std::string& request) { return Obey(own, request); });
}

Crew::~Crew() = default;

absl::StatusOr<ByRank<std::string>> Crew::Call(
    const ByRank<std::string>& requests) const {
  if (calls_) {
    // A rank that is late ends the group, which a slow peer must not cause. It
    // may read from each of the peer's ranks, and gives each read a deadline.
    const absl::Duration patience =
        kernels::kMaxRanks * own_.timeout() + absl::Minutes(1);
    return calls_->Call(requests, absl::ToChronoMilliseconds(patience));
  }
  ByRank<std::string> answers;
  for (const auto& [rank, request] : requests) {
    BATON_CHECK(rank == 0);
    BATON_ASSIGN_OR_RETURN(answers[rank], Obey(own_, request));
  }
  return answers;
}

}  // namespace baton::kvtransfer
