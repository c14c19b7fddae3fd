#ifndef BATON_COMMON_SIGNALS_H_
#define BATON_COMMON_SIGNALS_H_

#include <chrono>

namespace baton {

// Holds back SIGTERM and SIGINT for WaitForStopSignal, and ignores SIGPIPE.
// Call it first in main: threads inherit the mask.
void BlockStopSignals();

// Whether SIGTERM or SIGINT arrived within `timeout`.
bool WaitForStopSignal(std::chrono::milliseconds timeout);

}  // namespace baton

#endif  // BATON_COMMON_SIGNALS_H_
