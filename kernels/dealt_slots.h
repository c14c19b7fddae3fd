// Where a request's slots lie under context parallelism.
//
// The scheduler's page of `page_size` tokens is cut into one smaller page for
// each of a team's ranks, under the same id. So the small page number b of a
// request is on member b mod `team`, and one pool and block table serve all.
//
// A member numbers its own slots from 0, without gaps and in the order of their
// positions. So any range of positions is a range of own slots, and attention
// runs over a member's cache as it would over a shorter sequence.
#ifndef BATON_KERNELS_DEALT_SLOTS_H_
#define BATON_KERNELS_DEALT_SLOTS_H_

#include <cstdint>

namespace baton::kernels {

// By default every slot is the rank's own.
struct DealtSlots {
  int32_t page_size = 0;  // A multiple of `team`.
  int32_t team = 1;
  int32_t member = 0;

  constexpr int32_t own_page_size() const { return page_size / team; }

  constexpr bool Owns(int32_t position) const {
    return team == 1 || position % page_size / own_page_size() == member;
  }

  // How many of the first `slots` are this member's. If it owns position
  // `slots`, that is also where among its own it lies.
  constexpr int32_t OwnSlots(int32_t slots) const {
    if (team == 1) return slots;
    const int32_t size = own_page_size();
    const int32_t rest = slots % page_size - member * size;
    return slots / page_size * size + (rest < 0      ? 0
                                       : rest < size ? rest
                                                     : size);
  }

  bool operator==(const DealtSlots&) const = default;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_DEALT_SLOTS_H_
