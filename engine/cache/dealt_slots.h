// Where a request's slots lie under context parallelism.
//
// The scheduler's page of `page_size` tokens is cut into one smaller page for
// each of a team's ranks, under the same id. So the small page number b of a
// request is on member b mod `team`, and one pool and block table serve all.
#ifndef BATON_ENGINE_CACHE_DEALT_SLOTS_H_
#define BATON_ENGINE_CACHE_DEALT_SLOTS_H_

#include <algorithm>
#include <cstdint>

namespace baton {

struct DealtSlots {
  int32_t page_size = 0;  // A multiple of `team`.
  int32_t team = 1;
  int32_t member = 0;

  constexpr int32_t own_page_size() const { return page_size / team; }

  constexpr bool Owns(int32_t position) const {
    return position % page_size / own_page_size() == member;
  }

  // How many of the first `slots` are this member's. If it owns position
  // `slots`, that is also where among its own it lies.
  constexpr int32_t OwnSlots(int32_t slots) const {
    return slots / page_size * own_page_size() +
           std::clamp(slots % page_size - member * own_page_size(), 0,
                      own_page_size());
  }
};

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_DEALT_SLOTS_H_
