#include "cli/incident/top_view.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "cli/status.h"
#include "cli/terminal.h"
#include "common/status.h"

namespace baton::cli {

struct TopSample::Data {
  struct Answer {
    std::string address;
    std::chrono::steady_clock::time_point asked_at;
    v1::GetStatusResponse report;
  };

  absl::Time time;
  // They all watch the same workers, so the first one's account is shown.
  std::vector<Answer> answers;
  std::vector<absl::Status> failures;
};

namespace {

using Data = TopSample::Data;
using Link = v1::GetStatusResponse::Link;
using Worker = v1::GetStatusResponse::Worker;
using Rows = std::vector<std::vector<std::string>>;

// None where there is nothing to compare with, or to divide by.
using Figure = std::optional<double>;

Figure Ratio(double part, double whole) {
  return whole > 0 ? Figure(part / whole) : std::nullopt;
}

double SecondsBetween(const Data::Answer& before, const Data::Answer& now) {
  return std::chrono::duration<double>(now.asked_at - before.asked_at).count();
}

// Of one worker, or of all those of a role.
struct Load {
  void Add(const v1::WorkerStatus& now, const v1::WorkerStatus* before,
           double seconds) {
    ++workers;
    ready += now.state() == v1::WORKER_STATE_READY;
    running += now.requests() - now.requests_waiting();
    waiting += now.requests_waiting();
    queued_tokens += now.prompt_tokens_queued();
    pinned += now.pages_pinned();
    cached += now.pages_cached();
    pages += now.pages_total();
    if (before == nullptr || seconds <= 0) return;
    // A stale report can be older than the fresh one before it.
    const auto rate = [&](auto counter) {
      return std::max<double>(0, (now.*counter)() - (before->*counter)()) /
             seconds;
    };
    ++measured;
    // A step counts when it ends, wherever it began.
    busy += std::min(1.0, rate(&v1::WorkerStatus::busy_seconds));
    prompt_rate += rate(&v1::WorkerStatus::prompt_tokens_computed);
    token_rate += rate(&v1::WorkerStatus::tokens_generated);
    kv_rate += rate(&v1::WorkerStatus::kv_bytes_sent) +
               rate(&v1::WorkerStatus::kv_bytes_received);
  }

  Figure IfMeasured(double rate) const {
    return measured > 0 ? Figure(rate) : std::nullopt;
  }

  int workers = 0;
  int ready = 0;
  int64_t running = 0;
  int64_t waiting = 0;
  int64_t queued_tokens = 0;
  int64_t pinned = 0;
  int64_t cached = 0;
  int64_t pages = 0;
  int measured = 0;  // Those that the rates are summed over.
  double busy = 0;
  double prompt_rate = 0;
  double token_rate = 0;
  double kv_rate = 0;
};

struct Loads {
  std::vector<Load> workers;  // In the report's order.
  Load prefill;
  Load decode;
};

Loads LoadsOf(const Data& now, const Data& before) {
  Loads loads;
  if (now.answers.empty()) return loads;
  std::map<uint64_t, const v1::WorkerStatus*> earlier;
  double seconds = 0;
  if (!before.answers.empty()) {
    seconds = SecondsBetween(before.answers[0], now.answers[0]);
    for (const Worker& worker : before.answers[0].report.workers()) {
      if (worker.status().has_model())
        earlier[worker.status().incarnation()] = &worker.status();
    }
  }
  for (const Worker& worker : now.answers[0].report.workers()) {
    const v1::WorkerStatus& status = worker.status();
    const v1::WorkerStatus* old = earlier[status.incarnation()];
    loads.workers.emplace_back().Add(status, old, seconds);
    (status.role() == v1::WORKER_ROLE_PREFILL ? loads.prefill : loads.decode)
        .Add(status, old, seconds);
  }
  return loads;
}

Figure FinishRate(const Data::Answer& now, const Data& before) {
  const v1::RouterStatus& router = now.report.router();
  for (const Data::Answer& old : before.answers) {
    const int64_t finished =
        router.requests_finished() - old.report.router().requests_finished();
    // A count that fell is that of a router which has restarted.
    if (old.address == now.address && old.report.router().id() == router.id() &&
        finished >= 0) {
      return Ratio(static_cast<double>(finished), SecondsBetween(old, now));
    }
  }
  return std::nullopt;
}

std::vector<std::string> ProblemsOf(const Data& data) {
  std::vector<std::string> problems;
  for (const absl::Status& failure : data.failures)
    problems.emplace_back(MessageOf(failure));
  if (data.answers.empty()) return problems;
  const v1::GetStatusResponse& report = data.answers[0].report;
  for (const Worker& worker : report.workers()) {
    if (!worker.problem().empty())
      problems.push_back(NameOf(worker) + ": " + worker.problem());
  }
  for (const Link& link : report.links()) {
    if (link.state() == Link::STATE_READY || link.problem().empty()) continue;
    problems.push_back(fmt::format("link {}: {}: {}", NameOf(link),
                                   StateOf(link), link.problem()));
  }
  problems.insert(problems.end(), report.warnings().begin(),
                  report.warnings().end());
  return problems;
}

bool IsHealthy(const Data& data) {
  return std::ranges::any_of(data.answers, [](const Data::Answer& answer) {
    return answer.report.healthy();
  });
}

std::string Percent(Figure share) {
  return share ? fmt::format("{:.0f}%", 100 * *share) : "-";
}

std::string Rate(Figure rate) {
  if (!rate) return "-";
  return fmt::format("{:.{}f}", *rate, *rate > 0 && *rate < 10 ? 1 : 0);
}

std::string Latencies(const v1::RouterStatus::Latency& seconds) {
  if (seconds.p50() == 0) return "-";
  const auto ms = [](double value) {
    return fmt::format("{:.{}f}", 1e3 * value, value < 0.01 ? 1 : 0);
  };
  return fmt::format("{}/{}/{}", ms(seconds.p50()), ms(seconds.p95()),
                     ms(seconds.p99()));
}

std::string RouterTable(const Data& now, const Data& before) {
  Rows rows = {{"ROUTER", "LIVE", "DONE/S", "FAILED", "FAILOVERS",
                "FIRST TOKEN", "BETWEEN TOKENS"}};
  for (const Data::Answer& answer : now.answers) {
    const v1::RouterStatus& router = answer.report.router();
    rows.push_back(
        {(router.id().empty() ? answer.address : router.id()) +
             (answer.report.healthy() ? "" : " (not healthy)"),
         std::to_string(router.requests()), Rate(FinishRate(answer, before)),
         std::to_string(router.requests_failed()),
         std::to_string(router.failovers()), Latencies(router.first_token()),
         Latencies(router.between_tokens())});
  }
  return FormatTable(rows) +
         "Latencies are p50/p95/p99 in ms, over the last minute.\n";
}

std::vector<std::string> LoadRow(const std::string& name,
                                 const std::string& state, const Load& load) {
  return {name,
          state,
          std::to_string(load.running),
          std::to_string(load.waiting),
          std::to_string(load.queued_tokens),
          Percent(Ratio(load.pinned, load.pages)),
          Percent(Ratio(load.cached, load.pages)),
          Percent(Ratio(load.busy, load.measured)),
          Rate(load.IfMeasured(load.prompt_rate)),
          Rate(load.IfMeasured(load.token_rate)),
          load.measured > 0 ? FormatBytes(static_cast<int64_t>(load.kv_rate))
                            : "-"};
}

// The totals come first, for a fleet that is taller than the terminal.
std::string WorkerTable(const v1::GetStatusResponse& report,
                        const Loads& loads) {
  Rows rows = {{"WORKER", "STATE", "RUN", "WAIT", "QUEUED", "PINNED", "CACHED",
                "BUSY", "IN/S", "OUT/S", "KV/S"}};
  for (const auto& [name, load] : {std::pair("all prefill", loads.prefill),
                                   {"all decode", loads.decode}}) {
    if (load.workers < 2) continue;
    rows.push_back(
        LoadRow(name, fmt::format("{}/{}", load.ready, load.workers), load));
  }
  for (int i = 0; i < report.workers_size(); ++i) {
    const Worker& worker = report.workers(i);
    rows.push_back(
        LoadRow(NameOf(worker), StateOf(worker.status()), loads.workers[i]));
  }
  return FormatTable(rows);
}

std::string LinkSummary(const v1::GetStatusResponse& report) {
  std::map<std::string, int> counts;
  for (const Link& link : report.links()) {
    ++counts[link.state() == Link::STATE_READY
                 ? "ready over " + NameOf(link.path())
                 : StateOf(link)];
  }
  std::vector<std::string> parts;
  for (const auto& [kind, count] : counts)
    parts.push_back(fmt::format("{} {}", count, kind));
  return parts.empty() ? "none" : OneLine(absl::StrJoin(parts, ", "));
}

OrderedJson NumberOrNull(Figure figure) {
  return figure ? OrderedJson(*figure) : OrderedJson();
}

OrderedJson WithLoad(OrderedJson json, const Load& load) {
  json.update(
      {{"requests_running", load.running},
       {"requests_waiting", load.waiting},
       {"prompt_tokens_queued", load.queued_tokens},
       {"pages_total", load.pages},
       {"pages_pinned", load.pinned},
       {"pages_cached", load.cached},
       {"busy", NumberOrNull(Ratio(load.busy, load.measured))},
       {"prompt_tokens_per_second",
        NumberOrNull(load.IfMeasured(load.prompt_rate))},
       {"output_tokens_per_second",
        NumberOrNull(load.IfMeasured(load.token_rate))},
       {"kv_bytes_per_second", NumberOrNull(load.IfMeasured(load.kv_rate))}});
  return json;
}

}  // namespace

TopSample TopSample::Take(const RouterOptions& options) {
  const auto data = std::make_shared<Data>();
  const auto routers = RouterClient::OpenAll(options);
  data->time = absl::Now();
  if (!routers.ok()) {
    data->failures.push_back(routers.status());
    return TopSample(data);
  }
  const auto asked_at = std::chrono::steady_clock::now();
  auto reports = AskEach(*routers, std::mem_fn(&RouterClient::GetStatus));
  for (size_t i = 0; i < reports.size(); ++i) {
    if (reports[i].ok()) {
      data->answers.push_back(
          {(*routers)[i].address(), asked_at, *std::move(reports[i])});
    } else {
      data->failures.push_back(reports[i].status());
    }
  }
  return TopSample(data);
}

absl::Status TopSample::status() const {
  return data_->answers.empty() ? data_->failures.front() : absl::OkStatus();
}

std::string TopSample::Text(const TopSample& before) const {
  constexpr size_t kMostProblems = 5;
  const Data& now = *data_;
  std::string text =
      absl::FormatTime("%H:%M:%S  ", now.time, absl::LocalTimeZone());
  text += now.answers.empty()
              ? "no router answers; trying again\n"
              : fmt::format("{}: {}\n", OneLine(now.answers[0].report.model()),
                            IsHealthy(now) ? "healthy" : "not healthy");
  const std::vector<std::string> problems = ProblemsOf(now);
  for (size_t i = 0; i < std::min(problems.size(), kMostProblems); ++i)
    text += fmt::format("! {}\n", OneLine(problems[i]));
  if (problems.size() > kMostProblems) {
    text += fmt::format("! and {} more; see `baton status`\n",
                        problems.size() - kMostProblems);
  }
  if (now.answers.empty()) return text;
  const v1::GetStatusResponse& report = now.answers[0].report;
  return fmt::format("{}\n{}\nLinks: {}\n\n{}", text,
                     RouterTable(now, *before.data_), LinkSummary(report),
                     WorkerTable(report, LoadsOf(now, *before.data_)));
}

std::string TopSample::JsonLine(const TopSample& before) const {
  const Data& now = *data_;
  const v1::GetStatusResponse& report =
      now.answers.empty() ? v1::GetStatusResponse::default_instance()
                          : now.answers[0].report;
  OrderedJson json = {{"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ",
                                                now.time, absl::UTCTimeZone())},
                      {"healthy", IsHealthy(now)},
                      {"model", report.model()},
                      {"routers", OrderedJson::array()},
                      {"workers", OrderedJson::array()},
                      {"links", OrderedJson::array()},
                      {"problems", ProblemsOf(now)}};
  for (const Data::Answer& answer : now.answers) {
    OrderedJson router = RouterJson(answer.report.router());
    router["address"] = answer.address;
    router["healthy"] = answer.report.healthy();
    router["requests_per_second"] =
        NumberOrNull(FinishRate(answer, *before.data_));
    json["routers"].push_back(router);
  }
  const Loads loads = LoadsOf(now, *before.data_);
  for (int i = 0; i < report.workers_size(); ++i) {
    json["workers"].push_back(
        WithLoad(IdentityJson(report.workers(i)), loads.workers[i]));
  }
  for (const Link& link : report.links())
    json["links"].push_back(LinkJson(link));
  return FormatJson(json, /*indent=*/-1);
}

}  // namespace baton::cli
