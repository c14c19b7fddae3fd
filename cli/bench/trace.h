// Request traces in Mooncake's format, and the prompts that they stand for.
#ifndef BATON_CLI_BENCH_TRACE_H_
#define BATON_CLI_BENCH_TRACE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::bench {

inline constexpr int kMooncakeBlockTokens = 512;
// For a prompt or an output.
inline constexpr int kMaxTraceTokens = 1 << 24;

struct TraceRequest {
  int line = 0;  // Tells apart the tokens that no hash id covers.
  double timestamp_ms = 0;
  int input_length = 0;
  int output_length = 0;
  std::vector<uint64_t> hash_ids;  // One for each leading block of the prompt.
};

struct TraceOptions {
  int block_tokens = kMooncakeBlockTokens;
  int limit = 0;  // Only the file's first so many requests; 0 is all.
};

// One JSON object on each line, with `timestamp`, `input_length`,
// `output_length` and, optionally, `hash_ids`. The result is in order of
// arrival, and never empty. InvalidArgument names the first bad line.
absl::StatusOr<std::vector<TraceRequest>> ParseTrace(
    std::string_view text, const TraceOptions& options = {});

// The same for a file or a pipe, which errors name too.
absl::StatusOr<std::vector<TraceRequest>> ReadTrace(
    const std::string& path, const TraceOptions& options = {});

struct PromptOptions {
  int block_tokens = kMooncakeBlockTokens;
  int vocab_size = 256;  // Ids are below this.
  uint64_t seed = 0;     // Prompts of different seeds share nothing.
};

// `input_length` pseudo-random token ids. Equal hash ids give equal blocks, a
// partial block being the start of the whole one. Tokens past the last hash id
// are the request's own.
std::vector<int32_t> PromptTokens(const TraceRequest& request,
                                  const PromptOptions& options = {});

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_TRACE_H_
