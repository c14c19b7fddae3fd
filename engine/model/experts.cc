// The feed-forward block as a mixture of experts.
#include "engine/model/blocks.h"
#include "engine/model/routed_experts.h"
#include "engine/model/workload.h"

namespace baton {
namespace {

using kernels::Rows;

class Experts final : public FeedForwardBlock {
 public:
  Experts(const ModelConfig& config, const std::string& prefix,
          ModelLoader& loader)
      : shape_(ExpertShapeOf(config, loader.dtype())),
        routing_(RoutingOf(config)),
        router_(loader.Matrix(prefix + "gate.weight", shape_.experts,
                              shape_.hidden)),
        routed_(shape_, config.gating, prefix + "experts.", loader),
        logits_(loader.Activations("router", shape_.experts,
                                   kernels::DType::kFloat32)) {
    if (config.experts.sigmoid) {
      const std::string bias = "e_score_correction_bias";
      routing_.bias = loader.ExactVector(
          prefix + (loader.Has(prefix + bias) ? bias : "gate." + bias),
          shape_.experts);
    }
    LoadSharedExperts(config, prefix + "shared_experts.", loader);
  }

  void Run(kernels::Ops& ops, const kernels::Batch& batch, Rows x,
           Rows out) const override {
    const Rows logits = logits_.First(x.rows);
    ops.MatMul(x, *router_, nullptr, logits);
    routed_.Route(ops, batch, logits, routing_);
    Rows shared;
    if (shared_) {
      shared = shared_out_.First(x.rows);
      shared_->Run(ops, batch, x, shared);
    }
    routed_.Mix(ops, x, shared, out);
  }

 private:
  void LoadSharedExperts(const ModelConfig& config, const std::string& prefix,
                         ModelLoader& loader) {
    if (config.experts.shared_width > 0) {
      shared_ =
          LoadGatedMlp(config, prefix, config.experts.shared_width, loader);
      shared_out_ = loader.Activations("shared experts", config.hidden_size);
      return;
    }
    // For none, transformers saves tensors with no elements.
    for (const char* name :
         {"gate_proj.weight", "up_proj.weight", "down_proj.weight"}) {
      const TensorMap& tensors = loader.checkpoint().tensors();
      const auto found = tensors.find(prefix + name);
      if (found != tensors.end() && found->second.bytes.empty())
        loader.Ignore(found->first);
    }
  }

  const kernels::ExpertShape shape_;
  kernels::Routing routing_;
  // First, since its shape best explains a wrong number of experts.
  const kernels::Matrix* const router_;
  const RoutedExperts routed_;
  const Rows logits_;
  std::unique_ptr<FeedForwardBlock> shared_;
  Rows shared_out_;
};

}  // namespace

std::unique_ptr<FeedForwardBlock> LoadExperts(const ModelConfig& config,
                                              const std::string& prefix,
                                              ModelLoader& loader) {
  return std::make_unique<Experts>(config, prefix, loader);
}

}  // namespace baton
