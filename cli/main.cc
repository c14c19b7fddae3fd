// The `baton` command.
#include <unistd.h>

#include <csignal>
#include <string>

#include "cli/bench/command.h"
#include "cli/chat.h"
#include "cli/doctor.h"
#include "cli/incident/commands.h"
#include "cli/install/commands.h"
#include "cli/plan.h"
#include "cli/router_client.h"
#include "cli/scale/commands.h"
#include "cli/server_options.h"
#include "cli/sizing/commands.h"
#include "cli/status.h"
#include "cli/terminal.h"
#include "cli/up.h"
#include "common/flags.h"

namespace baton::cli {
namespace {

// The kernel gives a container's first process no default action. A command
// that drains blocks these signals, and so takes them over.
void StopOnSignalsAsInit() {
  if (getpid() != 1) return;
  for (const int number : {SIGTERM, SIGINT}) {
    std::signal(number, [](int caught) { _exit(128 + caught); });
  }
}

int Main(int argc, char** argv) {
  StopOnSignalsAsInit();
  ServerOptions server;
  ChatOptions chat_options;
  PlanOptions plan_options;
  bench::BenchOptions bench_options;
  RouterOptions router;
  bool json = false;

  Flags flags("baton", "Serves language models with prefill and decode apart");
  Flags up = flags.Subcommand("up", "Run a router and its workers");
  Flags status = flags.Subcommand("status", "Show a router's workers");
  Flags doctor =
      flags.Subcommand("doctor", "Check a router's hosts, and time its links");
  Flags chat = flags.Subcommand("chat", "Talk to the served model");
  Flags plan = flags.Subcommand(
      "plan", "Show the cache that `up` would use, or size a fleet");
  Flags bench =
      flags.Subcommand("bench", "Time an OpenAI-compatible server under load");
  for (Flags* command : {&up, &plan}) AddServerFlags(*command, server);
  for (Flags* command : {&status, &doctor}) {
    AddRouterFlags(*command, RouterService::kAdmin, router);
  }
  AddRouterFlags(chat, RouterService::kInference, router);
  for (Flags* command : {&status, &doctor, &plan}) {
    command->AddSwitch("--json", json, "Print JSON");
  }
  AddChatFlags(chat, chat_options);
  AddPlanFlags(plan, plan_options);
  AddBenchFlags(bench, bench_options);
  Commands commands;
  AddScaleCommands(flags, commands);
  AddSizingCommands(flags, commands);
  AddIncidentCommands(flags, commands);
  AddInstallCommands(flags, commands);
  flags.ReadEnvironment();
  if (AnswerCompletion(flags, argc, argv)) return 0;
  if (const std::optional<int> code = flags.Parse(argc, argv)) return *code;

  for (const Command& command : commands) {
    if (!command.flags.chosen()) continue;
    const absl::Status result = command.run();
    if (!result.ok()) PrintError(result);
    return ExitStatusOf(result);
  }

  const absl::Status result = up.chosen()       ? RunUp(server)
                              : status.chosen() ? RunStatus(router, json)
                              : doctor.chosen() ? RunDoctor(router, json)
                              : bench.chosen()  ? RunBench(bench_options)
                              : chat.chosen()
                                  ? RunChat(router, chat_options)
                                  : RunPlan(server, plan_options, json);
  if (result.ok()) return 0;
  PrintError(result);
  return 1;
}

}  // namespace
}  // namespace baton::cli

int main(int argc, char** argv) { return baton::cli::Main(argc, argv); }
