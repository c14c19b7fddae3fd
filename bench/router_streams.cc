// What the router costs: the rate of tokens over many open streams, straight
// from a decode worker, and then through each of the router's front ends. It
// starts both programs itself. With a tiny model, the plumbing is most of what
// is measured.
#include <fmt/core.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <limits>
#include <thread>

#include "baton/v1/admin.grpc.pb.h"
#include "baton/v1/inference.grpc.pb.h"
#include "baton/v1/worker.grpc.pb.h"
#include "cli/bench/replay.h"
#include "cli/ports.h"
#include "cli/process.h"
#include "cli/terminal.h"
#include "common/flags.h"
#include "common/grpc.h"
#include "common/status.h"

namespace baton::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr const char* kHost = "127.0.0.1";
constexpr const char* kModelName = "bench";
constexpr int kPromptTokens = 8;
// No stream may reach this, though the first run alone while the rest open.
constexpr int kOutputTokens = 2000;
constexpr int kPagesForEachStream = 32;
constexpr int kWarmTokens = 5;  // For each stream, before counting starts.
constexpr Seconds kPatience{60};

struct Options {
  std::string model = "tests/fixtures/qwen3";
  int streams = 1000;
  int tokens = 20;
  int rounds = 1;
  int threads = 1;
};

struct Measured {
  double rate = 0;
  // The mean length of a stream when timing began. Longer ones cost the worker
  // more, so paths compare fairly only if this is alike.
  double head_start = 0;
};

// Times a fixed number of tokens once all the streams flow, so that opening
// them is left out and every path does the same work.
class Window {
 public:
  explicit Window(const Options& options) : options_(options) {}

  // False once there is no more to learn.
  bool Observe(const Tally& tally) {
    if (rate_ > 0 || tally.elapsed > kPatience.count() ||
        tally.completed + tally.rejected + tally.failed > 0) {
      return false;
    }
    if (tally.answered < options_.streams) return true;
    if (!warm_at_) warm_at_ = tally.tokens + kWarmTokens * options_.streams;
    if (tally.tokens < *warm_at_) return true;
    if (!start_) start_ = tally;
    const int64_t tokens = tally.tokens - start_->tokens;
    if (tokens < int64_t{options_.tokens} * options_.streams) return true;
    rate_ = tokens / (tally.elapsed - start_->elapsed);
    return false;
  }

  // `ending` is how a stream ended, if one did so by itself.
  absl::StatusOr<Measured> Result(const std::string& ending) const {
    if (rate_ > 0)
      return Measured{rate_, 1.0 * start_->tokens / options_.streams};
    if (!ending.empty()) return Internal("a stream ended early: {}", ending);
    return DeadlineExceeded("too slow to finish in {} s", kPatience.count());
  }

 private:
  const Options& options_;
  std::optional<int64_t> warm_at_;
  std::optional<Tally> start_;
  double rate_ = 0;
};

int TokensIn(const v1::DecodeEvent& event) { return event.tokens_size(); }
int TokensIn(const v1::GenerateResponse& response) {
  return response.token_ids_size();
}

template <typename Message>
struct Call {
  enum class State { kStarting, kReading, kFinishing };

  // Starts the operation that follows the one just completed. False at the end.
  bool Proceed(bool ok, Tally& tally) {
    if (state == State::kFinishing) return false;
    if (!ok) {
      state = State::kFinishing;
      reader->Finish(&status, this);
      return true;
    }
    if (state == State::kReading && TokensIn(message) > 0) {
      tally.tokens += TokensIn(message);
      if (!std::exchange(answered, true)) ++tally.answered;
    }
    state = State::kReading;
    reader->Read(&message, this);
    return true;
  }

  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncReader<Message>> reader;
  Message message;
  grpc::Status status;
  State state = State::kStarting;
  bool answered = false;
};

// `prepare` makes a call's reader from its context, its prompt and the queue.
template <typename Message, typename Prepare>
absl::StatusOr<Measured> OverGrpc(const Options& options, const Load& load,
                                  const Prepare& prepare) {
  grpc::CompletionQueue queue;
  std::vector<Call<Message>> calls(load.requests.size());
  const Clock::time_point start = Clock::now();
  for (size_t i = 0; i < calls.size(); ++i) {
    Call<Message>& call = calls[i];
    call.reader = prepare(&call.context,
                          PromptTokens(load.requests[i], load.prompts), &queue);
    call.reader->StartCall(&call);
  }
  Window window(options);
  Tally tally;
  std::string ending;
  bool cancelled = false;
  while (tally.failed < options.streams) {
    void* tag = nullptr;
    bool ok = false;
    const auto tick =
        std::chrono::system_clock::now() + std::chrono::seconds(1);
    if (queue.AsyncNext(&tag, &ok, tick) == grpc::CompletionQueue::GOT_EVENT) {
      auto& call = *static_cast<Call<Message>*>(tag);
      if (!call.Proceed(ok, tally)) {
        ++tally.failed;
        if (!cancelled) ending = FromGrpc(call.status).ToString();
      }
    }
    tally.elapsed = Seconds(Clock::now() - start).count();
    if (cancelled || window.Observe(tally)) continue;
    cancelled = true;
    for (Call<Message>& call : calls) call.context.TryCancel();
  }
  return window.Result(ending);
}

absl::StatusOr<Measured> FromWorker(const Options& options, const Load& load,
                                    const std::string& address) {
  const auto stub = v1::Decode::NewStub(OpenChannel(address));
  return OverGrpc<v1::DecodeEvent>(
      options, load, [&](auto* context, const auto& prompt, auto* queue) {
        v1::DecodeRequest call;
        v1::TokenRequest& request = *call.mutable_request();
        request.set_id("bench");
        request.mutable_prompt()->Assign(prompt.begin(), prompt.end());
        request.set_max_tokens(kOutputTokens);
        request.mutable_sampling()->set_top_p(1);
        request.mutable_sampling()->set_repetition_penalty(1);
        return stub->PrepareAsyncGenerate(context, call, queue);
      });
}

absl::StatusOr<Measured> ThroughGrpc(const Options& options, const Load& load,
                                     const std::string& address) {
  const auto stub = v1::Inference::NewStub(OpenChannel(address));
  return OverGrpc<v1::GenerateResponse>(
      options, load, [&](auto* context, const auto& prompt, auto* queue) {
        v1::GenerateRequest request;
        request.mutable_token_ids()->mutable_ids()->Assign(prompt.begin(),
                                                           prompt.end());
        request.set_max_tokens(kOutputTokens);
        request.set_temperature(0);
        request.set_repetition_penalty(1);
        request.set_ignore_eos(true);
        return stub->PrepareAsyncGenerate(context, request, queue);
      });
}

absl::StatusOr<Measured> ThroughHttp(const Options& options, const Load& load,
                                     const Endpoint& endpoint) {
  // Only the ids tell how many tokens a chunk holds.
  BATON_ASSIGN_OR_RETURN(
      const RequestWriter writer,
      RequestWriter::Create(
          Api::kTokens, kModelName,
          R"({"return_token_ids": true, "repetition_penalty": 1})"));
  Window window(options);
  const Recording recording =
      Replay(endpoint, writer, load, /*max_concurrency=*/0,
             [&window](const Tally& tally) { return window.Observe(tally); });
  std::string ending;
  for (const Record& record : recording.records) {
    if (record.outcome == kUnfinished) continue;
    ending = fmt::format("{} {}", record.outcome, record.message);
  }
  return window.Result(ending);
}

// A router and a decode worker, on loopback.
class Servers {
 public:
  absl::Status Start(const Options& options) {
    for (cli::ReservedPort* port : {&worker_port_, &grpc_port_, &http_port_}) {
      BATON_ASSIGN_OR_RETURN(*port, cli::ReservePort(kHost, 0));
    }
    const std::string model = "--model=" + options.model;
    BATON_RETURN_IF_ERROR(Spawn(
        {"baton-decode", model, "--device=cpu", "--page-size=16",
         fmt::format("--port={}", worker_port_.port),
         fmt::format("--threads={}", options.threads),
         fmt::format("--max-running={}", options.streams),
         fmt::format("--max-context={}", kPromptTokens + kOutputTokens),
         fmt::format("--kv-pages={}",
                     kOutputTokens + kPagesForEachStream * options.streams)}));
    return Spawn({"baton-router", model, "--decode=" + worker(),
                  fmt::format("--served-model-name={}", kModelName),
                  fmt::format("--grpc-port={}", grpc_port_.port),
                  fmt::format("--http-port={}", http_port_.port)});
  }

  std::string worker() const { return JoinHostPort(kHost, worker_port_.port); }
  std::string router() const { return JoinHostPort(kHost, grpc_port_.port); }
  std::string http() const { return JoinHostPort(kHost, http_port_.port); }

  // Until the router can serve, and knows that earlier streams are gone.
  absl::Status AwaitIdle() {
    const auto admin = v1::Admin::NewStub(OpenChannel(router()));
    const auto deadline = Clock::now() + kPatience;
    while (Clock::now() < deadline) {
      for (const auto& process : processes_) {
        if (const auto& exit = process->Poll()) {
          return Unavailable("a server {}", exit->description);
        }
      }
      // Longer than workers take between reports.
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
      grpc::ClientContext call;
      call.set_deadline(std::chrono::system_clock::now() +
                        std::chrono::seconds(5));
      v1::GetStatusResponse report;
      if (admin->GetStatus(&call, {}, &report).ok() && report.healthy() &&
          report.workers(0).status().requests() == 0) {
        return absl::OkStatus();
      }
    }
    return DeadlineExceeded("the servers did not become ready and idle");
  }

 private:
  absl::Status Spawn(cli::CommandLine command) {
    BATON_ASSIGN_OR_RETURN(command[0], cli::SiblingProgram(command[0]));
    // The user's credentials are for other servers.
    const cli::Environment open = {{"BATON_API_KEY", ""},
                                   {"BATON_ADMIN_KEY", ""},
                                   {"BATON_LOG_LEVEL", "warn"},
                                   {"BATON_WORKER_SECRET", ""}};
    BATON_ASSIGN_OR_RETURN(auto process,
                           cli::Process::Start(command, STDERR_FILENO, open));
    processes_.push_back(std::move(process));
    return absl::OkStatus();
  }

  cli::ReservedPort worker_port_, grpc_port_, http_port_;
  std::vector<std::unique_ptr<cli::Process>> processes_;
};

struct Path {
  const Measured& median() const { return rounds[rounds.size() / 2]; }

  const char* name;
  std::function<absl::StatusOr<Measured>(const Load&)> measure;
  std::vector<Measured> rounds;  // Slowest first.
};

absl::Status Run(const Options& options) {
  Servers servers;
  BATON_RETURN_IF_ERROR(servers.Start(options));
  BATON_ASSIGN_OR_RETURN(const Endpoint endpoint,
                         Endpoint::Create({.url = servers.http()}));
  Path paths[] = {{"Straight from the worker",
                   [&](const Load& load) {
                     return FromWorker(options, load, servers.worker());
                   }},
                  {"Through the router's gRPC",
                   [&](const Load& load) {
                     return ThroughGrpc(options, load, servers.router());
                   }},
                  {"Through the router's HTTP", [&](const Load& load) {
                     return ThroughHttp(options, load, endpoint);
                   }}};
  uint64_t seed = 0;
  for (int round = 0; round < options.rounds; ++round) {
    for (Path& path : paths) {
      BATON_RETURN_IF_ERROR(servers.AwaitIdle());
      const absl::StatusOr<Measured> measured = path.measure(PoissonLoad(
          {.count = options.streams,
           .input = {kPromptTokens, kPromptTokens},
           .output = {kOutputTokens, kOutputTokens}},
          std::numeric_limits<double>::infinity(), {.seed = ++seed}));
      BATON_RETURN_IF_ERROR(Annotate(measured.status(), path.name));
      path.rounds.push_back(*measured);
      std::ranges::sort(path.rounds, {}, &Measured::rate);
    }
  }
  fmt::print(
      "| {} streams | Tokens/s | Range | Head start | Share "
      "|\n|---|---|---|---|---|\n",
      options.streams);
  for (const Path& path : paths) {
    fmt::print("| {} | {:.0f} | {:.0f} to {:.0f} | {:.0f} | {:.0f}% |\n",
               path.name, path.median().rate, path.rounds.front().rate,
               path.rounds.back().rate, path.median().head_start,
               100 * path.median().rate / paths[0].median().rate);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace baton::bench

int main(int argc, char** argv) {
  baton::bench::Options options;
  baton::Flags flags("router_bench",
                     "Compares streams through a router with a worker's own");
  flags.Add("--model", options.model, "A small model's folder");
  flags.Add("--streams", options.streams, 1, 1024, "Open at once");
  flags.Add("--tokens", options.tokens, 1, 200, "Timed, for each stream");
  flags.Add("--rounds", options.rounds, 1, 99, "The median is reported");
  flags.Add("--threads", options.threads, 1, 1024, "The worker's");
  if (const auto exit_code = flags.Parse(argc, argv)) return *exit_code;
  const absl::Status status = baton::bench::Run(options);
  if (!status.ok()) baton::cli::PrintError(status);
  return status.ok() ? 0 : 1;
}
