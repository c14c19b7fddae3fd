#ifndef BATON_DECODE_WORKER_COUNTERS_H_
#define BATON_DECODE_WORKER_COUNTERS_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

#include "baton/v1/types.pb.h"

namespace baton {

// Why a prompt meant for a prefill worker was computed here.
enum class Fallback : uint8_t {
  kNoLink,
  kPrefill,
  kTimeout,
  kTransport,
  kChecksum
};

// Thread-safe.
class DecodeCounters {
 public:
  void CountBytes(int64_t bytes) { bytes_received_ += bytes; }
  void CountFallback(Fallback cause) {
    ++fallbacks_[static_cast<size_t>(cause)];
  }

  void Report(v1::WorkerStatus& status) const {
    status.set_kv_bytes_received(bytes_received_);
    for (size_t i = 0; i < kCauses.size(); ++i) {
      const int64_t count = fallbacks_[i];
      (*status.mutable_local_fallbacks_by_cause())[kCauses[i]] = count;
      status.set_local_fallbacks(status.local_fallbacks() + count);
    }
  }

 private:
  static constexpr std::array kCauses = {"no_link", "prefill", "timeout",
                                         "transport", "checksum"};

  std::atomic<int64_t> bytes_received_ = 0;
  std::array<std::atomic<int64_t>, kCauses.size()> fallbacks_{};
};

}  // namespace baton

#endif  // BATON_DECODE_WORKER_COUNTERS_H_
