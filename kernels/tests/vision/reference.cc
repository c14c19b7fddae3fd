#include "kernels/tests/vision/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace baton::kernels::test::vision {
namespace {

struct Place {
  int x;
  int y;
};

std::vector<Place> PlacesOf(const PatchGrid& grid) {
  std::vector<Place> places;
  for (int top = 0; top < grid.height; top += grid.merge) {
    for (int left = 0; left < grid.width; left += grid.merge) {
      for (int y = top; y < top + grid.merge; ++y) {
        for (int x = left; x < left + grid.merge; ++x) places.push_back({x, y});
      }
    }
  }
  return places;
}

// The share of each of `side` entries in entry `index` of `size`.
std::vector<double> CubicShares(int index, int size, int side) {
  std::vector<double> shares(side);
  const double source = (index + 0.5) * side / size - 0.5;
  for (int i = -3; i < side + 3; ++i) {
    const double d = std::abs(source - i);
    if (d >= 2) continue;
    shares[std::clamp(i, 0, side - 1)] +=
        d <= 1 ? 1.25 * d * d * d - 2.25 * d * d + 1
               : -0.75 * (d * d * d - 5 * d * d + 8 * d - 4);
  }
  return shares;
}

Tensor Turned(const Tensor& head, const Turn* turns, const PatchGrid& grid) {
  Tensor out = head;
  int row = 0;
  for (const auto [x, y] : PlacesOf(grid)) {
    for (int i = 0; i < head.cols; ++i) {
      const double angle =
          x * double{turns[i].per_x} + y * double{turns[i].per_y};
      out[row][i] =
          static_cast<float>(head[row][i] * std::cos(angle) +
                             head[row][turns[i].partner] * std::sin(angle));
    }
    ++row;
  }
  return out;
}

}  // namespace

Tensor Patches(const Pixels& pixels, const PatchFormat& format,
               const PatchGrid& grid, int cols) {
  Tensor out(grid.patches(), cols);
  const int side = format.side;
  int row = 0;
  for (const Place& place : PlacesOf(grid)) {
    for (int plane = 0; plane < 3 * format.frames; ++plane) {
      const int channel = plane / format.frames;
      for (int i = 0; i < side * side; ++i) {
        const int x = place.x * side + i % side;
        const int y = place.y * side + i / side;
        float byte = 0;
        if (x < pixels.width && y < pixels.height) {
          byte = pixels.bytes[(y * pixels.width + x) * 3 + channel];
        }
        out[row]
           [format.channels_last ? 3 * i + channel : plane * side * side + i] =
               byte * format.scale[channel] + format.offset[channel];
      }
    }
    ++row;
  }
  return out;
}

Tensor Positions(const PositionTable& table, const PatchGrid& grid, int cols) {
  Tensor out(grid.patches(), cols);
  int row = 0;
  const auto add = [&](int entry, double share) {
    for (int i = 0; i < cols; ++i) {
      out[row][i] += static_cast<float>(share * table.rows[entry * cols + i]);
    }
  };
  for (const auto [x, y] : PlacesOf(grid)) {
    if (table.is_square) {
      const std::vector<double> xs = CubicShares(x, grid.width, table.side);
      const std::vector<double> ys = CubicShares(y, grid.height, table.side);
      for (int i = 0; i < table.side * table.side; ++i) {
        add(i, ys[i / table.side] * xs[i % table.side]);
      }
    } else {
      add(x, 1);
      add(table.side + y, 1);
    }
    ++row;
  }
  return out;
}

Tensor Finished(Tensor sums, const float* bias, const Clip& clip) {
  for (size_t i = 0; i < sums.values.size(); ++i) {
    if (bias != nullptr) sums.values[i] += bias[i % sums.cols];
    sums.values[i] = std::clamp(sums.values[i], clip.low, clip.high);
  }
  return sums;
}

Tensor Normed(Tensor rows, const Norm& norm) {
  if (norm.kind == Norm::Kind::kNone) return rows;
  for (int row = 0; row < rows.rows; ++row) {
    float* values = rows[row];
    double mean = 0;
    for (int i = 0; norm.kind == Norm::Kind::kLayer && i < rows.cols; ++i) {
      mean += double{values[i]} / rows.cols;
    }
    double variance = 0;
    for (int i = 0; i < rows.cols; ++i) {
      variance += (values[i] - mean) * (values[i] - mean) / rows.cols;
    }
    for (int i = 0; i < rows.cols; ++i) {
      double value = (values[i] - mean) / std::sqrt(variance + norm.eps);
      if (norm.weight != nullptr) value *= norm.weight[i];
      if (norm.bias != nullptr) value += norm.bias[i];
      values[i] = static_cast<float>(value);
    }
  }
  return rows;
}

Tensor Added(Tensor rows, const Tensor& added) {
  for (size_t i = 0; i < rows.values.size(); ++i) {
    rows.values[i] += added.values[i];
  }
  return rows;
}

Tensor Activated(Tensor rows, Gelu gelu, const Tensor& up) {
  for (size_t i = 0; i < rows.values.size(); ++i) {
    const double x = rows.values[i];
    const double curve = gelu == Gelu::kExact
                             ? std::erf(x / std::sqrt(2.0))
                             : std::tanh(std::sqrt(2 / std::numbers::pi) *
                                         (x + 0.044715 * x * x * x));
    rows.values[i] = static_cast<float>(x * (1 + curve) / 2) *
                     (up.rows == 0 ? 1 : up.values[i]);
  }
  return rows;
}

Tensor Pooled(const Tensor& rows, int count, const Pooling& pooling) {
  Tensor out(rows.rows / count, rows.cols);
  for (int row = 0; row < out.rows; ++row) {
    for (int i = 0; i < out.cols; ++i) {
      double value = 0;
      for (int part = row * count; part < (row + 1) * count; ++part) {
        value += double{rows[part][i]} * pooling.scale / count;
      }
      if (pooling.shift != nullptr) {
        value = (value - pooling.shift[i]) * pooling.gain[i];
      }
      out[row][i] = static_cast<float>(value);
    }
  }
  return out;
}

Tensor Attended(const Tensor& qkv, const StoreHeadsArgs& args,
                const PatchHeads& heads, float scale, DType dtype) {
  const int dim = heads.head_dim;
  const auto stored = [&](int role, int head) {
    const int first = head * dim;
    const Tensor values =
        Normed(Finished(qkv.ColumnRange(first, dim),
                        args.bias != nullptr ? args.bias + first : nullptr,
                        args.clips[role]),
               args.norms[role]);
    return (role == 2 ? values : Turned(values, args.turns, heads.grid))
        .RoundedTo(dtype);
  };
  Tensor out(qkv.rows, heads.q_heads * dim);
  for (int head = 0; head < heads.q_heads; ++head) {
    const int key_head = heads.q_heads + head * heads.kv_heads / heads.q_heads;
    const Tensor q = stored(0, head);
    const Tensor k = stored(1, key_head);
    const Tensor v = stored(2, key_head + heads.kv_heads);
    for (int row = 0; row < qkv.rows; ++row) {
      std::vector<double> sums(dim);
      double total = 0;
      for (int key = 0; key < qkv.rows; ++key) {
        double score = 0;
        for (int i = 0; i < dim; ++i) score += double{q[row][i]} * k[key][i];
        const double weight = std::exp(score * scale);
        total += weight;
        for (int i = 0; i < dim; ++i) sums[i] += weight * v[key][i];
      }
      for (int i = 0; i < dim; ++i) {
        out[row][head * dim + i] = static_cast<float>(sums[i] / total);
      }
    }
  }
  return out;
}

}  // namespace baton::kernels::test::vision
