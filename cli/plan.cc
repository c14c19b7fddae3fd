#include "cli/plan.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "cli/terminal.h"
#include "cli/worker_size.h"
#include "common/json.h"
#include "common/log.h"
#include "common/status.h"

namespace baton::cli {
namespace {

constexpr double kGibibyte = 1 << 30;
constexpr double kDefaultGpuShare = 0.9;

// One kind of worker.
struct Role {
  const Plan* plan = nullptr;
  WorkerSize size;
  std::optional<int32_t> fewest_ranks;  // Known only with a card.

  const Parallelism& parallelism() const { return plan->shard.parallelism; }
};

// What follows from the plans for one size of card and one prompt.
struct Sizes {
  Card card;
  std::optional<Role> prefill;  // Empty for a combined server.
  Role decode;

  // In requests as long as the prompt.
  int64_t Tokens(int64_t slots) const {
    return decode.plan->TokensHeld(slots, card.request_tokens);
  }
  // Each of decode's ranks pulls its own share, or its own copy.
  int64_t TransferBytes() const {
    const CacheLayout& layout = decode.plan->layout;
    return layout.PagesOfPrompt(card.request_tokens) * layout.page_bytes *
           decode.parallelism().tensor_ranks();
  }
};

Sizes SizesOf(const PlannedModel& model, const ServerOptions& server,
              const PlanOptions& options) {
  const double share =
      server.memory_fraction > 0 ? server.memory_fraction : kDefaultGpuShare;
  const Card card = {
      .bytes = static_cast<int64_t>(options.gpu_memory * kGibibyte * share),
      .request_tokens = options.prompt_tokens > 0 ? options.prompt_tokens
                                                  : model.plan.max_context};
  const auto size = [&](const Plan& plan, const Parallelism& asked) {
    Role role{&plan, SizeWorker(plan, card)};
    if (card.bytes == 0) return role;
    EngineOptions engine = server.engine;
    engine.draft = model.draft;
    engine.parallelism = asked;
    role.fewest_ranks = FewestRanks(model.folder, engine, card, role.size);
    return role;
  };
  const GroupSizes& groups = server.groups;
  Sizes sizes{.card = card, .decode = size(model.plan, groups.Decode())};
  if (server.prefill.workers > 0) {
    sizes.prefill = groups.Prefill() == groups.Decode()
                        ? sizes.decode
                        : size(model.prefill_plan, groups.Prefill());
  }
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

OrderedJson RoleJson(const Role& role, const Sizes& sizes) {
  const Parallelism& parallelism = role.parallelism();
  OrderedJson json = {{"ranks", parallelism.ranks},
                      {"dp_attention", parallelism.data_parallel},
                      {"context_ranks", parallelism.context_ranks},
                      {"weight_bytes", role.size.rank.weight_bytes},
                      {"working_bytes", role.size.rank.working_bytes},
                      {"bytes_per_token", role.plan->layout.bytes_per_token()}};
  if (sizes.card.bytes == 0) return json;
  json["missing_bytes"] = role.size.missing_bytes;
  json["tokens"] = sizes.Tokens(role.size.slots);
  json["fewest_ranks"] =
      role.fewest_ranks ? OrderedJson(*role.fewest_ranks) : nullptr;
  return json;
}

std::string PlanJson(const Plan& plan, const Sizes& sizes,
                     const std::optional<sizing::FleetPlan>& fleet) {
  const WorkerSize& decode = sizes.decode.size;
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
                      {"weight_bytes", decode.rank.weight_bytes},
                      {"working_bytes", decode.rank.working_bytes},
                      {"transfer_tokens", sizes.card.request_tokens},
                      {"transfer_bytes", sizes.TransferBytes()}};
  if (plan.layout.window > 0) {
    json["window"] = plan.layout.window;
    json["window_bytes_per_token"] = WindowBytesPerToken(plan.layout);
  }
  if (sizes.card.bytes > 0) {
    json["card_tokens"] = sizes.Tokens(decode.slots);
    json["card_tokens_without_weights"] =
        sizes.Tokens(decode.slots_without_weights);
  }
  if (sizes.prefill) json["prefill"] = RoleJson(*sizes.prefill, sizes);
  json["decode"] = RoleJson(sizes.decode, sizes);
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

std::string DescribeRoom(const Role& role, const Sizes& sizes) {
  if (sizes.card.bytes == 0) return "-";
  if (role.size.missing_bytes == 0) {
    return fmt::format("{} tokens", sizes.Tokens(role.size.slots));
  }
  return fmt::format("nothing: each card is {} short",
                     FormatBytes(role.size.missing_bytes));
}

// Empty if workers of one rank are asked for, and will do.
std::string RoleTable(const Sizes& sizes) {
  std::vector<std::vector<std::string>> rows = {
      {"WORKER", "RANKS", "RANK'S WEIGHTS", "RANK'S WORK",
       "RANK'S BYTES PER TOKEN", "WORKER HOLDS"}};
  std::string advice;
  bool groups = false;
  for (const auto& [name, role] :
       {std::pair("prefill", sizes.prefill),
        std::pair("decode", std::optional(sizes.decode))}) {
    if (!role) continue;
    const Parallelism& parallelism = role->parallelism();
    groups |= parallelism.ranks > 1;
    rows.push_back({name, parallelism.ranks > 1 ? parallelism.Describe() : "1",
                    FormatBytes(role->size.rank.weight_bytes),
                    FormatBytes(role->size.rank.working_bytes),
                    std::to_string(role->plan->layout.bytes_per_token()),
                    DescribeRoom(*role, sizes)});
    if (sizes.card.bytes == 0 || role->size.holds_request) continue;
    advice += fmt::format("To hold a request of {} tokens, {} needs {}.\n",
                          sizes.card.request_tokens, name,
                          role->fewest_ranks ? fmt::format("--{}-tp {}", name,
                                                           *role->fewest_ranks)
                                             : "larger cards");
  }
  if (!groups && advice.empty()) return "";
  return '\n' + FormatTable(rows) + advice;
}

std::string PlanTable(const Plan& plan, const Sizes& sizes) {
  const WorkerSize& decode = sizes.decode.size;
  const int32_t ranks = plan.shard.parallelism.ranks;
  const auto pages = [&plan](int32_t count) {
    return fmt::format("{} pages, {}", count,
                       FormatBytes(count * plan.layout.page_bytes));
  };
  std::string token = fmt::format("{} bytes", plan.layout.bytes_per_token());
  std::string lengths;
  if (plan.layout.window > 0) {
    token += fmt::format(", and {} more while among a request's last {}",
                         WindowBytesPerToken(plan.layout), plan.layout.window);
    lengths = fmt::format(" (in requests of {})", sizes.card.request_tokens);
  }
  std::vector<std::vector<std::string>> rows = {
      {"Model",
       fmt::format("{} in {}", plan.config.model_type, NameOf(plan.dtype))},
      {"Weights", fmt::format("{}{}, and {} to work in",
                              FormatBytes(decode.rank.weight_bytes),
                              plan.config.weights.empty()
                                  ? ""
                                  : " (" + plan.config.weights.Describe() + ")",
                              FormatBytes(decode.rank.working_bytes))},
      {"Context",
       fmt::format(
           "{} tokens{}", plan.max_context,
           plan.max_context_set_by_pool ? ", limited by --kv-pages" : "")},
      {"Token", token},
      {"Page", fmt::format("{} tokens, {}", plan.layout.page_size,
                           FormatBytes(plan.layout.page_bytes))},
      {"Longest request", fmt::format("{} slots, {}", plan.SlotsPerRequest(),
                                      pages(plan.PagesPerRequest()))},
      {"Transfer", fmt::format("{} for a prompt of {} tokens",
                               FormatBytes(sizes.TransferBytes()),
                               sizes.card.request_tokens)},
      {"Each worker's pool", plan.pool_pages == 0 ? "sized from memory at start"
                                                  : pages(plan.pool_pages)}};
  if (ranks > 1) {
    rows.insert(
        rows.begin() + 1,
        {"Sizes",
         fmt::format(
             "those of each of decode's {} ranks; the transfer is to all",
             ranks)});
  }
  if (sizes.card.bytes > 0) {
    rows.push_back(
        {ranks > 1 ? fmt::format("{} cards", ranks) : "One card",
         fmt::format("{} tokens in {}{}; {} if {} held no weights{}",
                     sizes.Tokens(decode.slots), FormatBytes(sizes.card.bytes),
                     ranks > 1 ? " each" : "",
                     sizes.Tokens(decode.slots_without_weights),
                     ranks > 1 ? "they" : "it", lengths)});
  }
  return FormatTable(rows) + '\n' + RegionTable(plan.layout.regions) +
         RoleTable(sizes);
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
  const Sizes sizes = SizesOf(model, server, options);
  std::optional<sizing::FleetPlan> fleet;
  if (options.fleet.wanted()) {
    std::optional<int64_t> pool_tokens;
    if (sizes.card.bytes > 0) pool_tokens = sizes.decode.size.slots;
    if (plan.pool_pages > 0) {
      pool_tokens = int64_t{plan.pool_pages} * plan.layout.page_size *
                    plan.shard.parallelism.pools();
    }
    BATON_ASSIGN_OR_RETURN(
        fleet, PlanFleet(options.fleet, server, plan,
                         sizes.decode.size.rank.weight_bytes, pool_tokens));
  }
  if (json) return Print(PlanJson(plan, sizes, fleet));
  return Print(PlanTable(plan, sizes) +
               (fleet ? '\n' + Describe(options.fleet, *fleet) : ""));
}

}  // namespace baton::cli
