#ifndef BATON_CLI_BENCH_SSE_H_
#define BATON_CLI_BENCH_SSE_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::bench {

// Splits a stream of server-sent events, however it is cut into pieces.
class SseParser {
 public:
  static constexpr size_t kMaxEventBytes = 16 << 20;

  // The data of each event that `bytes` completes. Fails if an event is too
  // large, and must not be called again.
  absl::StatusOr<std::vector<std::string>> Feed(std::string_view bytes);

 private:
  void EndLine(std::vector<std::string>& events);

  std::string line_;
  std::string data_;  // Each of its lines ends in a line feed.
  bool first_line_ = true;
  bool after_return_ = false;
};

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_SSE_H_
