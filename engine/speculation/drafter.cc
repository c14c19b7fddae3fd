#include "engine/speculation/drafter.h"

#include "engine/speculation/assistant.h"
#include "engine/speculation/layer_drafter.h"
#include "kernels/speculation_ops.h"

namespace baton {
namespace {

class NgramDrafter final : public Drafter {
 public:
  void Propose(kernels::Ops& ops, const kernels::Batch& batch,
               const kernels::SampleArgs& sampling) const override {
    ops.speculation().LookUp(batch, sampling.results);
  }
};

}  // namespace

std::unique_ptr<Drafter> LoadDrafter(const DraftConfig& draft,
                                     const ModelConfig& config,
                                     const Decoder& target,
                                     const Checkpoint* own_weights,
                                     ModelLoader& loader) {
  switch (draft.kind) {
    case DraftKind::kNone:
      break;
    case DraftKind::kNgram:
      return std::make_unique<NgramDrafter>();
    case DraftKind::kMtp:
      // Forgets that the target has passed over the layer's tensors.
      loader.Switch(loader.checkpoint());
      return LoadMtp(config, target, loader);
    case DraftKind::kEagle3:
      loader.Switch(*own_weights);
      return LoadEagle3(draft.eagle3, config, target, loader);
    case DraftKind::kAssistant:
      loader.Switch(*own_weights);
      return LoadAssistant(draft.assistant, config, target, loader);
  }
  return nullptr;
}

}  // namespace baton
