// What rank 0 asks of a rank for a hand-off, and the answers. Rank 0 makes
// every decision; a rank only moves and sums the bytes that it is told to.
#ifndef BATON_KVTRANSFER_RANKS_ORDERS_H_
#define BATON_KVTRANSFER_RANKS_ORDERS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kvtransfer/pool.h"

namespace baton::kvtransfer {

enum class OrderKind : uint8_t { kSum, kTurn, kConnect, kRead, kClose };

// For each item of an order, one for each of its pages.
using Checksums = std::vector<std::vector<uint64_t>>;

// Prefill: checksums finished pages.
struct SumOrder {
  struct Item {
    std::vector<int32_t> pages;
    std::vector<Slice> parts;

    bool operator==(const Item&) const = default;
  };
  static constexpr OrderKind kKind = OrderKind::kSum;
  using Answer = Checksums;

  std::vector<Item> items;
};

// Prefill: a turn in a session that rank 0 passes on (relayed_session.h).
struct TurnOrder {
  struct Answer {
    std::vector<std::string> replies;  // Each a v1::SessionReply.
    bool busy = false;  // It has neither replied nor finished: ask again.
  };
  static constexpr OrderKind kKind = OrderKind::kTurn;

  uint64_t id = 0;
  // A v1::SessionRequest. The first opens the session.
  std::optional<std::string> request;
};

// Decode: connects to some ranks of a prefill worker.
struct ConnectOrder {
  static constexpr OrderKind kKind = OrderKind::kConnect;
  using Answer = std::vector<std::string>;  // A v1::LinkPath for each source.

  uint64_t id = 0;
  std::string address;
  uint64_t incarnation = 0;
  std::vector<int32_t> sources;
};

// Decode: reads each item in turn, and checksums what arrived.
struct ReadOrder {
  struct Item {
    Move move() const { return {sources, destinations, runs}; }

    int32_t source = 0;  // Prefill's rank.
    std::vector<int32_t> sources;
    std::vector<int32_t> destinations;
    std::vector<ByteRun> runs;
  };
  static constexpr OrderKind kKind = OrderKind::kRead;
  using Answer = Checksums;

  uint64_t id = 0;
  bool sums = true;
  std::vector<Item> items;
};

// Lets go of the session or the connections that were given `id`, if any.
struct CloseOrder {
  static constexpr OrderKind kKind = OrderKind::kClose;
  using Answer = bool;

  uint64_t id = 0;
};

// For group/wire.h.
template <typename Wire>
void Fields(Wire& wire, SumOrder::Item& item) {
  wire(item.pages, item.parts);
}
template <typename Wire>
void Fields(Wire& wire, SumOrder& order) {
  wire(order.items);
}
template <typename Wire>
void Fields(Wire& wire, TurnOrder::Answer& answer) {
  wire(answer.replies, answer.busy);
}
template <typename Wire>
void Fields(Wire& wire, TurnOrder& order) {
  wire(order.id, order.request);
}
template <typename Wire>
void Fields(Wire& wire, ConnectOrder& order) {
  wire(order.id, order.address, order.incarnation, order.sources);
}
template <typename Wire>
void Fields(Wire& wire, ReadOrder::Item& item) {
  wire(item.source, item.sources, item.destinations, item.runs);
}
template <typename Wire>
void Fields(Wire& wire, ReadOrder& order) {
  wire(order.id, order.sums, order.items);
}

}  // namespace baton::kvtransfer

#endif  // BATON_KVTRANSFER_RANKS_ORDERS_H_
