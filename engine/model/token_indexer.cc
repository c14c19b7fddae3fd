#include "engine/model/token_indexer.h"

#include <algorithm>

#include "engine/model/workload.h"

namespace baton {
namespace {

using kernels::Rows;

constexpr float kKeyNormEps = 1e-6f;  // Whatever rms_norm_eps says.

}  // namespace

std::vector<Projection> TokenIndexer::InputProjections(
    const IndexConfig& index) {
  return {{"indexer.wk", index.dim}, {"indexer.weights_proj", index.heads}};
}

TokenIndexer::TokenIndexer(const ModelConfig& config, const std::string& prefix,
                           ModelLoader& loader)
    : shape_(IndexerShapeOf(config, loader.dtype())),
      keys_{.norm_weight =
                loader.Vector(prefix + "indexer.k_norm.weight", shape_.dim),
            .norm_bias =
                loader.Vector(prefix + "indexer.k_norm.bias", shape_.dim),
            .norm_eps = kKeyNormEps,
            .rotations = loader.Rotations(config.rope)},
      query_up_(loader.Matrix(prefix + "indexer.wq_b.weight",
                              int64_t{shape_.heads} * shape_.dim,
                              config.latent.value_or(LatentConfig{}).q_rank)),
      queries_(loader.Activations("index queries", shape_.heads * shape_.dim)) {
  shape_.top_k = std::min(shape_.top_k, loader.limits().positions);
  // Sized for unquantised queries, which are the larger.
  workspace_.bytes = IndexWorkspaceBytes(shape_, loader.limits().rows,
                                         loader.limits().positions);
  workspace_.data = loader.Workspace("indexer", workspace_.bytes);
}

void TokenIndexer::AttachCache(const BoundRegion& bound) {
  shape_.quantization = bound.region->quantization;
  cache_ = {bound.data, bound.page_stride_bytes, bound.page_size};
}

void TokenIndexer::Store(kernels::Ops& ops, const kernels::Batch& batch,
                         Rows projected) const {
  kernels::IndexKeyArgs args = keys_;
  args.keys = projected.Columns(0, shape_.dim);
  ops.indexer().StoreKeys(batch, shape_, args, cache_);
}

void TokenIndexer::Select(kernels::Ops& ops, const kernels::Batch& batch,
                          Rows projected, Rows query_latents,
                          int32_t* selection) const {
  const Rows queries = queries_.First(projected.rows);
  ops.MatMul(query_latents, *query_up_, nullptr, queries);
  ops.indexer().Select(batch, shape_,
                       {.queries = queries,
                        .weights = projected.Columns(shape_.dim, shape_.heads),
                        .rotations = keys_.rotations},
                       cache_, workspace_, selection);
}

}  // namespace baton
