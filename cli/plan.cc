#include "cli/plan.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "cli/terminal.h"
#include "common/json.h"
#include "common/log.h"
#include "common/status.h"
#include "engine/footprint.h"
#include "engine/step_limits.h"

namespace baton::cli {
namespace {

constexpr double kGibibyte = 1 << 30;
constexpr double kDefaultGpuShare = 0.9;

// What follows from a plan for one card and one prompt.
struct Sizes {
  Footprint model;
  int64_t prompt_tokens = 0;
  int64_t transfer_bytes = 0;
  int64_t card_bytes = 0;  // The share that a worker would use; 0 if not asked.
  int64_t card_slots = 0;
  // In requests as long as the prompt.
  int64_t card_tokens = 0;
  int64_t card_tokens_without_weights = 0;
};

Sizes SizesOf(const Plan& plan, const ServerOptions& server,
              const PlanOptions& options) {
  const CacheLayout& layout = plan.layout;
  Sizes sizes{.model = MeasureFootprint(plan, LimitsOf(plan)),
              .prompt_tokens = options.prompt_tokens > 0 ? options.prompt_tokens
                                                         : plan.max_context};
  sizes.transfer_bytes =
      layout.PagesOfPrompt(sizes.prompt_tokens) * layout.page_bytes;

  const double share =
      server.memory_fraction > 0 ? server.memory_fraction : kDefaultGpuShare;
  sizes.card_bytes =
      static_cast<int64_t>(options.gpu_memory * kGibibyte * share);
  const auto slots_beside = [&](int64_t weight_bytes) {
    const int64_t left = sizes.card_bytes - kGpuOverheadBytes -
                         sizes.model.working_bytes - weight_bytes;
    return std::max<int64_t>(left, 0) / layout.page_bytes * layout.page_size;
  };
  sizes.card_slots = slots_beside(sizes.model.weight_bytes);
  sizes.card_tokens = plan.TokensHeld(sizes.card_slots, sizes.prompt_tokens);
  sizes.card_tokens_without_weights =
      plan.TokensHeld(slots_beside(0), sizes.prompt_tokens);
  return sizes;
}

// Padding included.
int64_t WindowBytesPerToken(const CacheLayout& layout) {
  return layout.window_tables * layout.bytes_per_token();
}

OrderedJson FleetJson(const sizing::FleetPlan& fleet) {
  const sizing::Recommendation& advice = fleet.recommendation;
  return {
      {"prefill", advice.split.prefill},
      {"decode", advice.split.decode},
      {"combined", advice.combined ? OrderedJson(*advice.combined) : nullptr},
      {"combined_is_better", advice.combined_is_better()},
      {"prompt_seconds", advice.prompt_seconds},
      {"prefill_busy", advice.prefill_busy},
      {"between_tokens_seconds", advice.between_tokens},
      {"cache_used", advice.cache_used},
      {"decode_limit", advice.decode_limit},
      {"pool_tokens", fleet.pool_tokens},
      {"link_bytes_per_second", fleet.link_bytes_per_second},
      {"costs", OneLine(fleet.sheet.source)},
      {"extrapolated", fleet.sheet.extrapolated},
      {"caveats", fleet.caveats}};
}

std::string PlanJson(const Plan& plan, const Sizes& sizes,
                     const std::optional<sizing::FleetPlan>& fleet) {
  OrderedJson regions = OrderedJson::array();
  for (const CacheRegion& region : plan.layout.regions) {
    regions.push_back({{"kind", NameOf(region.kind)},
                       {"owner", NameOf(region.owner)},
                       {"layer", region.layer},
                       {"bytes_per_token", region.bytes_per_token}});
    if (region.window > 0) regions.back()["window"] = region.window;
  }
  OrderedJson json = {{"dtype", NameOf(plan.dtype)},
                      {"kv_dtype", NameOf(plan.quantization, plan.dtype)},
                      {"max_context", plan.max_context},
                      {"page_size", plan.layout.page_size},
                      {"page_bytes", plan.layout.page_bytes},
                      {"bytes_per_token", plan.layout.bytes_per_token()},
                      {"slots_per_request", plan.SlotsPerRequest()},
                      {"pages_per_request", plan.PagesPerRequest()},
                      {"weight_bytes", sizes.model.weight_bytes},
                      {"working_bytes", sizes.model.working_bytes},
                      {"transfer_tokens", sizes.prompt_tokens},
                      {"transfer_bytes", sizes.transfer_bytes}};
  if (plan.layout.window > 0) {
    json["window"] = plan.layout.window;
    json["window_bytes_per_token"] = WindowBytesPerToken(plan.layout);
  }
  if (sizes.card_bytes > 0) {
    json["card_tokens"] = sizes.card_tokens;
    json["card_tokens_without_weights"] = sizes.card_tokens_without_weights;
  }
  json["regions"] = regions;
  if (fleet) json["workers"] = FleetJson(*fleet);
  return json.dump(2) + '\n';
}

// Such as "0-2,6,10". `layers` ascend.
std::string LayerRuns(const std::vector<int32_t>& layers) {
  std::string text;
  for (size_t first = 0, last = 0; first < layers.size(); first = ++last) {
    while (last + 1 < layers.size() && layers[last + 1] == layers[last] + 1)
      ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", layers[first]);
    if (last > first) text += fmt::format("-{}", layers[last]);
  }
  return text;
}

// One row for all the layers that have a like region.
std::string RegionTable(const std::vector<CacheRegion>& regions) {
  std::map<std::tuple<RegionOwner, RegionKind, std::string, int64_t>,
           std::vector<int32_t>>
      groups;
  for (CacheRegion region : regions) {
    region.table = 0;
    groups[{region.owner, region.kind, region.Format(), region.bytes_per_token}]
        .push_back(region.layer);
  }
  std::vector<std::vector<std::string>> rows = {
      {"OWNER", "KIND", "LAYERS", "FORMAT", "BYTES PER TOKEN AND LAYER"}};
  for (const auto& [key, layers] : groups) {
    const auto& [owner, kind, format, bytes] = key;
    rows.push_back({std::string(NameOf(owner)), std::string(NameOf(kind)),
                    LayerRuns(layers), format, std::to_string(bytes)});
  }
  return FormatTable(rows);
}

std::string PlanTable(const Plan& plan, const Sizes& sizes) {
  const auto pages = [&plan](int32_t count) {
    return fmt::format("{} pages, {}", count,
                       FormatBytes(count * plan.layout.page_bytes));
  };
  std::string token = fmt::format("{} bytes", plan.layout.bytes_per_token());
  std::string lengths;
  if (plan.layout.window > 0) {
    token += fmt::format(", and {} more while among a request's last {}",
                         WindowBytesPerToken(plan.layout), plan.layout.window);
    lengths = fmt::format(" (in requests of {})", sizes.prompt_tokens);
  }
  std::vector<std::vector<std::string>> rows = {
      {"Model",
       fmt::format("{} in {}", plan.config.model_type, NameOf(plan.dtype))},
      {"Weights", fmt::format("{}, and {} to work in",
                              FormatBytes(sizes.model.weight_bytes),
                              FormatBytes(sizes.model.working_bytes))},
      {"Context",
       fmt::format(
           "{} tokens{}", plan.max_context,
           plan.max_context_set_by_pool ? ", limited by --kv-pages" : "")},
      {"Token", token},
      {"Page", fmt::format("{} tokens, {}", plan.layout.page_size,
                           FormatBytes(plan.layout.page_bytes))},
      {"Longest request", fmt::format("{} slots, {}", plan.SlotsPerRequest(),
                                      pages(plan.PagesPerRequest()))},
      {"Transfer",
       fmt::format("{} for a prompt of {} tokens",
                   FormatBytes(sizes.transfer_bytes), sizes.prompt_tokens)},
      {"Each worker's pool", plan.pool_pages == 0 ? "sized from memory at start"
                                                  : pages(plan.pool_pages)}};
  if (sizes.card_bytes > 0) {
    rows.push_back(
        {"One card",
         fmt::format("{} tokens in {}; {} if it held no weights{}",
                     sizes.card_tokens, FormatBytes(sizes.card_bytes),
                     sizes.card_tokens_without_weights, lengths)});
  }
  return FormatTable(rows) + '\n' + RegionTable(plan.layout.regions);
}

}  // namespace

void AddPlanFlags(Flags& flags, PlanOptions& options) {
  flags.Add("--gpu-memory", options.gpu_memory, 0.001, 1e6,
            "Show the tokens that fit on a card of this many GiB; implies "
            "--device cuda");
  flags.Add("--prompt-tokens", options.prompt_tokens, 1, 1 << 24,
            "Show the transfer for a prompt of this length [--max-context]");
  AddFleetFlags(flags, options.fleet);
}

absl::Status RunPlan(ServerOptions server, PlanOptions options, bool json) {
  BATON_RETURN_IF_ERROR(Resolve(options.fleet));
  if (options.fleet.uses_built_in_costs()) {
    if (server.engine.device == "cpu") {
      return InvalidArgument(
          "the built-in step costs are a GPU's; for --device cpu, measure a "
          "server with --measure, or give --costs");
    }
    if (options.gpu_memory == 0)
      options.gpu_memory = sizing::kReferenceGibibytes;
  }
  if (options.prompt_tokens == 0)
    options.prompt_tokens = options.fleet.workload.input_tokens;
  if (options.gpu_memory > 0) {
    if (server.engine.device == "cpu")
      return InvalidArgument(
          "--gpu-memory plans for a GPU, and --device is cpu");
    server.engine.device = "cuda";
  }
  // With --device cuda the plan may be for another machine.
  Machine machine{.gpus = 1};
  if (server.engine.device == "cuda") {
    BATON_RETURN_IF_ERROR(ChooseDevice(server.engine, machine.gpus).status());
  } else {
    BATON_ASSIGN_OR_RETURN(machine, ChooseMachine(server.engine));
  }
  BATON_ASSIGN_OR_RETURN(const PlannedModel model,
                         PlanModel(server, machine, /*configs_only=*/true));
  const Plan& plan = model.plan;
  if (!plan.config.weights_support.ok()) {
    LogWarning("`baton up` would refuse this model: {}",
               MessageOf(plan.config.weights_support));
  }
  const Sizes sizes = SizesOf(plan, server, options);
  std::optional<sizing::FleetPlan> fleet;
  if (options.fleet.wanted()) {
    std::optional<int64_t> pool_tokens;
    if (sizes.card_bytes > 0) pool_tokens = sizes.card_slots;
    if (plan.pool_pages > 0)
      pool_tokens = int64_t{plan.pool_pages} * plan.layout.page_size;
    BATON_ASSIGN_OR_RETURN(
        fleet, PlanFleet(options.fleet, server, plan, sizes.model.weight_bytes,
                         pool_tokens));
  }
  if (json) return Print(PlanJson(plan, sizes, fleet));
  return Print(PlanTable(plan, sizes) +
               (fleet ? '\n' + Describe(options.fleet, *fleet) : ""));
}

}  // namespace baton::cli
