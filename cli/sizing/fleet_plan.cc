#include "cli/sizing/fleet_plan.h"

#include <cmath>
#include <cstdlib>
#include <utility>

#include "absl/strings/numbers.h"
#include "cli/terminal.h"
#include "common/status.h"

namespace baton::sizing {
namespace {

constexpr int kMostTokens = 1 << 24;

// Whether a flag has a value that is not just its variable's.
bool Typed(const char* variable, const std::string& value) {
  const char* exported = std::getenv(variable);
  return !value.empty() && (exported == nullptr || value != exported);
}

bool Typed(const char* variable, double value) {
  const char* exported = std::getenv(variable);
  // The parser rounds twice, by way of a long double.
  return value > 0 &&
         (exported == nullptr ||
          value != static_cast<double>(std::strtold(exported, nullptr)));
}

bool AsksForWorkers(const FleetOptions& options) {
  return options.measure || Typed("BATON_RATE", options.rate) ||
         Typed("BATON_INPUT_TOKENS", options.input_tokens) ||
         Typed("BATON_OUTPUT_TOKENS", options.output_tokens) ||
         Typed("BATON_TTFT", options.targets.first_token) ||
         Typed("BATON_ITL", options.targets.between_tokens) ||
         Typed("BATON_COSTS", options.costs) ||
         Typed("BATON_SAVE_COSTS", options.save_costs);
}

absl::Status BadValue(const char* flag, const char* variable,
                      const std::string& text, const std::string& wanted) {
  return InvalidArgument("{} must be {}, and {} '{}'", flag, wanted,
                         Typed(variable, text) ? std::string("is")
                                               : fmt::format("{} is", variable),
                         cli::OneLine(text));
}

absl::StatusOr<int> ParseLength(const char* flag, const char* variable,
                                const std::string& text) {
  int tokens = 0;
  if (absl::SimpleAtoi(text, &tokens) && tokens >= 1 && tokens <= kMostTokens)
    return tokens;
  return BadValue(flag, variable, text,
                  fmt::format("one whole number from 1 to {}", kMostTokens));
}

absl::StatusOr<Workload> ParseWorkload(const FleetOptions& options) {
  Workload load;
  if (!absl::SimpleAtod(options.rate, &load.rate) || std::isnan(load.rate) ||
      load.rate < 1e-6 || load.rate > 1e6) {
    return BadValue("--rate", "BATON_RATE", options.rate,
                    "one number from 0.000001 to 1000000");
  }
  BATON_ASSIGN_OR_RETURN(load.input_tokens,
                         ParseLength("--input-tokens", "BATON_INPUT_TOKENS",
                                     options.input_tokens));
  BATON_ASSIGN_OR_RETURN(load.output_tokens,
                         ParseLength("--output-tokens", "BATON_OUTPUT_TOKENS",
                                     options.output_tokens));
  return load;
}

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
  if (options.uses_built_in_costs() && server.groups.decode_tp > 1) {
    caveats.emplace_back("The time that collectives take is not counted.");
  }
  if (server.groups.Prefill() != server.groups.Decode()) {
    caveats.emplace_back(
        "Prefill workers are taken to be as fast as decode's, whose ranks "
        "differ.");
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
  flags.Add("--rate", options.rate,
            "Recommend workers for so many requests a second");
  flags.Add("--input-tokens", options.input_tokens,
            "With --rate: a prompt's length");
  flags.Add("--output-tokens", options.output_tokens,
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

absl::Status Resolve(FleetOptions& options) {
  if (!AsksForWorkers(options)) return absl::OkStatus();
  const std::pair<const char*, bool> together[] = {
      {"--rate", !options.rate.empty()},
      {"--input-tokens", !options.input_tokens.empty()},
      {"--output-tokens", !options.output_tokens.empty()},
      {"--ttft", options.targets.first_token > 0},
      {"--itl", options.targets.between_tokens > 0}};
  std::string missing;
  for (const auto& [flag, given] : together) {
    if (!given) missing += fmt::format(" {}", flag);
  }
  if (!missing.empty())
    return InvalidArgument("to recommend workers, also give{}", missing);
  if (options.measure && !options.costs.empty())
    return InvalidArgument("give --costs or --measure, and not both");
  if (!options.measure && !options.save_costs.empty())
    return InvalidArgument("--save-costs needs --measure");
  BATON_ASSIGN_OR_RETURN(options.workload, ParseWorkload(options));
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
  const Parallelism& parallelism = plan.shard.parallelism;
  if (pool_tokens == 0) {
    return InvalidArgument(
        "the model leaves no room for a cache on {}; see --gpu-memory",
        parallelism.ranks > 1 ? "its cards" : "one card");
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
  fleet.pool_tokens = plan.TokensHeld(
      fleet.pool_tokens, load.input_tokens + load.output_tokens / 2);
  // The default depends on this machine's device, and the costs are another's.
  const int chunk_tokens =
      server.engine.chunk_tokens <= 0 && fleet.sheet.chunk_tokens > 0
          ? fleet.sheet.chunk_tokens
          : plan.chunk_tokens;
  BATON_ASSIGN_OR_RETURN(
      fleet.recommendation,
      Recommend({fleet.sheet.costs, chunk_tokens,
                 plan.max_running * parallelism.pools(), fleet.pool_tokens},
                load, options.targets));
  const CacheLayout& layout = plan.layout;
  const int64_t window_pages = layout.PagesOfPrompt(load.input_tokens) -
                               layout.PagesFor(load.input_tokens);
  fleet.link_bytes_per_second =
      static_cast<double>(layout.bytes_per_token() * load.input_tokens +
                          window_pages * layout.page_bytes) *
      parallelism.tensor_ranks() / fleet.recommendation.prompt_seconds;
  fleet.caveats = CaveatsOf(options, server, fleet.sheet);
  if (layout.window > 0) {
    fleet.caveats.emplace_back(
        "Attention's cost is taken to grow evenly with the context, which it "
        "does not in sliding layers.");
  }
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
