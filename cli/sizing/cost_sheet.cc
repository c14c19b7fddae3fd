#include "cli/sizing/cost_sheet.h"

#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "common/json.h"
#include "common/status.h"

namespace baton::sizing {
namespace {

// Of Qwen3-8B in BF16.
constexpr double kReferenceWeightBytes = 16.38e9;
constexpr double kReferenceBytesPerToken = 147456;
// Multiplications for one query and one key, over all layers.
constexpr double kReferenceAttention = 36 * 32 * 2 * 128;
constexpr int64_t kReferenceContext = 8192;

constexpr double kMostSeconds = 1e4;
constexpr double kMostTokens = 1e12;

double AttentionOf(const ModelConfig& config) {
  const int32_t width =
      config.latent
          ? config.latent->nope_dim + config.rope.dim + config.latent->value_dim
          : 2 * config.head_dim;
  return static_cast<double>(config.layers) * config.q_heads * width;
}

bool IsWithin(const Json& value, double least, double most) {
  return value.is_number() && value.get<double>() >= least &&
         value.get<double>() <= most;
}

absl::StatusOr<double> ReadNumber(const Json& sheet, const char* name,
                                  double most, bool required) {
  if (!required && !sheet.contains(name)) return 0;
  if (!sheet.contains(name) || !IsWithin(sheet[name], 0, most))
    return InvalidArgument("{} must be a number from 0 to {:g}", name, most);
  return sheet[name].get<double>();
}

absl::StatusOr<CostSheet> SheetOf(const Json& json) {
  CostSheet sheet;
  const absl::Status bad_curve = InvalidArgument(
      "step_seconds must list two or more [rows, seconds], with rows that rise "
      "from 1 and seconds that are positive and never fall");
  const Json curve = json.value("step_seconds", Json());
  if (!curve.is_array() || curve.size() < 2) return bad_curve;
  double rows = 0;
  double seconds = 1e-9;
  for (const Json& point : curve) {
    if (!point.is_array() || point.size() != 2 ||
        !IsWithin(point[0], rows == 0 ? 1 : rows + 0.01,
                  rows == 0 ? 1 : kMostTokens) ||
        !IsWithin(point[1], seconds, kMostSeconds)) {
      return bad_curve;
    }
    rows = point[0].get<double>();
    seconds = sheet.costs.by_rows[rows] = point[1].get<double>();
  }
  BATON_ASSIGN_OR_RETURN(sheet.costs.per_key_read,
                         ReadNumber(json, "seconds_per_key_read", 1, true));
  BATON_ASSIGN_OR_RETURN(sheet.costs.per_row_and_key,
                         ReadNumber(json, "seconds_per_row_and_key", 1, true));
  BATON_ASSIGN_OR_RETURN(
      const double context,
      ReadNumber(json, "measured_context", kMostTokens, false));
  BATON_ASSIGN_OR_RETURN(const double pool,
                         ReadNumber(json, "pool_tokens", kMostTokens, false));
  BATON_ASSIGN_OR_RETURN(const double chunk,
                         ReadNumber(json, "chunk_tokens", 1 << 24, false));
  sheet.chunk_tokens = static_cast<int>(chunk);
  sheet.measured_context = static_cast<int64_t>(context);
  sheet.pool_tokens = static_cast<int64_t>(pool);
  const Json source = json.value("source", Json("as given"));
  if (!source.is_string()) return InvalidArgument("source must be a string");
  sheet.source = source.get<std::string>();
  return sheet;
}

}  // namespace

CostSheet BuiltInCosts(const Plan& plan, int64_t weight_bytes) {
  CostSheet sheet{.costs = ReferenceCosts(),
                  .source = "measured for Qwen3-8B's shape on an H200",
                  .measured_context = kReferenceContext};
  const double weights =
      static_cast<double>(weight_bytes) / kReferenceWeightBytes;
  // A step takes as long as one rank's part of it.
  const Parallelism& parallelism = plan.shard.parallelism;
  const double cache = static_cast<double>(plan.layout.bytes_per_token()) /
                       parallelism.pools() / kReferenceBytesPerToken;
  const double attention =
      AttentionOf(plan.config) / parallelism.ranks / kReferenceAttention;
  if (std::abs(weights - 1) < 0.01 && cache == 1 && attention == 1 &&
      plan.config.experts.count == 0 && parallelism.ranks == 1) {
    return sheet;
  }
  for (auto& [rows, seconds] : sheet.costs.by_rows) seconds *= weights;
  sheet.costs.per_key_read *= cache;
  sheet.costs.per_row_and_key *= attention;
  sheet.extrapolated = true;
  sheet.source = fmt::format(
      "EXTRAPOLATED from Qwen3-8B's shape on an H200: {:.3g} times its "
      "weights, {:.3g} times its cache",
      weights, cache);
  return sheet;
}

absl::StatusOr<CostSheet> ReadCosts(const std::string& path) {
  BATON_ASSIGN_OR_RETURN(const Json json, ReadJsonObject(path));
  absl::StatusOr<CostSheet> sheet = SheetOf(json);
  BATON_RETURN_IF_ERROR(Annotate(sheet.status(), path));
  sheet->source = fmt::format("{}: {}", path, sheet->source);
  return sheet;
}

absl::Status WriteCosts(const CostSheet& sheet, const std::string& path) {
  const Json json = {{"source", sheet.source},
                     {"step_seconds", sheet.costs.by_rows},
                     {"seconds_per_key_read", sheet.costs.per_key_read},
                     {"seconds_per_row_and_key", sheet.costs.per_row_and_key},
                     {"measured_context", sheet.measured_context},
                     {"chunk_tokens", sheet.chunk_tokens},
                     {"pool_tokens", sheet.pool_tokens}};
  std::ofstream file(path);
  file << json.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
  file.close();
  if (file) return absl::OkStatus();
  return InvalidArgument("cannot write {}: {}", path, std::strerror(errno));
}

}  // namespace baton::sizing
