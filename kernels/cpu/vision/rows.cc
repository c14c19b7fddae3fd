// A tower's ops on single rows. They are a thousandth of its arithmetic, so
// each widens its row to float32 and works there in plain loops.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <span>

#include "kernels/cpu/vision/kernels.h"
#include "kernels/patch_rules.h"

namespace baton::kernels::cpu::vision {
namespace {

// The time that an element takes, in a matrix product's multiply-adds.
constexpr int64_t kElementCost = 64;

// Calls body(row, floats), with room for `count` floats.
template <typename Body>
void ForEachRow(Context& context, int32_t rows, int64_t count,
                const Body& body) {
  const int64_t stride = RoundUp(count, 16);
  float* scratch = context.scratch.Floats(stride * context.pool.threads());
  context.pool.For(rows, count * kElementCost, [&](int64_t row, int thread) {
    body(static_cast<int32_t>(row), scratch + thread * stride);
  });
}

std::span<float> Load(const Rows& rows, int64_t row, float* to) {
  Convert(BytesOf(rows, row), rows.dtype, to, DType::kFloat32, rows.cols);
  return {to, static_cast<size_t>(rows.cols)};
}

void Store(const float* from, const Rows& rows, int64_t row) {
  Convert(from, DType::kFloat32, BytesOf(rows, row), rows.dtype, rows.cols);
}

void Finish(std::span<float> values, const float* bias, const Clip& clip) {
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = Clipped(values[i] + (bias != nullptr ? bias[i] : 0), clip);
  }
}

std::span<float> Load(const Sums& sums, int64_t row, float* to) {
  const std::span<float> values = Load(sums.rows, row, to);
  Finish(values, sums.bias, sums.clip);
  return values;
}

void Normalize(std::span<float> values, const Norm& norm) {
  if (norm.kind == Norm::Kind::kNone) return;
  const auto size = static_cast<double>(values.size());
  if (norm.kind == Norm::Kind::kLayer) {
    double sum = 0;
    for (const float value : values) sum += value;
    for (float& value : values) value -= static_cast<float>(sum / size);
  }
  double squares = 0;
  for (const double value : values) squares += value * value;
  const auto scale =
      static_cast<float>(1 / std::sqrt(squares / size + norm.eps));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] *= scale;
    if (norm.weight != nullptr) values[i] *= norm.weight[i];
    if (norm.bias != nullptr) values[i] += norm.bias[i];
  }
}

float GeluOf(float x, Gelu gelu) {
  constexpr float kRootHalf = std::numbers::sqrt2_v<float> / 2;
  if (gelu == Gelu::kExact) return 0.5f * x * (1 + std::erf(x * kRootHalf));
  constexpr float kSlope = 4 * kRootHalf * std::numbers::inv_sqrtpi_v<float>;
  return x / (1 + std::exp(-kSlope * x * (1 + 0.044715f * x * x)));
}

void StoreElement(float value, DType dtype, void* array, int64_t index) {
  if (dtype == DType::kFloat32) {
    static_cast<float*>(array)[index] = value;
  } else {
    static_cast<uint16_t*>(array)[index] = FloatToBFloat16(value);
  }
}

}  // namespace

void CutPatches(Context& context, const Pixels& pixels,
                const PatchFormat& format, const PatchGrid& grid, int32_t first,
                Rows out) {
  ForEachRow(context, out.rows, out.cols, [&](int32_t row, float* values) {
    const PatchPlace place = PlaceOf(grid, first + row);
    for (int32_t i = 0; i < out.cols; ++i) {
      values[i] = PatchValue(pixels, format, place, i);
    }
    Store(values, out, row);
  });
}

void AddPositions(Context& context, const PositionTable& table,
                  const PatchGrid& grid, int32_t first, Rows rows) {
  ForEachRow(context, rows.rows, rows.cols, [&](int32_t row, float* values) {
    Load(rows, row, values);
    const PatchPlace place = PlaceOf(grid, first + row);
    for (int32_t number = 0; number < CountTaps(table); ++number) {
      const PositionTap tap = TapOf(table, grid, place, number);
      const float* from = table.rows + int64_t{tap.row} * rows.cols;
      for (int32_t i = 0; i < rows.cols; ++i) values[i] += tap.weight * from[i];
    }
    Store(values, rows, row);
  });
}

void AddNorm(Context& context, const Sums& delta, const Norm& delta_norm,
             Rows residual, const Norm& norm, const Clip& clip, Rows out) {
  const int64_t size = residual.cols;
  ForEachRow(context, residual.rows, 2 * size, [&](int32_t row, float* room) {
    const std::span<float> values = Load(residual, row, room);
    if (delta.rows.data != nullptr) {
      const std::span<float> added = Load(delta, row, room + size);
      Normalize(added, delta_norm);
      for (int64_t i = 0; i < size; ++i) values[i] += added[i];
      Store(room, residual, row);
      Load(residual, row, room);
    }
    Normalize(values, norm);
    Finish(values, nullptr, clip);
    Store(room, out, row);
  });
}

void Activate(Context& context, const Sums& x, Gelu gelu, const Sums& up,
              const Clip& clip, Rows out) {
  const int64_t size = out.cols;
  ForEachRow(context, out.rows, 2 * size, [&](int32_t row, float* room) {
    const std::span<float> values = Load(x, row, room);
    for (float& value : values) value = GeluOf(value, gelu);
    if (up.rows.data != nullptr) {
      const std::span<float> factors = Load(up, row, room + size);
      for (int64_t i = 0; i < size; ++i) values[i] *= factors[i];
    }
    Finish(values, nullptr, clip);
    Store(room, out, row);
  });
}

void StoreHeads(Context& context, const StoreHeadsArgs& args, int32_t first,
                const PatchHeads& heads) {
  const int64_t dim = heads.head_dim;
  const int64_t padded = heads.padded_dim();
  const Rows& qkv = args.qkv;
  ForEachRow(
      context, qkv.rows, qkv.cols + 2 * dim, [&](int32_t row, float* room) {
        const int32_t patch = first + row;
        float* cosines = room + qkv.cols;
        float* sines = cosines + dim;
        for (int64_t i = 0; i < dim; ++i) {
          const float angle =
              AngleOf(args.turns[i], PlaceOf(heads.grid, patch));
          cosines[i] = std::cos(angle);
          sines[i] = std::sin(angle);
        }
        const std::span<float> all = Load(qkv, row, room);
        for (int32_t head = 0; head < heads.heads(); ++head) {
          const int32_t role = RoleOf(heads, head);
          const std::span<float> values = all.subspan(head * dim, dim);
          Finish(values,
                 args.bias != nullptr ? args.bias + head * dim : nullptr,
                 args.clips[role]);
          Normalize(values, args.norms[role]);
          const int32_t within = role == 1 ? patch % kKeyBlock : 0;
          const int64_t start =
              head * heads.head_elements() + (patch - within) * padded + within;
          const int64_t step = role == 1 ? kKeyBlock : 1;
          for (int64_t i = 0; i < padded; ++i) {
            float value = i < dim ? values[i] : 0;
            if (i < dim && role != 2) {
              value =
                  value * cosines[i] + values[args.turns[i].partner] * sines[i];
            }
            StoreElement(value, qkv.dtype, heads.data, start + i * step);
          }
        }
      });
}

void Pool(Context& context, Rows rows, const Pooling& pooling, Rows out) {
  const int64_t count = rows.rows / out.rows;
  const int64_t size = out.cols;
  ForEachRow(context, out.rows, 2 * size, [&](int32_t row, float* sums) {
    std::fill_n(sums, size, 0.0f);
    for (int64_t part = 0; part < count; ++part) {
      const std::span<float> values =
          Load(rows, row * count + part, sums + size);
      for (int64_t i = 0; i < size; ++i) sums[i] += values[i];
    }
    for (int64_t i = 0; i < size; ++i) {
      sums[i] *= pooling.scale / static_cast<float>(count);
      if (pooling.shift != nullptr) {
        sums[i] = (sums[i] - pooling.shift[i]) * pooling.gain[i];
      }
    }
    Store(sums, out, row);
  });
}

}  // namespace baton::kernels::cpu::vision
