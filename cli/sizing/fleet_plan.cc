#include "cli/sizing/fleet_plan.h"

#include <utility>

#include "cli/terminal.h"
#include "common/status.h"

namespace baton::sizing {
namespace {

constexpr int kMostTokens = 1 << 24;

absl::StatusOr<CostSheet> Measure(const FleetOptions& options,
                                  const FrontEndOptions& keys,
                                  const Plan& plan) {
  cli::RouterOptions router = options.router;
  router.key = keys.admin_key;
  BATON_ASSIGN_OR_RETURN(
      const cli::RouterClient admin,
      cli::RouterClient::Open(router, cli::RouterService::kAdmin));
  router.key = keys.api_key;
  BATON_ASSIGN_OR_RETURN(
      const cli::RouterClient inference,
      cli::RouterClient::Open(router, cli::RouterService::kInference));
  BATON_ASSIGN_OR_RETURN(CostSheet sheet, MeasureCosts(admin, inference, plan));
  if (!options.save_costs.empty())
    BATON_RETURN_IF_ERROR(WriteCosts(sheet, options.save_costs));
  return sheet;
}

std::vector<std::string> CaveatsOf(const FleetOptions& options,
                                   const cli::ServerOptions& server,
                                   const CostSheet& sheet) {
  std::vector<std::string> caveats;
  if (sheet.extrapolated) {
    caveats.emplace_back(
        "This model was not measured, so the counts are rough. Measure a "
        "server of it with --measure, or give --costs.");
  } else if (options.uses_built_in_costs()) {
    caveats.emplace_back(
        "For any other card, measure a server with --measure, or give "
        "--costs.");
  }
  if (options.uses_built_in_costs() && server.engine.draft != "none" &&
      !server.engine.draft.empty()) {
    caveats.emplace_back("What the drafter gains is not counted.");
  }
  const Workload& load = options.workload;
  if (sheet.measured_context > 0 &&
      load.input_tokens + load.output_tokens > sheet.measured_context) {
    caveats.push_back(
        fmt::format("Attention beyond {} tokens of context is extrapolated.",
                    sheet.measured_context));
  }
  caveats.emplace_back(
      "Requests are taken to be alike, to come at random and to share no "
      "prefix. Bursts and mixed lengths need more workers, and reuse fewer.");
  return caveats;
}

std::string CompareCombined(const Recommendation& advice) {
  const int split = advice.split.prefill + advice.split.decode;
  if (!advice.combined) return "no number of them would meet the targets";
  if (advice.combined_is_better()) {
    return fmt::format(
        "BETTER: {0} would do in place of {1} (--prefill 0 --decode {0})",
        *advice.combined, split);
  }
  return fmt::format("{} would be needed, {}", *advice.combined,
                     *advice.combined == split
                         ? "as many as split"
                         : fmt::format("against {} split", split));
}

}  // namespace

void AddFleetFlags(Flags& flags, FleetOptions& options) {
  Workload& load = options.workload;
  flags.Add("--rate", load.rate, 1e-6, 1e6,
            "Recommend workers for so many requests a second");
  flags.Add("--input-tokens", load.input_tokens, 1, kMostTokens,
            "With --rate: a prompt's length");
  flags.Add("--output-tokens", load.output_tokens, 1, kMostTokens,
            "With --rate: a reply's length");
  flags.Add("--ttft", options.targets.first_token, 1e-6, 3600,
            "With --rate: the target for the first token, in seconds");
  flags.Add("--itl", options.targets.between_tokens, 1e-6, 3600,
            "With --rate: the target for the mean seconds between tokens");
  flags.Add("--costs", options.costs,
            "With --rate: a file of step costs [those of an H200]");
  flags.AddSwitch("--measure", options.measure,
                  "With --rate: measure step costs by sending requests to the "
                  "idle server at --router");
  flags.Add("--router", options.router.address,
            "With --measure: the router's gRPC address");
  flags.AddSwitch(
      "--tls", options.router.tls,
      "With --measure: use TLS, and trust the system's authorities");
  flags.Add("--tls-ca", options.router.tls_ca,
            "With --measure: use TLS, and trust this PEM file's authorities");
  flags.Add(
      "--save-costs", options.save_costs,
      "With --measure: write what was measured to this file, for --costs");
}

absl::Status Check(const FleetOptions& options) {
  const std::pair<const char*, bool> together[] = {
      {"--rate", options.wanted()},
      {"--input-tokens", options.workload.input_tokens > 0},
      {"--output-tokens", options.workload.output_tokens > 0},
      {"--ttft", options.targets.first_token > 0},
      {"--itl", options.targets.between_tokens > 0}};
  // Targets alone may be the autoscaler's, from the environment.
  const bool any = options.wanted() || options.measure ||
                   options.workload.input_tokens > 0 ||
                   options.workload.output_tokens > 0;
  std::string missing;
  for (const auto& [flag, given] : together) {
    if (!given) missing += fmt::format(" {}", flag);
  }
  if (any && !missing.empty())
    return InvalidArgument("to recommend workers, also give{}", missing);
  if (options.measure && !options.costs.empty())
    return InvalidArgument("give --costs or --measure, and not both");
  if (!options.measure && !options.save_costs.empty())
    return InvalidArgument("--save-costs needs --measure");
  return absl::OkStatus();
}

absl::StatusOr<FleetPlan> PlanFleet(const FleetOptions& options,
                                    const cli::ServerOptions& server,
                                    const Plan& plan, int64_t weight_bytes,
                                    std::optional<int64_t> pool_tokens) {
  const Workload& load = options.workload;
  if (load.input_tokens + load.output_tokens > plan.max_context) {
    return InvalidArgument(
        "--input-tokens and --output-tokens make {} tokens, and the context is "
        "{}",
        load.input_tokens + load.output_tokens, plan.max_context);
  }
  if (pool_tokens == 0) {
    return InvalidArgument(
        "the model leaves no room for a cache on one card; see --gpu-memory");
  }
  FleetPlan fleet;
  if (options.uses_built_in_costs()) {
    fleet.sheet = BuiltInCosts(plan, weight_bytes);
  } else {
    BATON_ASSIGN_OR_RETURN(fleet.sheet,
                           options.costs.empty()
                               ? Measure(options, server.front_end, plan)
                               : ReadCosts(options.costs));
  }
  fleet.pool_tokens = pool_tokens.value_or(fleet.sheet.pool_tokens);
  if (fleet.pool_tokens == 0) {
    return InvalidArgument(
        "{} has no pool_tokens; add it, or give --gpu-memory or --kv-pages",
        options.costs);
  }
  // The default depends on this machine's device, and the costs are another's.
  const int chunk_tokens =
      server.engine.chunk_tokens <= 0 && fleet.sheet.chunk_tokens > 0
          ? fleet.sheet.chunk_tokens
          : plan.chunk_tokens;
  BATON_ASSIGN_OR_RETURN(fleet.recommendation,
                         Recommend({fleet.sheet.costs, chunk_tokens,
                                    plan.max_running, fleet.pool_tokens},
                                   load, options.targets));
  fleet.link_bytes_per_second =
      static_cast<double>(plan.layout.bytes_per_token()) * load.input_tokens /
      fleet.recommendation.prompt_seconds;
  fleet.caveats = CaveatsOf(options, server, fleet.sheet);
  return fleet;
}

std::string Describe(const FleetOptions& options, const FleetPlan& fleet) {
  const Recommendation& advice = fleet.recommendation;
  const Workload& load = options.workload;
  const std::string& limit = advice.decode_limit;
  std::string text = cli::FormatTable(
      {{"Load", fmt::format("{:g} requests a second, {} tokens in and {} out",
                            load.rate, load.input_tokens, load.output_tokens)},
       {"Targets",
        fmt::format("95% with a first token within {:g} s, and {:g} ms between "
                    "tokens",
                    options.targets.first_token,
                    1000 * options.targets.between_tokens)},
       {"Step costs", cli::OneLine(fleet.sheet.source)},
       {"Prefill workers",
        fmt::format("{}, {:.0f}% busy; a prompt takes {:.3g} s",
                    advice.split.prefill, 100 * advice.prefill_busy,
                    advice.prompt_seconds)},
       {"Decode workers",
        fmt::format("{}, at up to {:.3g} ms a token and {:.0f}% of the cache{}",
                    advice.split.decode, 1000 * advice.between_tokens,
                    100 * advice.cache_used,
                    limit.empty()      ? ""
                    : limit == "itl"   ? "; fewer would be too slow"
                    : limit == "cache" ? "; fewer would run out of cache"
                                       : "; fewer would pass --max-running")},
       {"Links", fmt::format("{} a second each, to keep up with prefill",
                             cli::FormatBytes(static_cast<int64_t>(
                                 fleet.link_bytes_per_second)))},
       {"Combined workers", CompareCombined(advice)}});
  text += '\n';
  for (const std::string& caveat : fleet.caveats) text += caveat + '\n';
  return text;
}

}  // namespace baton::sizing
