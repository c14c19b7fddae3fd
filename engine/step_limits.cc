#include "engine/step_limits.h"

#include <algorithm>
#include <bit>

#include "common/status.h"
#include "engine/model/workload.h"

namespace baton {
namespace {

// With this many rows the head is bound by arithmetic, so logits can be made a
// slice at a time for nothing.
constexpr int32_t kLogitRows = 256;

constexpr int32_t kMaxPromptGraphRows = 1024;
// In a graph an indexer's work is cut up as if every context were the longest,
// which costs more the more rows there are.
constexpr int32_t kMaxIndexedGraphRows = 256;

}  // namespace

int32_t MaxSamples(const Plan& plan) {
  return plan.max_running * (1 + plan.draft.tokens);
}

int64_t MaskWordsOf(const Plan& plan) {
  return int64_t{MaxSamples(plan)} * kernels::MaskWords(plan.config.vocab_size);
}

StepLimits LimitsOf(const Plan& plan) {
  return {
      .rows = plan.PromptRows() + MaxSamples(plan),
      .seqs = plan.max_running,
      .logit_rows = std::clamp(kLogitRows, plan.max_running, MaxSamples(plan)),
      .positions = static_cast<int32_t>(plan.SlotsPerRequest())};
}

kernels::Workload WorkloadOf(const Plan& plan) {
  kernels::Workload workload{.dtype = plan.dtype,
                             .max_rows = LimitsOf(plan).rows,
                             .max_seqs = plan.max_running,
                             .vocab_size = plan.config.vocab_size};
  AddToWorkload(plan.config, plan.shard, workload);
  if (const ModelConfig* drafter = plan.draft.OwnModel()) {
    AddToWorkload(*drafter, plan.shard, workload);
  }
  return workload;
}

std::vector<int32_t> GraphSizes(int32_t most) {
  std::vector<int32_t> sizes;
  for (int32_t size = 1; size < most;) {
    sizes.push_back(size);
    const auto quarter =
        static_cast<int32_t>(std::bit_floor<uint32_t>(size) / 4);
    size += std::min(size, std::max(16, quarter));
  }
  sizes.push_back(most);
  return sizes;
}

std::vector<int32_t> PromptGraphSizes(const Plan& plan) {
  std::vector<int32_t> sizes = GraphSizes(std::min(
      LimitsOf(plan).rows, plan.config.index.heads > 0 ? kMaxIndexedGraphRows
                                                       : kMaxPromptGraphRows));
  std::erase(sizes, 1);
  return sizes;
}

absl::StatusOr<std::unique_ptr<kernels::Graph>> CaptureGraph(
    kernels::Device& device, const std::function<void()>& body) {
  std::unique_ptr<kernels::Graph> graph = device.Capture(body);
  if (!graph) return Internal("cannot capture a graph: {}", device.error());
  return graph;
}

}  // namespace baton
