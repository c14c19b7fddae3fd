#include "kernels/tests/latent/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <string>

#include "kernels/fp8.h"

namespace baton::kernels::test::latent {
namespace {

void Rotate(const float* from, const float* rotation, int rope_dim,
            bool interleaved, float* to) {
  const int half = rope_dim / 2;
  for (int i = 0; i < half; ++i) {
    const int x = interleaved ? 2 * i : i;
    const int y = interleaved ? x + 1 : x + half;
    const double cos = rotation[i];
    const double sin = rotation[half + i];
    to[x] = from[x] * cos - from[y] * sin;
    to[y] = from[y] * cos + from[x] * sin;
  }
}

double Dot(const float* a, const float* b, int size) {
  return std::inner_product(a, a + size, b, 0.0, std::plus(),
                            std::multiplies<double>());
}

}  // namespace

int32_t TokenBytes(const LatentCache& format) {
  return LatentBytesPerToken(format.rank, format.rope_dim, format.dtype,
                             format.quantization);
}

std::vector<uint8_t> Encode(const LatentCache& format, const Tensor& tokens) {
  const size_t size = TokenBytes(format);
  std::vector<uint8_t> bytes(tokens.rows * size);
  if (format.quantization == Quantization::kNone) {
    Convert(tokens[0], DType::kFloat32, bytes.data(), format.dtype,
            tokens.values.size());
    return bytes;
  }
  for (int row = 0; row < tokens.rows; ++row) {
    const float* values = tokens[row];
    uint8_t* token = &bytes[row * size];
    for (int first = 0; first < format.rank; first += kLatentScaleGroup) {
      const int end = std::min(first + kLatentScaleGroup, format.rank);
      float scale = 0x1p-100f;
      for (int i = first; i < end; ++i) {
        while (std::abs(values[i]) > scale * kFp8Max) scale *= 2;
      }
      std::memcpy(token + LatentScalesOffset(format.rank) +
                      first / kLatentScaleGroup * sizeof(scale),
                  &scale, sizeof(scale));
      for (int i = first; i < end; ++i) {
        token[i] = FloatToFp8(values[i] / scale);
      }
    }
    Convert(values + format.rank, DType::kFloat32,
            token + LatentRopeOffset(format.rank), DType::kBFloat16,
            format.rope_dim);
  }
  return bytes;
}

Tensor Decode(const LatentCache& format, const std::vector<uint8_t>& bytes) {
  const size_t size = TokenBytes(format);
  Tensor tokens(bytes.size() / size, format.rank + format.rope_dim);
  if (format.quantization == Quantization::kNone) {
    Convert(bytes.data(), format.dtype, tokens[0], DType::kFloat32,
            tokens.values.size());
    return tokens;
  }
  for (int row = 0; row < tokens.rows; ++row) {
    const uint8_t* token = &bytes[row * size];
    const auto* scales =
        reinterpret_cast<const float*>(token + LatentScalesOffset(format.rank));
    for (int i = 0; i < format.rank; ++i) {
      tokens[row][i] = Fp8ToFloat(token[i]) * scales[i / kLatentScaleGroup];
    }
    Convert(token + LatentRopeOffset(format.rank), DType::kBFloat16,
            tokens[row] + format.rank, DType::kFloat32, format.rope_dim);
  }
  return tokens;
}

Pool::Pool(Rig& rig, const Sequences& sequences, const LatentCache& format)
    : rig_(rig),
      sequences_(sequences),
      cache_(format),
      pages_(rig.Get(sequences.table().pages,
                     sequences.num_seats() * sequences.table().pages_stride)) {
  cache_.page_stride_bytes = int64_t{2} * cache_.page_size * TokenBytes(format);
  for (const int32_t page : pages_) {
    if (page == kGarbage) continue;
    bytes_ = std::max(bytes_, (page + 1) * cache_.page_stride_bytes);
  }
  memory_ = rig.Poisoned<uint8_t>(bytes_);
  cache_.data = memory_ + cache_.page_stride_bytes / 2;
}

bool Pool::Holds(int position) const {
  return position / cache_.page_size % cache_.dealt.team == cache_.dealt.member;
}

int64_t Pool::OffsetOf(int seq, int position) const {
  const int32_t page =
      pages_[sequences_.seat(seq) * sequences_.table().pages_stride +
             position / cache_.page_size / cache_.dealt.team];
  return page * cache_.page_stride_bytes + cache_.page_stride_bytes / 2 +
         int64_t{position % cache_.page_size} * TokenBytes(cache_);
}

void Pool::Write(int seq, const std::vector<uint8_t>& encoded, int count) {
  const size_t size = TokenBytes(cache_);
  for (int first = 0; first < count; first += cache_.page_size) {
    if (!Holds(first)) continue;
    rig_.device().Upload(&encoded[first * size], memory_ + OffsetOf(seq, first),
                         std::min(cache_.page_size, count - first) * size);
  }
}

std::vector<uint8_t> Pool::Read(const std::vector<int>& firsts,
                                const std::vector<int>& ends) {
  std::vector<uint8_t> image = rig_.Get(memory_, bytes_);
  std::vector<uint8_t> taken;
  for (size_t seq = 0; seq < firsts.size(); ++seq) {
    for (int position = firsts[seq]; position < ends[seq]; ++position) {
      if (!Holds(position)) continue;
      uint8_t* token = &image[OffsetOf(seq, position)];
      taken.insert(taken.end(), token, token + TokenBytes(cache_));
      std::fill_n(token, TokenBytes(cache_), kPoison);
    }
  }
  if (std::ranges::count(image, kPoison) != bytes_) {
    throw std::runtime_error("a stray write in the latent cache");
  }
  return taken;
}

Tensor StoredTokens(const LatentShape& shape, const Tensor& latents,
                    const Tensor& norm, float eps, const Tensor& rotations,
                    bool interleaved, const std::vector<int32_t>& positions) {
  const Tensor normed =
      reference::RmsNorm(latents.ColumnRange(0, shape.rank), norm, eps);
  Tensor tokens(positions.size(), latents.cols);
  for (int row = 0; row < tokens.rows; ++row) {
    std::copy_n(normed[row], shape.rank, tokens[row]);
    Rotate(latents[row] + shape.rank, rotations[positions[row]], shape.rope_dim,
           interleaved, tokens[row] + shape.rank);
  }
  return tokens;
}

Tensor AbsorbQueries(const LatentShape& shape, const Tensor& q,
                     const Tensor& up, const Tensor& rotations,
                     bool interleaved, const std::vector<int32_t>& positions) {
  const int from_cols = shape.nope_dim + shape.rope_dim;
  const int to_cols = shape.rank + shape.rope_dim;
  Tensor out(positions.size(), shape.heads * to_cols);
  for (int row = 0; row < out.rows; ++row) {
    for (int head = 0; head < shape.heads; ++head) {
      const float* from = q[row] + int64_t{head} * from_cols;
      float* to = out[row] + int64_t{head} * to_cols;
      std::vector<double> sums(shape.rank);
      for (int k = 0; k < shape.nope_dim; ++k) {
        const float* key = up[head * (shape.nope_dim + shape.value_dim) + k];
        for (int i = 0; i < shape.rank; ++i)
          sums[i] += double{from[k]} * key[i];
      }
      std::ranges::copy(sums, to);
      Rotate(from + shape.nope_dim, rotations[positions[row]], shape.rope_dim,
             interleaved, to + shape.rank);
    }
  }
  return out;
}

Tensor ExpandValues(const LatentShape& shape, const Tensor& x,
                    const Tensor& up) {
  Tensor out(x.rows, shape.heads * shape.value_dim);
  for (int row = 0; row < out.rows; ++row) {
    for (int col = 0; col < out.cols; ++col) {
      const int64_t head = col / shape.value_dim;
      out[row][col] = Dot(x[row] + head * shape.rank,
                          up[(head + 1) * shape.nope_dim + col], shape.rank);
    }
  }
  return out;
}

reference::Attended Attend(const LatentShape& shape, const float* q,
                           const Tensor& tokens,
                           const std::vector<int32_t>& keys, float scale) {
  reference::Attended result = {Tensor(1, shape.heads * shape.rank),
                                Tensor(1, shape.heads * shape.rank),
                                Tensor(1, shape.heads)};
  Tensor scores(1, keys.size());
  for (int64_t head = 0; head < shape.heads; ++head) {
    for (size_t i = 0; i < keys.size(); ++i) {
      scores.values[i] =
          scale * Dot(q + head * tokens.cols, tokens[keys[i]], tokens.cols);
    }
    result.log_sums.values[head] = static_cast<float>(
        reference::LogSum({scores.values.begin(), scores.values.end()}));
    if (keys.empty()) continue;
    const std::vector<double> weights = reference::Softmax(scores, 1);
    std::vector<double> sums(shape.rank);
    std::vector<double> magnitudes(shape.rank);
    for (size_t i = 0; i < keys.size(); ++i) {
      for (int col = 0; col < shape.rank; ++col) {
        sums[col] += weights[i] * tokens[keys[i]][col];
        magnitudes[col] += weights[i] * std::abs(tokens[keys[i]][col]);
      }
    }
    std::ranges::copy(sums, result.out[0] + head * shape.rank);
    std::ranges::copy(magnitudes, result.magnitudes[0] + head * shape.rank);
  }
  return result;
}

std::vector<int32_t> Choose(Random& random, int first, int last, int count) {
  std::vector<int32_t> chosen;
  for (int position = first; position <= last; ++position) {
    if (random.Below(last + 1 - position) < count - std::ssize(chosen)) {
      chosen.push_back(position);
    }
  }
  return chosen;
}

}  // namespace baton::kernels::test::latent
