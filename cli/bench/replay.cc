#include "cli/bench/replay.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>

#include "cli/bench/reply.h"
#include "cli/bench/transfers.h"
#include "common/status.h"

namespace baton::bench {
namespace {

using Clock = Transfers::Clock;
using Seconds = std::chrono::duration<double>;

constexpr double kTickSeconds = 0.02;
// So that a burst of arrivals does not keep tokens from being timed.
constexpr int kSendsAtOnce = 8;
constexpr size_t kErrorBodyBytes = 64 << 10;

class Run {
 public:
  Run(const Endpoint& endpoint, const RequestWriter& writer, const Load& load,
      int max_concurrency)
      : endpoint_(endpoint),
        writer_(writer),
        load_(load),
        capped_(max_concurrency > 0),
        free_since_(max_concurrency, 0.0) {
    tally_.planned = recording_.planned = std::ssize(load.requests);
    // Exchanges refer to their records.
    recording_.records.reserve(load.requests.size());
  }

  Recording Execute(const Observer& observer) && {
    double tick = 0;
    double looked = 0;  // When the sockets were last known to be watched.
    while (Remaining() || !open_.empty()) {
      const double woke = Now();
      if (woke >= tick) {
        tick = woke + kTickSeconds;
        recording_.interrupted = !observer(Snapshot());
        if (recording_.interrupted) break;
      }
      for (int i = 0; i < kSendsAtOnce && MaySend() && NextArrival() <= Now();
           ++i) {
        Send();
      }
      for (const auto& [handle, code] : transfers_.Advance()) End(handle, code);

      const double now = Now();
      recording_.busy += now - woke;
      recording_.longest_stall =
          std::max(recording_.longest_stall, now - looked);
      if (!Remaining() && open_.empty()) break;
      const double until = MaySend() ? std::min(tick, NextArrival()) : tick;
      transfers_.Wait(start_ +
                      std::chrono::ceil<Clock::duration>(Seconds(until)));
      // Oversleeping is a stall too.
      looked = std::max(now, std::min(until, Now()));
    }
    recording_.duration = Now();
    if (!observer(Snapshot())) recording_.interrupted = true;
    for (const auto& [handle, exchange] : open_) {
      transfers_.Remove(handle);
      exchange->reader.Finish(recording_.duration, kUnfinished, "interrupted");
    }
    return std::move(recording_);
  }

 private:
  struct Exchange {
    Run& run;
    Record& record;
    StreamReader reader;
    std::string body;
    std::string error_body;
    char error[CURL_ERROR_SIZE] = "";
    CurlHandle handle;
  };

  double Now() const { return Seconds(Clock::now() - start_).count(); }
  bool Remaining() const {
    return recording_.records.size() < load_.requests.size();
  }
  bool MaySend() const {
    return Remaining() && (!capped_ || !free_since_.empty());
  }
  const TraceRequest& Next() const {
    return load_.requests[recording_.records.size()];
  }
  double NextArrival() const { return Next().timestamp_ms / 1000; }

  const Tally& Snapshot() {
    tally_.elapsed = Now();
    tally_.open = std::ssize(open_);
    return tally_;
  }

  void Send() {
    const TraceRequest& request = Next();
    const double arrival = NextArrival();
    Record& record = recording_.records.emplace_back(
        Record{.line = request.line,
               .arrival = arrival,
               .admitted = arrival,
               .asked_tokens = request.output_length,
               .prompt_tokens = request.input_length});
    if (capped_) {
      record.admitted = std::max(arrival, free_since_.front());
      free_since_.pop_front();
    }
    std::unique_ptr<Exchange> exchange(
        new Exchange{.run = *this,
                     .record = record,
                     .reader = StreamReader(record),
                     .body = writer_.Body(PromptTokens(request, load_.prompts),
                                          request.output_length),
                     .handle = endpoint_.Open(writer_.route())});
    CURL* const handle = exchange->handle.get();
    curl_easy_setopt(handle, CURLOPT_POSTFIELDS, exchange->body.c_str());
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, exchange->error);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, Receive);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, exchange.get());
    open_.emplace(handle, std::move(exchange));
    transfers_.Add(handle);
    record.sent = Now();
    recording_.peak_concurrency =
        std::max<int>(recording_.peak_concurrency, std::ssize(open_));
  }

  static size_t Receive(char* data, size_t, size_t size, void* target) {
    auto& exchange = *static_cast<Exchange*>(target);
    if (StatusOf(exchange.handle.get()) != 200) {
      exchange.error_body.append(data, size);
      return exchange.error_body.size() <= kErrorBodyBytes ? size : 0;
    }
    Run& run = exchange.run;
    const int before = exchange.reader.tokens();
    const bool go_on = exchange.reader.Feed({data, size}, run.Now());
    run.tally_.tokens += exchange.reader.tokens() - before;
    if (before == 0 && exchange.reader.tokens() > 0) ++run.tally_.answered;
    return go_on ? size : 0;
  }

  void End(CURL* handle, CURLcode code) {
    const double now = Now();
    Exchange& exchange = *open_.at(handle);
    const int status = StatusOf(handle);
    if (status > 200) {
      exchange.reader.Finish(
          now, status == 429 ? kRejected : fmt::format("http_{}", status),
          ErrorMessage(exchange.error_body));
    } else if (code == CURLE_OK) {
      exchange.reader.Finish(now);
    } else {
      exchange.reader.Finish(now,
                             code == CURLE_OPERATION_TIMEDOUT ? "timeout"
                             : status == 200                  ? "incomplete"
                                                              : "connection",
                             exchange.error[0] != '\0'
                                 ? exchange.error
                                 : curl_easy_strerror(code));
    }
    ++(exchange.record.completed() ? tally_.completed
       : status == 429             ? tally_.rejected
                                   : tally_.failed);
    if (capped_) free_since_.push_back(now);
    transfers_.Remove(handle);
    open_.erase(handle);
  }

  const Endpoint& endpoint_;
  const RequestWriter& writer_;
  const Load& load_;
  const bool capped_;
  std::deque<double> free_since_;  // Of each unused place under the cap.
  Transfers transfers_;
  Recording recording_;
  Tally tally_;
  std::unordered_map<CURL*, std::unique_ptr<Exchange>> open_;
  const Clock::time_point start_ = Clock::now();
};

}  // namespace

Recording Replay(const Endpoint& endpoint, const RequestWriter& writer,
                 const Load& load, int max_concurrency,
                 const Observer& observer) {
  return Run(endpoint, writer, load, max_concurrency).Execute(observer);
}

}  // namespace baton::bench
