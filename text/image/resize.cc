#include "text/image/resize.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace baton::text {
namespace {

constexpr int kChannels = 3;
constexpr int kMaxFractionBits = 22;

// Keys's kernel, with a = -0.5.
double Cubic(double x) {
  x = std::abs(x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

// Resamples one axis in fixed point.
class Filter {
 public:
  // The source pixels that make one target pixel.
  struct Window {
    int64_t first = 0;
    int64_t count = 0;
    size_t weights = 0;  // Where its own begin.
  };

  // With `mirror`, the source is read from its far end.
  Filter(int32_t from, int32_t to, bool mirror) {
    Quantize(Weigh(from, to));
    if (!mirror) return;
    for (Window& window : windows_) {
      window.first = from - window.first - window.count;
      int16_t* own = weights_.data() + window.weights;
      std::reverse(own, own + window.count);
    }
  }

  const std::vector<Window>& windows() const { return windows_; }
  const int16_t* WeightsOf(const Window& window) const {
    return weights_.data() + window.weights;
  }
  int bits() const { return bits_; }

 private:
  std::vector<double> Weigh(int32_t from, int32_t to) {
    const double scale = static_cast<double>(from) / to;
    const double stretch = std::max(scale, 1.0);
    const double step = 1 / stretch;
    std::vector<double> weights;
    for (int32_t i = 0; i < to; ++i) {
      const double centre = scale * (i + 0.5);
      const auto edge = [&](double offset) {
        return std::clamp(
            static_cast<int32_t>(std::floor(centre + offset + 0.5)), 0, from);
      };
      const int32_t first = edge(-2 * stretch);
      const int32_t end = edge(2 * stretch);
      windows_.push_back({first, end - first, weights.size()});
      double total = 0;
      for (int32_t j = first; j < end; ++j) {
        total += weights.emplace_back(Cubic((j - centre + 0.5) * step));
      }
      for (size_t j = windows_.back().weights; j < weights.size(); ++j) {
        weights[j] /= total;
      }
    }
    return weights;
  }

  // With as many bits of fraction as leave the largest weight in 16.
  void Quantize(const std::vector<double>& weights) {
    const double largest = *std::ranges::max_element(weights);
    while (bits_ < kMaxFractionBits &&
           std::lround(std::ldexp(largest, bits_ + 1)) <= INT16_MAX) {
      ++bits_;
    }
    for (const double weight : weights) {
      weights_.push_back(
          static_cast<int16_t>(std::lround(std::ldexp(weight, bits_))));
    }
  }

  std::vector<Window> windows_;
  std::vector<int16_t> weights_;
  int bits_ = 0;
};

uint8_t ToByte(int32_t sum, int bits) {
  return static_cast<uint8_t>(
      std::clamp((sum + (1 << (bits - 1))) >> bits, 0, 255));
}

Bitmap ResizeAcross(Bitmap source, int32_t width, bool mirror) {
  if (width == source.size.width && !mirror) return source;
  const Filter filter(source.size.width, width, mirror);
  const int bits = filter.bits();
  Bitmap target({width, source.size.height}, kChannels);
  for (int32_t y = 0; y < source.size.height; ++y) {
    const uint8_t* row = source.Row(y);
    uint8_t* out = target.Row(y);
    for (const Filter::Window& window : filter.windows()) {
      const uint8_t* in = row + window.first * kChannels;
      const int16_t* weights = filter.WeightsOf(window);
      int32_t sums[kChannels] = {};
      for (int64_t j = 0; j < window.count; ++j, in += kChannels) {
        for (int c = 0; c < kChannels; ++c) sums[c] += in[c] * weights[j];
      }
      for (const int32_t sum : sums) *out++ = ToByte(sum, bits);
    }
  }
  return target;
}

Bitmap ResizeDown(Bitmap source, int32_t height, bool mirror) {
  if (height == source.size.height && !mirror) return source;
  const Filter filter(source.size.height, height, mirror);
  const int bits = filter.bits();
  Bitmap target({source.size.width, height}, kChannels);
  const int64_t length = source.row_bytes();
  std::vector<int32_t> buffer(length);
  int32_t* sums = buffer.data();
  for (int32_t y = 0; y < height; ++y) {
    const Filter::Window& window = filter.windows()[y];
    std::fill_n(sums, length, 0);
    for (int64_t j = 0; j < window.count; ++j) {
      const uint8_t* in = source.Row(window.first + j);
      const int16_t weight = filter.WeightsOf(window)[j];
      for (int64_t i = 0; i < length; ++i) sums[i] += in[i] * weight;
    }
    uint8_t* out = target.Row(y);
    for (int64_t i = 0; i < length; ++i) out[i] = ToByte(sums[i], bits);
  }
  return target;
}

Bitmap Transposed(const Bitmap& source) {
  Bitmap target({source.size.height, source.size.width}, kChannels);
  uint8_t* out = target.Row(0);
  for (int64_t x = 0; x < source.size.width; ++x) {
    for (int64_t y = 0; y < source.size.height; ++y) {
      out = std::copy_n(source.Row(y) + x * kChannels, kChannels, out);
    }
  }
  return target;
}

}  // namespace

// Each pass rounds to bytes, so their order matters: the upright image's rows
// come first. Transposing last spares a copy at full size.
Bitmap Resize(Bitmap bitmap, Orientation orientation, ImageSize size) {
  if (!orientation.transpose) {
    bitmap = ResizeAcross(std::move(bitmap), size.width, orientation.mirror_x);
    return ResizeDown(std::move(bitmap), size.height, orientation.mirror_y);
  }
  bitmap = ResizeDown(std::move(bitmap), size.width, orientation.mirror_y);
  return Transposed(
      ResizeAcross(std::move(bitmap), size.height, orientation.mirror_x));
}

}  // namespace baton::text
