#include "engine/model/shard.h"

#include <algorithm>

#include "common/status.h"
#include "engine/model/config.h"

namespace baton {
namespace {

// Kernels move rows in pieces of this many elements.
constexpr int32_t kAlignment = 8;
// Four-bit weights have a scale for at most this many.
constexpr int32_t kFourBitGroup = 32;

absl::Status Undivided(int32_t ranks, std::string_view key, int32_t value) {
  return InvalidArgument("{} ranks cannot share {}, which is {}", ranks, key,
                         value);
}

absl::Status CheckContext(const ModelConfig& config, const LayerKind& kind,
                          const Parallelism& parallelism) {
  const int32_t team = parallelism.context_ranks;
  const int32_t heads = config.latent ? 1 : kind.kv_heads;
  if (parallelism.ContextRanksFor(heads) == team) return absl::OkStatus();
  return InvalidArgument(
      "context parallelism of {} needs a multiple of {} ranks{}, not {}", team,
      team * heads,
      config.latent ? "" : fmt::format(" (num_key_value_heads is {})", heads),
      parallelism.ranks);
}

}  // namespace

std::string Parallelism::Describe() const {
  if (ranks == 1) return "";
  return fmt::format(
      "{} {}{}", data_parallel ? "dp" : "tp", ranks,
      context_ranks > 1 ? fmt::format(" cp {}", context_ranks) : "");
}

absl::Status CheckParallelism(const ModelConfig& config,
                              const Parallelism& parallelism) {
  if (parallelism.data_parallel && !config.latent) {
    return InvalidArgument(
        "data-parallel attention is for models with latent attention, and this "
        "{} model has none",
        config.model_type);
  }
  if (parallelism.data_parallel && parallelism.context_ranks > 1) {
    return InvalidArgument(
        "attention can be data-parallel or context-parallel, but not both");
  }
  BATON_RETURN_IF_ERROR(CheckDivides(config, parallelism));
  for (int32_t layer = 0; layer < config.layers + config.mtp_layers; ++layer) {
    BATON_RETURN_IF_ERROR(
        CheckContext(config, config.KindOf(layer), parallelism));
  }
  return absl::OkStatus();
}

absl::Status CheckDivides(const ModelConfig& config,
                          const Parallelism& parallelism) {
  const int32_t ranks = parallelism.tensor_ranks();
  if (config.q_heads % ranks != 0) {
    return Undivided(ranks, "num_attention_heads", config.q_heads);
  }
  for (const int32_t width :
       {config.intermediate_size, config.experts.shared_width}) {
    if (width > 0 && width < ranks) {
      return Undivided(ranks, "the width of an MLP", width);
    }
  }
  for (int32_t layer = 0; layer < config.layers + config.mtp_layers; ++layer) {
    const LayerKind kind = config.KindOf(layer);
    if (!config.latent && kind.kv_heads % ranks != 0 &&
        ranks % kind.kv_heads != 0) {
      return Undivided(ranks, "num_key_value_heads", kind.kv_heads);
    }
    if (kind.has_experts && config.experts.count % parallelism.ranks != 0) {
      return Undivided(parallelism.ranks, "the number of routed experts",
                       config.experts.count);
    }
  }
  return absl::OkStatus();
}

Shard Shard::OfTeam(int32_t kv_heads) const {
  const int32_t team = parallelism.ContextRanksFor(kv_heads);
  return team == 1 ? *this : Shard{{parallelism.ranks / team}, rank / team};
}

kernels::Range Shard::Heads(int32_t heads) const {
  const int32_t ranks = parallelism.tensor_ranks();
  return {tensor_rank() * heads / ranks, std::max(heads / ranks, 1)};
}

kernels::Range Shard::Width(int32_t width) const {
  const int32_t ranks = parallelism.tensor_ranks();
  int32_t block = 1;
  for (const int32_t size : {kAlignment, kFourBitGroup, kernels::kFp8Block}) {
    if (width % size == 0 && width / size >= ranks) block = size;
  }
  const int32_t each = width / block / ranks;
  const int32_t spare = width / block % ranks;
  const int32_t self = tensor_rank();
  return Times({self * each + std::min(self, spare), each + (self < spare)},
               block);
}

kernels::Range Shard::Experts(int32_t experts) const {
  return Times({rank, 1}, experts / parallelism.ranks);
}

kernels::Range Shard::Columns(int32_t cols) const {
  const int32_t step = ColumnStep(cols);
  const int32_t first = step < cols ? tensor_rank() * step : 0;
  return {first, std::min(step, cols - first)};
}

int32_t Shard::ColumnStep(int32_t cols) const {
  const int32_t ranks = parallelism.tensor_ranks();
  const int32_t step = ((cols - 1) / (ranks * kAlignment) + 1) * kAlignment;
  return ranks > 1 && (ranks - 1) * step < cols ? step : cols;
}

}  // namespace baton
