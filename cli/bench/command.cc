#include "cli/bench/command.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <limits>
#include <random>
#include <utility>

#include "absl/strings/numbers.h"
#include "cli/bench/progress.h"
#include "cli/bench/random.h"
#include "cli/bench/replay.h"
#include "cli/bench/reply.h"
#include "cli/bench/report.h"
#include "cli/terminal.h"
#include "common/signals.h"
#include "common/status.h"

namespace baton::bench {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();
constexpr int kMaxRequests = 10'000'000;
constexpr double kMinPace = 0.001;
constexpr double kDaySeconds = 86'400;

// The load, before a pace is chosen.
struct Workload {
  std::vector<TraceRequest> trace;  // Empty for a Poisson load.
  PoissonOptions poisson;
  PromptOptions prompts;
  std::vector<double> paces;
};

// Flags that the parser takes one by one, but that would be ignored.
absl::Status CheckFlags(const BenchOptions& options) {
  const bool trace = !options.trace.empty();
  if (trace && (!options.rates.empty() || !options.input_tokens.empty() ||
                !options.output_tokens.empty() || options.prefix_tokens >= 0 ||
                options.prefixes > 0)) {
    return InvalidArgument(
        "a trace has its own arrivals, lengths and prefixes: --rate, "
        "--input-tokens, --output-tokens, --prefix-tokens and --prefixes do "
        "not go with --trace");
  }
  if (!trace && (!options.speedups.empty() || options.block_tokens > 0)) {
    return InvalidArgument("--speedup and --block-tokens need --trace");
  }
  if (options.prefixes > 0 && options.prefix_tokens <= 0) {
    return InvalidArgument("--prefixes needs --prefix-tokens");
  }
  if (options.records && !options.json) {
    return InvalidArgument("--records needs --json");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> ParsePaces(
    const char* flag, const std::vector<std::string>& texts) {
  if (texts.empty()) return std::vector{1.0};
  std::vector<double> paces;
  for (const std::string& text : texts) {
    double pace = 0;
    if (!absl::SimpleAtod(text, &pace) || !(pace >= kMinPace)) {
      return InvalidArgument("{}: '{}' is not a number from {} up", flag, text,
                             kMinPace);
    }
    if (std::isinf(pace) && texts.size() > 1) {
      return InvalidArgument("{}: inf cannot be part of a sweep", flag);
    }
    paces.push_back(pace);
  }
  return paces;
}

absl::StatusOr<Lengths> ParseLengths(const char* flag, const std::string& text,
                                     int otherwise) {
  Lengths lengths{otherwise, otherwise};
  if (text.empty()) return lengths;
  const size_t dash = text.find('-');
  if (!absl::SimpleAtoi(text.substr(0, dash), &lengths.min) ||
      !absl::SimpleAtoi(
          dash == std::string::npos ? text : text.substr(dash + 1),
          &lengths.max) ||
      lengths.min < 1 || lengths.min > lengths.max ||
      lengths.max > kMaxTraceTokens) {
    return InvalidArgument("{}: '{}' is not N or MIN-MAX, from 1 to {}", flag,
                           text, kMaxTraceTokens);
  }
  return lengths;
}

absl::StatusOr<Workload> ChooseWorkload(const BenchOptions& options, int seed) {
  Workload work{.prompts = {.vocab_size = options.vocab_size}};
  if (!options.trace.empty()) {
    if (options.block_tokens > 0) {
      work.prompts.block_tokens = options.block_tokens;
    }
    BATON_ASSIGN_OR_RETURN(work.paces,
                           ParsePaces("--speedup", options.speedups));
    BATON_ASSIGN_OR_RETURN(
        work.trace, ReadTrace(options.trace,
                              {work.prompts.block_tokens, options.requests}));
    return work;
  }
  PoissonOptions& poisson = work.poisson;
  poisson = {.count = options.requests > 0 ? options.requests : 100,
             .prefix_tokens = std::max(options.prefix_tokens, 0),
             .prefixes = std::max(options.prefixes, 1),
             .seed = static_cast<uint64_t>(seed)};
  BATON_ASSIGN_OR_RETURN(work.paces, ParsePaces("--rate", options.rates));
  BATON_ASSIGN_OR_RETURN(
      poisson.input, ParseLengths("--input-tokens", options.input_tokens, 512));
  BATON_ASSIGN_OR_RETURN(
      poisson.output,
      ParseLengths("--output-tokens", options.output_tokens, 128));
  if (poisson.prefix_tokens > poisson.input.min) {
    return InvalidArgument(
        "--prefix-tokens {} is more than --input-tokens {}, which includes it",
        poisson.prefix_tokens, poisson.input.min);
  }
  return work;
}

// Each run of a sweep has prompts of its own, or it would find the last one's
// in the server's cache.
Load LoadOfRun(const Workload& work, int seed, size_t run) {
  PromptOptions prompts = work.prompts;
  prompts.seed = Random(seed, run + 1).Next();
  return work.trace.empty()
             ? PoissonLoad(work.poisson, work.paces[run], prompts)
             : TraceLoad(work.trace, work.paces[run], prompts);
}

absl::StatusOr<Endpoint> ChooseEndpoint(EndpointOptions options) {
  const char* const key = std::getenv("BATON_API_KEY");
  if (options.api_key.empty() && key != nullptr) options.api_key = key;
  return Endpoint::Create(options);
}

// Asks even if the model is given, to fail at once if nothing is there.
absl::StatusOr<std::string> ChooseModel(const Endpoint& endpoint,
                                        const std::string& given) {
  BATON_ASSIGN_OR_RETURN(const Endpoint::Reply reply, endpoint.Get("/models"));
  if (!given.empty()) return given;
  const absl::StatusOr<std::string> model =
      reply.status == 200 ? FirstModel(reply.body)
                          : Unavailable("status {}: {}", reply.status,
                                        ErrorMessage(reply.body));
  if (model.ok()) return model;
  return FailedPrecondition(
      "{}/models: {}; {}", endpoint.url(), MessageOf(model.status()),
      reply.status == 401 ? "check --api-key or BATON_API_KEY"
                          : "check --url, or give --model");
}

absl::Status WriteFile(const std::string& path, std::string_view text,
                       std::ios::openmode mode) {
  std::ofstream file(path, mode);
  if (file << text << std::flush) return absl::OkStatus();
  return DataLoss("cannot write {}: {}", path, std::strerror(errno));
}

absl::Status Publish(const Report& report, const BenchOptions& options) {
  // Neither form is lost because the other cannot be written.
  absl::Status status = cli::Print(
      options.json ? FormatJson(report, options.records) : FormatText(report));
  if (!options.plot.empty()) {
    status.Update(WriteFile(options.plot, FormatPlot(report), std::ios::trunc));
  }
  BATON_RETURN_IF_ERROR(status);
  if (report.runs.back().recording.interrupted) return Cancelled("interrupted");
  for (const RunReport& run : report.runs) {
    if (run.summary.completed > 0) return absl::OkStatus();
  }
  const Record& first = report.runs.front().recording.records.front();
  return Unavailable("no request completed; the first: {}: {}", first.outcome,
                     first.message);
}

}  // namespace

void AddBenchFlags(Flags& flags, BenchOptions& options) {
  flags.Add("--url", options.endpoint.url,
            "The server, or its API's base if that is not /v1");
  flags.Add("--model", options.model, "By default the first that it lists");
  flags.AddChoice("--api", options.api, {"tokens", "text", "chat"},
                  "Completions with token ids, completions with text, or chat");
  flags.Add("--api-key", options.endpoint.api_key, "Also BATON_API_KEY");
  flags.Add("--ca-file", options.endpoint.ca_file,
            "The certificates to trust for https, instead of the system's");
  flags.Add("--extra-body", options.extra_body,
            "A JSON object of fields for every request; null removes one");
  flags.Add("--timeout", options.endpoint.timeout_seconds, 0.001, kDaySeconds,
            "Seconds that a request may take once it is sent");

  flags.Add("--requests", options.requests, 1, kMaxRequests,
            "In each run [100, or the whole trace]");
  flags.Add("--max-concurrency", options.max_concurrency, 1, 1'000'000,
            "Hold arrivals back while this many requests are open");
  flags.Add("--vocab-size", options.vocab_size, 2, kMaxInt,
            "Prompts use token ids below this");
  flags.Add("--seed", options.seed, 0, kMaxInt,
            "For arrivals, lengths and prompts [random]");

  flags.AddList("--rate", options.rates,
                "Poisson arrivals a second, or inf; several give a sweep [1]");
  flags.Add("--input-tokens", options.input_tokens,
            "A prompt's length: N or MIN-MAX [512]");
  flags.Add("--output-tokens", options.output_tokens,
            "An output's length: N or MIN-MAX [128]");
  flags.Add("--prefix-tokens", options.prefix_tokens, 0, kMaxTraceTokens,
            "How many of a prompt's tokens are a shared prefix [0]");
  flags.Add("--prefixes", options.prefixes, 1, kMaxRequests,
            "How many different prefixes there are [1]");

  flags.Add("--trace", options.trace, "A file in Mooncake's format to replay");
  flags.AddList("--speedup", options.speedups,
                "Divides the trace's times; several give a sweep [1]");
  flags.Add("--block-tokens", options.block_tokens, 1, kMaxTraceTokens,
            "Tokens for each of the trace's hash ids [512]");

  constexpr double kDayMs = 1000 * kDaySeconds;
  flags.Add("--ttft-limit", options.limits.ttft_ms, 0, kDayMs,
            "For goodput: milliseconds to the first token; 0 is no limit");
  flags.Add("--tpot-limit", options.limits.tpot_ms, 0, kDayMs,
            "For goodput: milliseconds per output token");
  flags.Add("--e2e-limit", options.limits.e2e_ms, 0, kDayMs,
            "For goodput: milliseconds to the last token");
  flags.AddSwitch("--json", options.json, "Print JSON");
  flags.AddSwitch("--records", options.records,
                  "Add every request to the JSON");
  flags.Add("--plot", options.plot, "An SVG file to write");
}

absl::Status RunBench(const BenchOptions& options) {
  BATON_RETURN_IF_ERROR(CheckFlags(options));
  // With a fixed default, a second run would measure the server's cache.
  const int seed = options.seed >= 0
                       ? options.seed
                       : static_cast<int>(std::random_device()() >> 1);
  BATON_ASSIGN_OR_RETURN(const Workload work, ChooseWorkload(options, seed));
  BATON_ASSIGN_OR_RETURN(const Endpoint endpoint,
                         ChooseEndpoint(options.endpoint));
  BATON_ASSIGN_OR_RETURN(const std::string model,
                         ChooseModel(endpoint, options.model));
  const absl::StatusOr<RequestWriter> writer =
      RequestWriter::Create(options.api == "chat"   ? Api::kChat
                            : options.api == "text" ? Api::kText
                                                    : Api::kTokens,
                            model, options.extra_body);
  BATON_RETURN_IF_ERROR(Annotate(writer.status(), "--extra-body"));
  if (!options.plot.empty()) {  // Better to fail now than after an hour.
    BATON_RETURN_IF_ERROR(WriteFile(options.plot, "", std::ios::app));
  }

  Report report{.url = endpoint.url(),
                .model = model,
                .api = options.api,
                .seed = seed,
                .trace = options.trace,
                .poisson = work.poisson,
                .max_concurrency = options.max_concurrency,
                .limits = options.limits};
  BlockStopSignals();
  for (size_t i = 0; i < work.paces.size(); ++i) {
    RunReport& run = report.runs.emplace_back(RunReport{.pace = work.paces[i]});
    Progress progress(DescribePace(report, run.pace));
    run.recording = Replay(endpoint, *writer, LoadOfRun(work, seed, i),
                           options.max_concurrency, [&](const Tally& tally) {
                             progress.Update(tally);
                             return !WaitForStopSignal({});
                           });
    run.summary = Summarize(run.recording, options.limits);
    if (run.recording.interrupted) break;
  }
  return Publish(report, options);
}

}  // namespace baton::bench
