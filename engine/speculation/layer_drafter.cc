#include "engine/speculation/layer_drafter.h"

#include "kernels/speculation_ops.h"
#include "kernels/vision_ops.h"

namespace baton {

using kernels::Rows;

LayerDrafter::LayerDrafter(const ModelConfig& config, const LayerPlace& place,
                           ModelLoader& loader)
    : layer_(config, place, loader),
      work_{
          .state = loader.Activations("draft_state", config.hidden_size),
          .spare = loader.Activations("draft_spare", config.hidden_size),
          .residual = loader.Activations("draft_residual", config.hidden_size),
          .joined =
              loader.Activations("draft_joined", 2 * config.hidden_size)} {
  if (DeviceArena* arena = loader.arena()) {
    states_ =
        arena->Rows(loader.dtype(), loader.limits().seqs, config.hidden_size);
  }
}

LayerDrafter::Work LayerDrafter::WorkFor(const kernels::Batch& batch) const {
  const int32_t rows = batch.num_rows;
  return {work_.state.First(rows), work_.spare.First(rows),
          work_.residual.First(rows), work_.joined.First(rows)};
}

void LayerDrafter::Propose(kernels::Ops& ops, const kernels::Batch& batch,
                           const kernels::SampleArgs& sampling) const {
  const Work work = WorkFor(batch);
  if (batch.look_ahead == 0) {
    ops.speculation().ShiftRows(batch, states_, states_, work.state);
  }
  embeddings_.Run(ops, batch, work.spare);
  layer_.Run(ops, batch, Join(ops, work), work.residual, work.spare);
  kernels::SampleArgs args = sampling;
  args.logits = sampling.logits.Columns(0, head_.tokens());
  args.shortlist = shortlist_;
  head_.Run(ops, Finish(ops, work), args.logits);
  ops.Sample(batch, args);
}

// A slot's contents depend only on the layer's input, so the slots that drafts
// filled from guessed states are rewritten without running the layer.
void LayerDrafter::CatchUp(kernels::Ops& ops, const kernels::Batch& batch,
                           Rows hidden) const {
  const Work work = WorkFor(batch);
  const Rows states = StatesOf(ops, hidden, work.spare);
  ops.speculation().ShiftRows(batch, states, states_, work.state);
  ops.speculation().CarryRows(batch, states, states_);
  embeddings_.Run(ops, batch, work.spare);
  // A head of another width keeps the id that stands in for an image's.
  if (batch.num_images > 0 && batch.image_rows.cols == work.spare.cols) {
    ops.vision().PlaceImages(batch, work.spare);
  }
  layer_.Store(ops, batch, Join(ops, work));
}

}  // namespace baton
