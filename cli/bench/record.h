// What a run observed. Times are seconds from its start.
#ifndef BATON_CLI_BENCH_RECORD_H_
#define BATON_CLI_BENCH_RECORD_H_

#include <optional>
#include <string>
#include <vector>

namespace baton::bench {

// The outcomes that are not failures of the server or the network.
inline constexpr const char* kCompleted = "completed";
inline constexpr const char* kRejected = "rejected";      // With a 429.
inline constexpr const char* kUnfinished = "unfinished";  // We gave up.

struct Record {
  int line = 0;  // As in TraceRequest.
  // One of the above, or a kind of error: docs/bench.md lists them.
  std::string outcome = kUnfinished;
  std::string message;  // Why it did not complete.

  double arrival = 0;   // As scheduled. Latencies count from here.
  double admitted = 0;  // Later, if the concurrency cap held it back.
  double sent = 0;      // Later still, if the client was behind.
  std::optional<double> first_token;
  double end = 0;           // Of the output, or else of the attempt.
  std::vector<float> gaps;  // Between the chunks that carried tokens.

  int asked_tokens = 0;
  // Without usage, these are the tokens sent and those seen in the stream.
  bool has_usage = false;
  int prompt_tokens = 0;
  int output_tokens = 0;
  std::optional<int> cached_tokens;

  bool completed() const { return outcome == kCompleted; }
  // These three are for completed requests.
  double ttft() const { return first_token.value_or(end) - arrival; }
  double e2e() const { return end - arrival; }
  std::optional<double> tpot() const {
    if (output_tokens < 2) return std::nullopt;
    return (e2e() - ttft()) / (output_tokens - 1);
  }
};

struct Recording {
  std::vector<Record> records;  // Of the requests that were sent.
  int planned = 0;
  bool interrupted = false;
  double duration = 0;
  int peak_concurrency = 0;
  // The longest that the client did not look at its sockets, and how long it
  // worked rather than waited in all.
  double longest_stall = 0;
  double busy = 0;
};

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_RECORD_H_
