#include "engine/speculation/assistant.h"

#include <vector>

#include "common/status.h"
#include "kernels/speculation_ops.h"

namespace baton {
namespace {

using kernels::Rows;

constexpr char kEmbeddings[] = "model.embed_tokens.weight";
constexpr char kHead[] = "lm_head.weight";
constexpr char kOrdering[] = "masked_embedding.token_ordering";

const int32_t* LoadOrdering(int32_t vocab_size, ModelLoader& loader) {
  loader.Ignore(kOrdering);
  const absl::StatusOr<std::vector<int64_t>> stored =
      loader.checkpoint().GetIntegers(kOrdering, vocab_size);
  loader.Fail(stored.status());
  if (!stored.ok()) return nullptr;
  std::vector<int32_t> tokens;
  for (const int64_t token : *stored) {
    if (token < 0 || token >= vocab_size) {
      loader.Fail(
          InvalidArgument("{} holds {}, which is outside the vocabulary of {}",
                          kOrdering, token, vocab_size));
      return nullptr;
    }
    tokens.push_back(static_cast<int32_t>(token));
  }
  DeviceArena* arena = loader.arena();
  return arena != nullptr ? arena->Copy<int32_t>(tokens) : nullptr;
}

// Scores every token, or only those of the best clusters.
class Head {
 public:
  Head(const AssistantConfig& config, ModelLoader& loader) {
    const ModelConfig& model = config.model;
    // Its embeddings have no other use: it reads the target's.
    const bool tied = model.tied_embeddings && !loader.Has(kHead);
    loader.Ignore(kEmbeddings);
    const Weights weights = loader.FindMatrix(
        tied ? kEmbeddings : kHead, model.vocab_size, model.hidden_size);
    if (config.clusters == 0) {
      all_ = {weights, loader};
      return;
    }
    // Few of its rows are read, and any may be, so every rank has them all.
    head_.weights = loader.Load({weights});
    head_.tokens = LoadOrdering(model.vocab_size, loader);
    head_.chosen = config.chosen_clusters;
    centroids_ = loader.Matrix("masked_embedding.centroids.weight",
                               config.clusters, model.hidden_size);
    scores_ = loader.Activations("draft_clusters", config.clusters,
                                 kernels::DType::kFloat32);
  }

  void Run(kernels::Ops& ops, Rows x, Rows logits) const {
    if (centroids_ == nullptr) return all_.Run(ops, x, logits);
    const Rows scores = scores_.First(x.rows);
    ops.MatMul(x, *centroids_, nullptr, scores);
    ops.speculation().ScoreClusters(x, scores, head_, logits);
  }

 private:
  OutputHead all_;  // Without clusters.
  kernels::ClusteredHead head_;
  const kernels::Matrix* centroids_ = nullptr;
  Rows scores_;
};

class AssistantDrafter final : public Drafter {
 public:
  AssistantDrafter(const AssistantConfig& assistant, int32_t width,
                   const Decoder& target, ModelLoader& loader)
      : target_(target),
        joined_(loader.Activations("draft_joined", 2 * width)),
        residual_(
            loader.Activations("draft_residual", assistant.model.hidden_size)),
        hidden_(loader.Activations("draft_spare", residual_.cols)),
        join_(loader.Matrix("pre_projection.weight", residual_.cols,
                            joined_.cols)),
        next_state_(
            loader.Matrix("post_projection.weight", width, residual_.cols)),
        final_norm_(assistant.model, "model.norm", loader),
        head_(assistant, loader) {
    const ModelConfig& model = assistant.model;
    for (int32_t i = 0; i < model.layers; ++i) {
      layers_.emplace_back(model,
                           LayerPlace{.prefix = Decoder::LayerPrefix(model, i),
                                      .index = i,
                                      .attention_inputs = model.hidden_size,
                                      .rope_offset = 1},
                           loader);
    }
    if (DeviceArena* arena = loader.arena()) {
      const int32_t seqs = loader.limits().seqs;
      states_ = arena->Rows(loader.dtype(), seqs, width);
      row_seats_ = arena->Array<int32_t>(seqs);
      row_positions_ = arena->Array<int32_t>(seqs);
    }
    loader.Fail(loader.Finish({""}));
  }

  void AttachCache(CacheBinder& binder) override {
    for (DecoderLayer& layer : layers_) layer.AttachCache(binder);
  }

  Rows states() const override { return states_; }

  void Propose(kernels::Ops& ops, const kernels::Batch& batch,
               const kernels::SampleArgs& sampling) const override {
    const Rows joined = joined_.First(batch.num_rows);
    const Rows residual = residual_.First(batch.num_rows);
    const Rows hidden = hidden_.First(batch.num_rows);
    const Rows state = joined.Columns(states_.cols, states_.cols);
    if (batch.look_ahead == 0) {
      ops.speculation().ShiftRows(batch, states_, states_, state);
    }
    target_.Embed(ops, batch, joined.Columns(0, states_.cols));
    ops.MatMul(joined, *join_, nullptr, residual);

    const kernels::Batch cached = AtLastCached(ops, batch);
    Rows delta;
    for (const DecoderLayer& layer : layers_) {
      layer.input_norm().AddAndRun(ops, delta, residual, hidden);
      delta = layer.Run(ops, cached, hidden, residual, hidden);
    }
    final_norm_.AddAndRun(ops, delta, residual, hidden);

    ops.MatMul(hidden, *next_state_, nullptr, state);
    head_.Run(ops, hidden, sampling.logits);
    ops.Sample(batch, sampling);
  }

  void CatchUp(kernels::Ops& ops, const kernels::Batch& batch,
               Rows hidden) const override {
    ops.speculation().CarryRows(batch, hidden, states_);
  }

 private:
  // At every depth, a query sees the keys that the target's last row saw. It is
  // rotated as the row after that.
  kernels::Batch AtLastCached(kernels::Ops& ops, kernels::Batch batch) const {
    batch.looks_back = true;
    batch.first_key = 0;
    batch.row_seats = row_seats_;
    batch.row_positions = row_positions_;
    ops.BeginStep(batch);
    return batch;
  }

  const Decoder& target_;
  const Rows joined_;  // [the token's embedding | the state before it]
  const Rows residual_;
  const Rows hidden_;
  const kernels::Matrix* const join_;
  const kernels::Matrix* const next_state_;
  const RmsNorm final_norm_;
  const Head head_;
  std::vector<DecoderLayer> layers_;
  Rows states_;
  int32_t* row_seats_ = nullptr;
  int32_t* row_positions_ = nullptr;
};

}  // namespace

std::unique_ptr<Drafter> LoadAssistant(const AssistantConfig& assistant,
                                       const ModelConfig& config,
                                       const Decoder& target,
                                       ModelLoader& loader) {
  return std::make_unique<AssistantDrafter>(assistant, config.hidden_size,
                                            target, loader);
}

}  // namespace baton
