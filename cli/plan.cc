#include "cli/plan.h"

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cli/terminal.h"
#include "common/json.h"
#include "common/status.h"

namespace baton::cli {
namespace {

std::string PlanJson(const Plan& plan) {
  OrderedJson regions = OrderedJson::array();
  for (const CacheRegion& region : plan.layout.regions) {
    regions.push_back({{"kind", NameOf(region.kind)},
                       {"owner", NameOf(region.owner)},
                       {"layer", region.layer},
                       {"bytes_per_token", region.bytes_per_token}});
  }
  const OrderedJson json = {{"dtype", NameOf(plan.dtype)},
                            {"max_context", plan.max_context},
                            {"page_size", plan.layout.page_size},
                            {"page_bytes", plan.layout.page_bytes},
                            {"slots_per_request", plan.SlotsPerRequest()},
                            {"pages_per_request", plan.PagesPerRequest()},
                            {"regions", regions}};
  return json.dump(2) + '\n';
}

bool Continues(const CacheRegion& previous, const CacheRegion& next) {
  return next.layer == previous.layer + 1 && next.kind == previous.kind &&
         next.owner == previous.owner && next.Format() == previous.Format();
}

// One row for each run of like layers.
std::string RegionTable(const std::vector<CacheRegion>& regions) {
  std::vector<std::vector<std::string>> rows = {
      {"OWNER", "KIND", "LAYERS", "FORMAT", "BYTES PER TOKEN AND LAYER"}};
  for (size_t first = 0, last = 0; first < regions.size(); first = ++last) {
    while (last + 1 < regions.size() &&
           Continues(regions[last], regions[last + 1])) {
      ++last;
    }
    const CacheRegion& region = regions[first];
    rows.push_back(
        {std::string(NameOf(region.owner)), std::string(NameOf(region.kind)),
         first == last
             ? std::to_string(region.layer)
             : fmt::format("{}-{}", region.layer, regions[last].layer),
         region.Format(), std::to_string(region.bytes_per_token)});
  }
  return FormatTable(rows);
}

std::string PlanTable(const Plan& plan) {
  const auto pages = [&plan](int32_t count) {
    return fmt::format("{} pages, {}", count,
                       FormatBytes(count * plan.layout.page_bytes));
  };
  return FormatTable({
             {"Model", fmt::format("{} in {}", plan.config.model_type,
                                   NameOf(plan.dtype))},
             {"Context", fmt::format("{} tokens{}", plan.max_context,
                                     plan.max_context_set_by_pool
                                         ? ", limited by --kv-pages"
                                         : "")},
             {"Page", fmt::format("{} tokens, {}", plan.layout.page_size,
                                  FormatBytes(plan.layout.page_bytes))},
             {"Longest request",
              fmt::format("{} slots, {}", plan.SlotsPerRequest(),
                          pages(plan.PagesPerRequest()))},
             {"Each worker's pool", plan.pool_pages == 0
                                        ? "sized from memory at start"
                                        : pages(plan.pool_pages)},
         }) +
         '\n' + RegionTable(plan.layout.regions);
}

}  // namespace

absl::Status RunPlan(const ServerOptions& options, bool json) {
  BATON_RETURN_IF_ERROR(RefuseUnimplemented(options));
  // With --device cuda the plan may be for another machine.
  Machine machine{.gpus = 1};
  if (options.engine.device == "cuda") {
    BATON_RETURN_IF_ERROR(ChooseDevice(options.engine, machine.gpus).status());
  } else {
    BATON_ASSIGN_OR_RETURN(machine, ChooseMachine(options.engine));
  }
  BATON_ASSIGN_OR_RETURN(const PlannedModel model,
                         PlanModel(options, machine, /*configs_only=*/true));
  return Print(json ? PlanJson(model.plan) : PlanTable(model.plan));
}

}  // namespace baton::cli
