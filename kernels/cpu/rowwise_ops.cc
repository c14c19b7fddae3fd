// The ops of rowwise_ops.h. They are a small part of any step, so they are not
// vectorised by hand. One thread does the whole of a row.
#include "kernels/rowwise_ops.h"

#include <cmath>
#include <numbers>

#include "kernels/cpu/backend.h"

namespace baton::kernels::cpu {
namespace {

// The time that an element takes, in a matrix product's multiply-adds.
constexpr int64_t kElementCost = 32;

// Sets `to`'s rows to what `change(values, others)` leaves of them, in float32.
// `other` may be empty.
template <typename Change>
void ChangeRows(Context& context, Rows to, Rows other, const Change& change) {
  const size_t floats = size_t{2} * to.cols;
  float* scratch = context.scratch.Floats(floats * context.pool.threads());
  context.pool.For(
      to.rows, to.cols * kElementCost, [&](int64_t row, int thread) {
        float* values = scratch + thread * floats;
        float* others = values + to.cols;
        Convert(BytesOf(to, row), to.dtype, values, DType::kFloat32, to.cols);
        if (other.data != nullptr) {
          Convert(BytesOf(other, row), other.dtype, others, DType::kFloat32,
                  to.cols);
        }
        change(values, others);
        Convert(values, DType::kFloat32, BytesOf(to, row), to.dtype, to.cols);
      });
}

float Gelu(float x) {
  constexpr float kSlope =
      std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return x / (1 + std::exp(-2 * kSlope * (x + 0.044715f * x * x * x)));
}

class Rowwise final : public RowwiseOps {
 public:
  explicit Rowwise(Backend& backend) : backend_(backend) {}

  void Scale(Rows x, float factor) override {
    Queue(x, {}, [=](float* values, const float*) {
      for (int32_t i = 0; i < x.cols; ++i) values[i] *= factor;
    });
  }

  void AddNormed(Rows x, const float* weight, float eps, float factor,
                 Rows sum) override {
    Queue(sum, x, [=](float* sums, const float* values) {
      double squares = 0;
      for (int32_t i = 0; i < x.cols; ++i) squares += values[i] * values[i];
      const float scale =
          1 / std::sqrt(static_cast<float>(squares / x.cols) + eps);
      for (int32_t i = 0; i < x.cols; ++i) {
        sums[i] = (sums[i] + values[i] * scale * weight[i]) * factor;
      }
    });
  }

  void GeluGate(Rows gate, Rows up) override {
    Queue(gate, up, [=](float* gates, const float* ups) {
      for (int32_t i = 0; i < gate.cols; ++i)
        gates[i] = Gelu(gates[i]) * ups[i];
    });
  }

  void SoftCap(Rows logits, float cap) override {
    Queue(logits, {}, [=](float* values, const float*) {
      for (int32_t i = 0; i < logits.cols; ++i) {
        values[i] = cap * std::tanh(values[i] / cap);
      }
    });
  }

 private:
  template <typename Change>
  void Queue(Rows to, Rows other, const Change& change) {
    backend_.Queue([=, &context = backend_.context] {
      ChangeRows(context, to, other, change);
    });
  }

  Backend& backend_;
};

}  // namespace

std::unique_ptr<RowwiseOps> MakeRowwiseOps(Backend& backend) {
  return std::make_unique<Rowwise>(backend);
}

}  // namespace baton::kernels::cpu
