// The indexer of DeepSeek sparse attention, which picks each row's tokens.
#ifndef BATON_ENGINE_MODEL_TOKEN_INDEXER_H_
#define BATON_ENGINE_MODEL_TOKEN_INDEXER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "engine/model/blocks.h"
#include "kernels/indexer_ops.h"

namespace baton {

// Calls only queue work, so they can be captured in a graph.
class TokenIndexer {
 public:
  // What it needs of the layer's input. The attention block computes these in
  // one product with its own, and passes them in as `projected`.
  static std::vector<Projection> InputProjections(const IndexConfig& index);

  // `prefix` is that of the attention block.
  TokenIndexer(const ModelConfig& config, const std::string& prefix,
               ModelLoader& loader);

  void AttachCache(const BoundRegion& bound);
  void Store(kernels::Ops& ops, const kernels::Batch& batch,
             kernels::Rows projected) const;
  // Comes after Store. `selection` is [rows, top_k].
  void Select(kernels::Ops& ops, const kernels::Batch& batch,
              kernels::Rows projected, kernels::Rows query_latents,
              int32_t* selection) const;

 private:
  kernels::IndexerShape shape_;
  kernels::IndexKeyArgs keys_;
  const kernels::Matrix* query_up_;
  kernels::Rows queries_;
  kernels::IndexWorkspace workspace_;
  kernels::IndexCache cache_;
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_TOKEN_INDEXER_H_
