// `baton bench`.
#ifndef BATON_CLI_BENCH_COMMAND_H_
#define BATON_CLI_BENCH_COMMAND_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cli/bench/endpoint.h"
#include "cli/bench/statistics.h"
#include "common/flags.h"

namespace baton::bench {

// An empty value, or one outside its flag's range, was not given.
struct BenchOptions {
  EndpointOptions endpoint;
  std::string model;
  std::string api = "tokens";
  std::string extra_body;

  int requests = 0;
  int max_concurrency = 0;
  int vocab_size = 256;
  int seed = -1;

  std::vector<std::string> rates;
  std::string input_tokens;
  std::string output_tokens;
  int prefix_tokens = -1;
  int prefixes = 0;

  std::string trace;
  std::vector<std::string> speedups;
  int block_tokens = 0;

  Limits limits;
  bool json = false;
  bool records = false;
  std::string plot;
};

void AddBenchFlags(Flags& flags, BenchOptions& options);

// Fails, after reporting, if it was interrupted or no request completed. Call
// it before any other thread exists.
absl::Status RunBench(const BenchOptions& options);

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_COMMAND_H_
