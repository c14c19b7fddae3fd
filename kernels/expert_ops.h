// Mixture-of-experts. A layer is a float32 MatMul for the router's logits,
// Route, the shared experts as an ordinary MLP, and MixExperts.
#ifndef BATON_KERNELS_EXPERT_OPS_H_
#define BATON_KERNELS_EXPERT_OPS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/batch.h"
#include "kernels/device.h"

namespace baton::kernels {

struct ExpertShape {
  DType dtype = DType::kFloat32;  // Of the activations.
  int32_t experts = 0;
  int32_t top_k = 0;  // Experts for each row.
  int32_t hidden = 0;
  int32_t intermediate = 0;  // Of one expert.
  Encoding encoding = Encoding::kPlain;
  // The experts that are loaded. A route to another costs and adds nothing.
  Range held;

  constexpr int32_t held_count() const { return held.CountOf(experts); }
};

// How a row's logits choose its experts:
//  1. score = softmax or sigmoid of the logits, and rank = score + bias.
//  2. The experts form `groups` equal runs, each worth the sum of its two best
//     ranks. Only the best `top_groups` stay.
//  3. The best top_k ranks win. Their weights are their scores, divided by
//     (their sum + 1e-20) if `normalize`, times `scale`, and then times
//     their entries in `expert_scales`.
// Ties go to the lower index. NaN beats any number, so that it shows.
struct Routing {
  enum class Score : uint8_t { kSoftmax, kSigmoid };

  Score score = Score::kSoftmax;
  const float* bias = nullptr;  // [experts], or null for zeros.
  int32_t groups = 1;
  int32_t top_groups = 1;
  bool normalize = false;
  float scale = 1;
  const float* expert_scales = nullptr;  // [experts], or null for ones.
};

// The experts of each row, [rows, top_k] each, contiguous. A row's experts
// ascend; those of a padding row are all -1.
struct Routes {
  int32_t* experts = nullptr;
  float* weights = nullptr;
};

// One expert's tensors in a checkpoint.
struct HostExpert {
  HostMatrix gate;  // [intermediate, hidden]
  HostMatrix up;    // [intermediate, hidden]
  HostMatrix down;  // [hidden, intermediate]
};

struct MixArgs {
  Rows x;  // [rows, hidden]
  Routes routes;
  Gating gating;
  Rows shared;  // What the shared experts gave; its data may be null.
  // ExpertWorkspaceBytes for these rows or more, aligned to 256. It keeps
  // nothing between calls, so layers may share one.
  void* workspace = nullptr;
  Rows out;  // May be `x` or `shared`, or be float32.
};

// One layer's routed experts, in whatever form their device prefers.
class ExpertWeights {
 public:
  explicit ExpertWeights(const ExpertShape& shape)
      : shape_(shape), loaded_(shape.held_count()) {}
  ExpertWeights(const ExpertWeights&) = delete;
  ExpertWeights& operator=(const ExpertWeights&) = delete;
  virtual ~ExpertWeights() = default;

  const ExpertShape& shape() const { return shape_; }

  // Every held expert is loaded once, before Device::Prepare, as
  // Device::LoadMatrix loads a matrix. `index` counts from the first that is
  // held. False, with the device's error() set, on failure.
  bool Load(int32_t index, const HostExpert& expert);
  // Why MixExperts cannot run `args` with these weights; or empty.
  std::string Refusal(const MixArgs& args) const;

 private:
  // Load, once its arguments are checked.
  virtual bool Store(int32_t index, const HostExpert& expert) = 0;
  virtual void Fail(const std::string& cause) = 0;

  ExpertShape shape_;
  std::vector<bool> loaded_;
};

// Room for each (row, expert) pair's input or output, its intermediate values,
// and the lists that sort the pairs by expert. A device may pad widths to 64,
// and each expert's pairs to 8. For quantised experts it may pad widths to 128,
// and keep the intermediate values twice.
constexpr size_t ExpertWorkspaceBytes(const ExpertShape& shape, int32_t rows) {
  constexpr size_t kListBytes = 8;
  const size_t copies = shape.encoding == Encoding::kPlain ? 1 : 2;
  const size_t step = 64 * copies;
  const auto padded = [=](size_t cols) {
    return (cols + step - 1) / step * step;
  };
  const size_t slots = static_cast<size_t>(rows) * shape.top_k +
                       static_cast<size_t>(shape.experts) * 8;
  const size_t cols =
      padded(shape.hidden) + copies * padded(shape.intermediate);
  return slots * (cols * SizeOf(shape.dtype) + kListBytes);
}

// Why no device could run this, naming the value; or empty.
std::string Malformed(const ExpertShape& shape, const Routing& routing);

class ExpertOps {
 public:
  virtual ~ExpertOps() = default;

  // Why this device cannot run such a layer, naming the value; or empty.
  // Includes what Malformed finds.
  virtual std::string Unsupported(const ExpertShape& shape,
                                  const Routing& routing) const = 0;

  // Room for the experts, none yet loaded. Null, with the device's error() set,
  // on failure.
  virtual std::unique_ptr<ExpertWeights> NewWeights(
      const ExpertShape& shape) = 0;

  // `logits` is float32 [rows, experts]. A row whose entry in `row_seats` is
  // negative is padding, and costs MixExperts nothing; null means none is.
  virtual void Route(Rows logits, const int32_t* row_seats, int32_t top_k,
                     const Routing& routing, Routes routes) = 0;

  // An expert is GatedMatMul and then MatMul, each rounded as those are.
  // out = the sum of weight * expert(x) over the row's routes, first to last,
  // plus `shared`.
  virtual void MixExperts(const ExpertWeights& weights,
                          const MixArgs& args) = 0;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_EXPERT_OPS_H_
