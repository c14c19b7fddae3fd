// What the autoscaler reads of a worker.
#ifndef BATON_CLI_SIZING_SAMPLE_H_
#define BATON_CLI_SIZING_SAMPLE_H_

#include <cstdint>

namespace baton::sizing {

enum Role : uint8_t { kPrefill, kDecode };
inline constexpr Role kRoles[] = {kPrefill, kDecode};

inline const char* NameOf(Role role) {
  return role == kPrefill ? "prefill" : "decode";
}

template <typename T>
struct ByRole {
  T prefill = T();
  T decode = T();

  T& operator[](Role role) { return role == kPrefill ? prefill : decode; }
  const T& operator[](Role role) const {
    return role == kPrefill ? prefill : decode;
  }
  bool operator==(const ByRole&) const = default;
};
using Counts = ByRole<int>;

// The fields are WorkerStatus's.
struct Sample {
  enum class State : uint8_t { kStarting, kReady, kDraining };
  struct Counters {
    double requests_received = 0;
    double prompt_tokens_received = 0;
    double prompt_tokens_computed = 0;
    double tokens_generated = 0;
    double busy_seconds = 0;
    double generating_seconds = 0;
  };

  uint64_t incarnation = 0;
  Role role = kPrefill;
  State state = State::kReady;
  int gpus = 1;  // One for each rank.
  int requests = 0;
  int requests_waiting = 0;
  int max_running = 0;
  int pages_total = 0;
  int pages_pinned = 0;
  int64_t prompt_tokens_queued = 0;
  Counters counters;
};

}  // namespace baton::sizing

#endif  // BATON_CLI_SIZING_SAMPLE_H_
