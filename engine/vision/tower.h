// What every family's encoder is: patches, a linear embedding, and pre-norm
// layers in which each patch attends to all. A family supplies the weights, the
// positions and the projector.
//
// Only attention needs the whole image at once. The rest runs on slices, so
// that its wide activations take a fixed amount of memory.
#ifndef BATON_ENGINE_VISION_TOWER_H_
#define BATON_ENGINE_VISION_TOWER_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/vision/image_encoder.h"
#include "engine/vision/tower_config.h"
#include "kernels/vision_ops.h"

namespace baton {

// Up to three projections of one input, side by side.
struct TowerLinear {
  struct Part {
    const kernels::Matrix* weight = nullptr;
    kernels::Clip input;
  };

  static TowerLinear Plain(const Linear& linear) {
    return {{{linear.weight}}, linear.bias};
  }

  std::vector<Part> parts;  // One, unless they clip their input differently.
  const float* bias = nullptr;
  std::array<kernels::Clip, 3> outputs;
};

struct TowerLayer {
  kernels::Norm before_attention;
  TowerLinear qkv;
  std::array<kernels::Norm, 3> head_norms;
  TowerLinear output;
  kernels::Norm after_attention;
  kernels::Norm before_mlp;
  TowerLinear up;  // Or [gate | up].
  TowerLinear down;
  kernels::Norm after_mlp;
};

class Tower : public ImageEncoder {
 public:
  kernels::Rows Encode(kernels::Device& device, const PromptImage& image) final;

 protected:
  // What the last block has yet to add to the residual stream.
  struct Delta {
    kernels::Sums sums;
    kernels::Norm norm;
  };

  Tower(const VisionConfig& config, int32_t text_width, bool gated,
        ModelLoader& loader);

  // Finishes the embeddings of the patches from `first` on.
  virtual void Position(kernels::VisionOps& ops, const kernels::PatchGrid& grid,
                        int32_t first, kernels::Rows embedded) const = 0;
  // Turns some whole tokens' patches into their rows of `out`. It may overwrite
  // `residual` and Wide().
  virtual void Project(kernels::Ops& ops, const Delta& delta,
                       kernels::Rows residual, kernels::Rows out) const = 0;

  // `shape` is the stored tensor's, of which the first size counts outputs.
  void LoadEmbedding(const std::string& name, const std::vector<int64_t>& shape,
                     ModelLoader& loader);
  // Pairs elements `first` and `second` of a head. Along one axis they turn at
  // that of `count` frequencies which is numbered `index`.
  enum class Axis : uint8_t { kX, kY };
  void Pair(int32_t first, int32_t second, Axis axis, int32_t index,
            int32_t count);
  // Comes last. Tensors under `scopes` that nothing took are errors.
  void Finish(std::initializer_list<std::string_view> scopes,
              ModelLoader& loader);

  // Room for a slice's patches, each as wide as the MLP or the projector.
  kernels::Rows Wide(int32_t rows, int32_t cols) const {
    return {wide_, dtype_, rows, cols, cols};
  }
  // The same patches, with each token's side by side. `rows` has no gaps.
  kernels::Rows Merged(kernels::Rows rows) const;
  // out = second(gelu(first(x))), by way of Wide().
  void RunMlp(kernels::Ops& ops, kernels::Rows x, const Linear& first,
              const Linear& second, kernels::Rows out) const;

  int32_t slice_patches() const { return slice_patches_; }

  const TowerConfig config_;
  kernels::PatchFormat format_;
  Linear embedding_;
  float attention_scale_;
  std::vector<TowerLayer> layers_;

 private:
  kernels::Rows NormAndMultiply(kernels::Ops& ops, const Delta& delta,
                                kernels::Rows residual,
                                const kernels::Norm& norm,
                                const TowerLinear& linear) const;
  Delta Multiply(kernels::Ops& ops, kernels::Rows x, const TowerLinear& linear,
                 const kernels::Norm& norm) const;
  // The two sides of a layer's attention, for a slice.
  void Begin(kernels::Ops& ops, const TowerLayer& layer, const Delta& delta,
             kernels::Rows residual, int32_t first,
             const kernels::PatchHeads& heads) const;
  Delta End(kernels::Ops& ops, const TowerLayer& layer, kernels::Rows attended,
            kernels::Rows residual) const;

  const kernels::DType dtype_;
  const bool gated_;
  const int32_t token_patches_;
  int32_t slice_patches_;
  std::vector<kernels::Turn> host_turns_;
  const kernels::Turn* turns_ = nullptr;
  std::vector<std::byte> padded_embedding_;  // The device may read it in place.

  uint8_t* pixels_;
  kernels::Rows residual_;
  kernels::Rows attended_;
  kernels::PatchHeads heads_;
  kernels::Rows out_;  // In the heads' memory, which is free by then.
  kernels::Rows narrow_;
  void* wide_;
};

template <typename Family>
std::unique_ptr<ImageEncoder> LoadTower(const VisionConfig& config,
                                        int32_t text_width,
                                        ModelLoader& loader) {
  return std::make_unique<Family>(config, text_width, loader);
}

// `name` is without ".weight" and ".bias".
kernels::Norm LoadLayerNorm(const std::string& name, int32_t width, float eps,
                            ModelLoader& loader);
Linear LoadBiased(const std::string& name, int64_t outputs, int64_t inputs,
                  ModelLoader& loader);
// The first `kept` rows of each of a tensor's `groups`, in float32.
const float* LoadTable(const std::string& name, int32_t groups, int32_t rows,
                       int32_t kept, int32_t width, ModelLoader& loader);

}  // namespace baton

#endif  // BATON_ENGINE_VISION_TOWER_H_
