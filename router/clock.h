#ifndef BATON_ROUTER_CLOCK_H_
#define BATON_ROUTER_CLOCK_H_

#include <chrono>

#include "absl/time/time.h"

namespace baton::router {

// A time that does not jump when the wall clock is set.
inline absl::Time SteadyNow() {
  return absl::UnixEpoch() +
         absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace baton::router

#endif  // BATON_ROUTER_CLOCK_H_
