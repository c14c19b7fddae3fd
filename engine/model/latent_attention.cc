// Multi-head latent attention, over every token or over an indexer's choice.
// Ranks divide the heads. Each computes the latents and the choice for itself.
#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "engine/model/blocks.h"
#include "engine/model/context_team.h"
#include "engine/model/token_indexer.h"
#include "engine/model/workload.h"

namespace baton {
namespace {

using kernels::Rows;

constexpr float kLatentNormEps = 1e-6f;  // Whatever rms_norm_eps says.

class LatentAttention final : public AttentionBlock {
 public:
  LatentAttention(const ModelConfig& config, const LatentConfig& latent,
                  const LayerPlace& place, ModelLoader& loader)
      : number_(place.number),
        shape_(LatentShapeOf(config, latent, loader.shard())),
        query_cols_(latent.q_rank > 0 ? latent.q_rank : QueryWidth()),
        team_(config.q_heads, /*kv_heads=*/1, latent.value_dim, loader) {
    const std::string prefix = place.prefix + "self_attn.";
    const LayerKind kind = config.KindOf(place.index);
    const auto heads = [&](const char* name, int32_t size) {
      return OwnHeads(name, config.q_heads, size, /*has_bias=*/false,
                      team_.shard());
    };
    const int32_t query_size = shape_.nope_dim + shape_.rope_dim;
    std::vector<Projection> inputs = {
        latent.q_rank > 0 ? Projection{"q_a_proj", query_cols_, config.qkv_bias}
                          : heads("q_proj", query_size),
        {"kv_a_proj_with_mqa", TokenWidth(), config.qkv_bias}};
    if (kind.has_indexer()) {
      indexer_.emplace(config, prefix, loader);
      for (const Projection& input :
           TokenIndexer::InputProjections(config.index))
        inputs.push_back(input);
    }
    inputs_ = loader.Projections(prefix, inputs, place.attention_inputs);
    projected_ = loader.Activations("latents", KeptOutputs(inputs));

    if (latent.q_rank > 0) {
      query_norm_ =
          loader.Vector(prefix + "q_a_layernorm.weight", latent.q_rank);
      query_up_ = loader
                      .Projections(prefix, {heads("q_b_proj", query_size)},
                                   latent.q_rank)
                      .weight;
      query_latents_ = loader.Activations("query latents", latent.q_rank);
      queries_ = loader.Activations("queries", QueryWidth());
    }
    store_ = {
        .norm = loader.Vector(prefix + "kv_a_layernorm.weight", shape_.rank),
        .norm_eps = kLatentNormEps,
        .rope = {loader.Rotations(config.rope), latent.interleaved}};
    const Projection up =
        heads("kv_b_proj.weight", shape_.nope_dim + shape_.value_dim);
    up_ = loader.Load(
        {loader.FindMatrix(prefix + up.name, up.outputs, shape_.rank)
             .Part(up.kept)
             .Plain()});
    const kernels::Range values =
        Times(loader.shard().Heads(config.q_heads), shape_.value_dim);
    output_ = loader.Projections(
        prefix, {{"o_proj", config.hidden_size, config.output_bias}},
        int64_t{config.q_heads} * shape_.value_dim, values);
    PrepareAttend(config, kind, loader);
  }

  void AttachCache(CacheBinder& binder) override {
    const BoundRegion bound = binder.Bind(RegionKind::kLatent, number_);
    cache_ = {.data = bound.data,
              .dtype = bound.region->dtype,
              .quantization = bound.region->quantization,
              .page_stride_bytes = bound.page_stride_bytes,
              .page_size = bound.page_size,
              .rank = bound.region->head_dim,
              .rope_dim = bound.region->rope_dim,
              .dealt = team_.SlotsOf(bound)};
    if (indexer_)
      indexer_->AttachCache(binder.Bind(RegionKind::kIndexK, number_));
  }

  void Store(kernels::Ops& ops, const kernels::Batch& batch,
             Rows x) const override {
    const Rows projected = projected_.First(x.rows);
    ops.MatMul(x, *inputs_.weight, inputs_.bias, projected);
    kernels::LatentStoreArgs store = store_;
    store.latents = projected.Columns(query_cols_, TokenWidth());
    ops.latent().Store(batch, store, cache_);
    if (indexer_) indexer_->Store(ops, batch, IndexerInputs(x.rows));
  }

  void Run(kernels::Ops& ops, const kernels::Batch& batch, Rows x,
           Rows out) const override {
    Store(ops, batch, x);
    Rows queries = projected_.First(x.rows).Columns(0, query_cols_);
    if (query_up_ != nullptr) {
      const Rows latents = query_latents_.First(x.rows);
      ops.AddRmsNorm({}, queries, query_norm_, kLatentNormEps, latents);
      if (indexer_) Select(ops, batch, latents);
      queries = queries_.First(x.rows);
      ops.MatMul(latents, *query_up_, nullptr, queries);
    }
    kernels::LatentAttendArgs attend = attend_;
    attend.q = attend_.q.First(x.rows);
    attend.out = attend_.out.First(x.rows);
    attend.log_sums = team_.log_sums(x.rows);
    ops.latent().AbsorbQueries(batch, shape_, queries, *up_, store_.rope,
                               attend.q);
    ops.latent().Attend(batch, attend, cache_);
    // This is linear, so merging can follow it, when there is less to send.
    ops.latent().ExpandValues(shape_, attend.out, *up_, team_.values(x.rows));
    ops.MatMul(team_.Merge(x.rows), *output_.weight, output_.bias, out);
  }

 private:
  int32_t QueryWidth() const {
    return shape_.heads * (shape_.nope_dim + shape_.rope_dim);
  }
  int32_t TokenWidth() const { return shape_.rank + shape_.rope_dim; }

  Rows IndexerInputs(int32_t rows) const {
    const int32_t first = query_cols_ + TokenWidth();
    return projected_.First(rows).Columns(first, projected_.cols - first);
  }

  void Select(kernels::Ops& ops, const kernels::Batch& batch,
              Rows query_latents) const {
    indexer_->Select(ops, batch, IndexerInputs(query_latents.rows),
                     query_latents, selection_);
    if (!team_.deals()) return;
    ops.latent().KeepOwnKeys(batch.num_rows, cache_.dealt, selection_,
                             attend_.top_k, own_counts_);
  }

  void PrepareAttend(const ModelConfig& config, LayerKind kind,
                     ModelLoader& loader) {
    const int32_t rows = loader.limits().rows;
    attend_ = {
        .q =
            loader.Activations("absorbed queries", shape_.heads * TokenWidth()),
        .out =
            loader.Activations("attended latents", shape_.heads * shape_.rank),
        .scale =
            static_cast<float>(config.rope.softmax_factor /
                               std::sqrt(shape_.nope_dim + shape_.rope_dim))};
    if (const DeviceArena* arena = loader.arena()) {
      attend_.workspace_bytes =
          arena->device().latent().WorkspaceBytes(shape_, rows);
      attend_.workspace =
          loader.Workspace("latent attention", attend_.workspace_bytes);
    }
    if (kind.selection == Selection::kAll) return;
    // Every layer gets the same memory, so one without an indexer finds there
    // the selection of the last that has one.
    const int32_t top_k =
        std::min(config.index.top_k, loader.limits().positions);
    attend_.selection = selection_ = static_cast<int32_t*>(
        loader.Workspace("selection", sizeof(int32_t) * rows * top_k));
    attend_.selection_stride = attend_.top_k = top_k;
    if (!team_.deals()) return;
    attend_.own_counts = own_counts_ = static_cast<int32_t*>(
        loader.Workspace("own counts", sizeof(int32_t) * rows));
  }

  const int32_t number_;
  const kernels::LatentShape shape_;
  const int32_t query_cols_;
  const ContextTeam team_;
  // [queries or their latent | the token's latent | the indexer's inputs].
  Linear inputs_;
  Rows projected_;
  // Null if queries have no latent.
  const float* query_norm_ = nullptr;
  const kernels::Matrix* query_up_ = nullptr;
  Rows query_latents_;
  Rows queries_;
  std::optional<TokenIndexer> indexer_;
  int32_t* selection_ = nullptr;
  int32_t* own_counts_ = nullptr;
  kernels::LatentStoreArgs store_;
  const kernels::Matrix* up_ = nullptr;
  kernels::LatentAttendArgs attend_;
  Linear output_;
  kernels::LatentCache cache_;
};

}  // namespace

std::unique_ptr<AttentionBlock> LoadLatentAttention(const ModelConfig& config,
                                                    const LatentConfig& latent,
                                                    const LayerPlace& place,
                                                    ModelLoader& loader) {
  return std::make_unique<LatentAttention>(config, latent, place, loader);
}

}  // namespace baton
