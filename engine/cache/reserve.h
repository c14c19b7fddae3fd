// How many cache slots one request holds while its steps are in flight.
#ifndef BATON_ENGINE_CACHE_RESERVE_H_
#define BATON_ENGINE_CACHE_RESERVE_H_

#include <algorithm>
#include <cstdint>

#include "engine/cache/bound.h"

namespace baton {

// A step is granted its rows, which it is sure to keep, and slots for drafts,
// of which the host learns only later how many were kept. Each step is settled
// from its own grant, since by then the next has usually been given another.
class SlotReserve {
 public:
  explicit SlotReserve(int32_t computed = 0)
      : computed_(computed), scheduled_(computed) {}

  // Positions in the cache: by finished steps, and at least once all queued
  // ones are.
  int32_t computed() const { return computed_; }
  int32_t scheduled() const { return scheduled_; }

  // The slots that hold history, or that a step in flight may write.
  int32_t in_use() const { return scheduled_ + drafts_in_flight_; }
  // The slots to hold before a step of one row and `drafts` drafts is granted.
  int64_t Needed(int32_t drafts) const {
    return SlotBound(scheduled_, std::max(drafts, drafts_in_flight_));
  }

  void Grant(int32_t rows, int32_t drafts) {
    scheduled_ += rows;
    drafts_in_flight_ += drafts;
  }
  // The oldest step, granted these `rows` and `drafts`, has finished.
  void Settle(int32_t rows, int32_t drafts) {
    computed_ += rows;
    drafts_in_flight_ -= drafts;
  }
  // One of that step's drafts is history now.
  void KeepDraft() {
    ++computed_;
    ++scheduled_;
  }

 private:
  int32_t computed_;
  int32_t scheduled_;
  int32_t drafts_in_flight_ = 0;
};

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_RESERVE_H_
