// One attention layer's part in context parallelism.
//
// A team is the consecutive ranks that would each hold a copy of the same KV
// head, and that hold a share of its slots instead (kernels/dealt_slots.h).
// Each member projects the queries of the whole team, which saves gathering
// them, and attends to its own slots. Merging then leaves it its own heads.
#ifndef BATON_ENGINE_MODEL_CONTEXT_TEAM_H_
#define BATON_ENGINE_MODEL_CONTEXT_TEAM_H_

#include <cstdint>

#include "engine/cache/cache_binder.h"
#include "engine/model/model_loader.h"
#include "kernels/dealt_slots.h"

namespace baton {

// A team of one, which is the usual case, costs no memory and no op.
class ContextTeam {
 public:
  // The counts are the model's. A head's result is `value_dim` wide.
  ContextTeam(int32_t q_heads, int32_t kv_heads, int32_t value_dim,
              ModelLoader& loader);

  bool deals() const { return size_ > 1; }
  // Has the heads that this rank attends with.
  const Shard& shard() const { return shard_; }
  kernels::DealtSlots SlotsOf(const BoundRegion& bound) const;

  // Where attention leaves its results for those heads.
  kernels::Rows values(int32_t rows) const { return values_.First(rows); }
  kernels::Rows log_sums(int32_t rows) const { return log_sums_.First(rows); }

  // Returns attention over all keys for this rank's own heads. Every rank of
  // the group calls it.
  kernels::Rows Merge(int32_t rows) const;

 private:
  const int32_t size_;
  const int32_t member_;
  const Shard shard_;
  kernels::Communicator* const communicator_;
  const kernels::Rows values_;
  // Without data in a team of one.
  kernels::Rows log_sums_;
  kernels::Rows received_sums_;
  kernels::Rows merged_;
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_CONTEXT_TEAM_H_
