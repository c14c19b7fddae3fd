// What proposes the tokens that a step verifies.
#ifndef BATON_ENGINE_SPECULATION_DRAFTER_H_
#define BATON_ENGINE_SPECULATION_DRAFTER_H_

#include <cstdint>
#include <memory>

#include "engine/model/decoder.h"
#include "engine/speculation/draft_config.h"

namespace baton {

// Calls only queue work, so they can be captured in a graph.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Comes before the first op.
  virtual void AttachCache(CacheBinder&) {}

  // What it keeps of each seat's last position, a row for each. Empty if the
  // tokens are all that it needs.
  virtual kernels::Rows states() const { return {}; }

  // Makes draft number `batch.look_ahead` for each sequence, which has one row,
  // and stores it in the table. Drafts are made in order, for the same batch.
  // `sampling` has room for the logits of the target's whole vocabulary.
  virtual void Propose(kernels::Ops& ops, const kernels::Batch& batch,
                       const kernels::SampleArgs& sampling) const = 0;

  // These follow every batch of the target: the input of each of its layers,
  // and then its output, once each sequence has its final length.
  virtual void SeeLayer(kernels::Ops&, int32_t /*layer*/,
                        kernels::Rows /*input*/) const {}
  virtual void CatchUp(kernels::Ops&, const kernels::Batch&,
                       kernels::Rows /*hidden*/) const {}
};

// Null without a drafter. `loader` has just loaded `target`, and reports any
// failure. `own_weights` is the checkpoint that `draft` names, if it names one.
std::unique_ptr<Drafter> LoadDrafter(const DraftConfig& draft,
                                     const ModelConfig& config,
                                     const Decoder& target,
                                     const Checkpoint* own_weights,
                                     ModelLoader& loader);

}  // namespace baton

#endif  // BATON_ENGINE_SPECULATION_DRAFTER_H_
