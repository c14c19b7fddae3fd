#include "engine/model/context_team.h"

#include "common/status.h"
#include "kernels/communicator.h"

namespace baton {

ContextTeam::ContextTeam(int32_t q_heads, int32_t kv_heads, int32_t value_dim,
                         ModelLoader& loader)
    : size_(loader.shard().parallelism.ContextRanksFor(kv_heads)),
      member_(loader.shard().rank % size_),
      shard_(loader.shard().OfTeam(kv_heads)),
      communicator_(loader.communicator()),
      values_(loader.Activations("attended",
                                 shard_.Heads(q_heads).count * value_dim)) {
  if (!deals()) return;
  const int32_t heads = shard_.Heads(q_heads).count;
  log_sums_ = loader.Activations("log sums", heads, kernels::DType::kFloat32);
  received_sums_ =
      loader.Activations("received log sums", heads, kernels::DType::kFloat32);
  merged_ = loader.Activations("merged", values_.cols / size_);
}

kernels::DealtSlots ContextTeam::SlotsOf(const BoundRegion& bound) const {
  BATON_CHECK(bound.region->context_ranks == size_);
  return {bound.page_size * size_, size_, member_};
}

kernels::Rows ContextTeam::Merge(int32_t rows) const {
  if (!deals()) return values(rows);
  const kernels::Rows merged = merged_.First(rows);
  communicator_->MergeAttention(
      {values(rows), log_sums(rows), received_sums_.First(rows)}, size_,
      merged);
  return merged;
}

}  // namespace baton
