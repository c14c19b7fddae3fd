// What MTP and EAGLE-3 share: one decoder layer with a cache of its own, which
// reads a state of the target's beside the token that follows it.
//
// The state of position p - 1 and the token at p go to slot p, one slot later
// than where the drafters were trained to put them. Rotary attention sees only
// distances, so the result is the same, but a page then depends on no token
// after its end and can be shared. Slot 0 has no state, and is masked.
#ifndef BATON_ENGINE_SPECULATION_LAYER_DRAFTER_H_
#define BATON_ENGINE_SPECULATION_LAYER_DRAFTER_H_

#include <memory>

#include "engine/speculation/drafter.h"

namespace baton {

class LayerDrafter : public Drafter {
 public:
  void AttachCache(CacheBinder& binder) final { layer_.AttachCache(binder); }
  kernels::Rows states() const final { return states_; }
  void Propose(kernels::Ops& ops, const kernels::Batch& batch,
               const kernels::SampleArgs& sampling) const final;
  void CatchUp(kernels::Ops& ops, const kernels::Batch& batch,
               kernels::Rows hidden) const final;

 protected:
  // One batch's activations, of the hidden size each.
  struct Work {
    kernels::Rows state;
    kernels::Rows spare;  // Starts with the token's embedding.
    kernels::Rows residual;
    kernels::Rows joined;  // Twice as wide.
  };

  LayerDrafter(const ModelConfig& config, const LayerPlace& place,
               ModelLoader& loader);

  // The state that each of the target's rows leaves. It may be `spare`.
  virtual kernels::Rows StatesOf(kernels::Ops& ops, kernels::Rows hidden,
                                 kernels::Rows spare) const = 0;
  // Starts the residual stream, and returns the input of the layer's attention.
  virtual kernels::Rows Join(kernels::Ops& ops, const Work& work) const = 0;
  // Adds `work.spare` to the stream. Leaves the next draft's state, and returns
  // the input of the head.
  virtual kernels::Rows Finish(kernels::Ops& ops, const Work& work) const = 0;

  const RmsNorm& input_norm() const { return layer_.input_norm(); }

  // Set by the derived class's constructor.
  TokenEmbeddings embeddings_;
  OutputHead head_;
  kernels::Shortlist shortlist_;

 private:
  Work WorkFor(const kernels::Batch& batch) const;

  DecoderLayer layer_;
  const Work work_;
  kernels::Rows states_;
};

std::unique_ptr<Drafter> LoadMtp(const ModelConfig& config,
                                 const Decoder& target, ModelLoader& loader);
std::unique_ptr<Drafter> LoadEagle3(const Eagle3Config& eagle3,
                                    const ModelConfig& config,
                                    const Decoder& target, ModelLoader& loader);

}  // namespace baton

#endif  // BATON_ENGINE_SPECULATION_LAYER_DRAFTER_H_
