#include "cli/incident/commands.h"

#include <memory>
#include <string>
#include <utility>

#include "cli/incident/controls.h"
#include "cli/incident/requests.h"
#include "cli/incident/top.h"
#include "cli/router_client.h"

namespace baton::cli {
namespace {

// Only one command runs, so they share these.
struct Options {
  RouterOptions router;
  bool json = false;
  std::string id;
  std::string level;
  TopOptions top;
};

}  // namespace

void AddIncidentCommands(Flags& root, Commands& commands) {
  const auto options = std::make_shared<Options>();
  const auto add = [&](Flags flags, absl::Status (*run)(const Options&)) {
    AddRouterFlags(flags, RouterService::kAdmin, options->router);
    flags.AddSwitch("--json", options->json, "Print JSON");
    commands.push_back({flags, [options, run] { return run(*options); }});
    return flags;
  };
  const std::string id_help = "As a reply, a log or `baton requests` gives it";

  Flags top =
      add(root.Subcommand("top", "Watch queues, pools, links and latency"),
          [](const Options& o) { return RunTop(o.router, o.top, o.json); });
  top.Add("--interval", options->top.interval, 0.1, 3600,
          "Seconds between frames");
  top.Add(
      "--count", options->top.count, 0, 1'000'000'000,
      "Print so many frames, one below the other; 0 is no limit. By default "
      "1, unless the output is a terminal");

  add(root.Subcommand("requests",
                      "Show live requests, and what each waits for"),
      [](const Options& o) { return RunRequests(o.router, o.json); });

  add(root.Subcommand("trace", "Show a live or recent request's timeline"),
      [](const Options& o) { return RunTrace(o.router, o.id, o.json); })
      .AddRequired("ID", options->id, id_help);

  add(root.Subcommand("cancel", "End a live request with an error"),
      [](const Options& o) { return RunCancel(o.router, o.id, o.json); })
      .AddRequired("ID", options->id, id_help);

  add(root.Subcommand("cache", "Manage the workers' prefix caches")
          .Subcommand("flush", "Forget every cached prefix"),
      [](const Options& o) { return RunCacheFlush(o.router, o.id, o.json); })
      .Add("--worker", options->id, "Only this one, by its id or address");

  Flags log_level =
      add(root.Subcommand("log-level", "Show or set the processes' log levels"),
          [](const Options& o) {
            return RunLogLevel(o.router, o.id, o.level, o.json);
          });
  log_level.AddChoice("LEVEL", options->level,
                      {"debug", "info", "warn", "error"},
                      "The least to show; without it nothing changes");
  log_level.Add("--process", options->id,
                "Only this worker or router, by its id");
}

}  // namespace baton::cli
