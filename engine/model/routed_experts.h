// One layer's routed experts, without the router that chooses among them.
// Each rank holds an equal run of them.
#ifndef BATON_ENGINE_MODEL_ROUTED_EXPERTS_H_
#define BATON_ENGINE_MODEL_ROUTED_EXPERTS_H_

#include <string>

#include "engine/model/model_loader.h"
#include "kernels/communicator.h"
#include "kernels/expert_ops.h"

namespace baton {

class RoutedExperts {
 public:
  // Loads the shard's, in the encoding that they turn out to have.
  // `prefix` ends in "experts.".
  RoutedExperts(const kernels::ExpertShape& shape,
                const kernels::Gating& gating, const std::string& prefix,
                ModelLoader& loader);

  // Layers share the memory for routes, so no other's Route comes before Mix.
  void Route(kernels::Ops& ops, const kernels::Batch& batch,
             kernels::Rows logits, const kernels::Routing& routing) const;
  // As MixExperts. `shared` may have no data. Tensor-parallel ranks each get a
  // part of the sum. Data-parallel ones, which all bring equally many rows, get
  // the whole for their own.
  void Mix(kernels::Ops& ops, kernels::Rows x, kernels::Rows shared,
           kernels::Rows out) const;

 private:
  void PrepareTraffic(ModelLoader& loader);
  void MixForAllRanks(kernels::Ops& ops, kernels::Rows x, kernels::Rows shared,
                      kernels::Rows out) const;

  kernels::ExpertShape shape_;
  const kernels::ExpertWeights* weights_ = nullptr;
  kernels::MixArgs mix_;

  // Set under data parallelism.
  kernels::Communicator* ranks_ = nullptr;
  kernels::ExpertTraffic traffic_;
  kernels::Rows received_;
  int32_t most_rows_ = 0;  // That mix_.workspace has room for.
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_ROUTED_EXPERTS_H_
