#include "kernels/tests/attention_cases.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/block_sparse_ops.h"
#include "kernels/kv_codec.h"
#include "kernels/tests/reference.h"

namespace baton::kernels::test {
namespace {

std::span<const int32_t> BlocksAt(const Text& text, int position, int count) {
  return std::span(text.blocks)
      .subspan(static_cast<size_t>(position) * count, count);
}

BlockSelection PutSelection(Rig& rig, const Heads& heads,
                            const std::vector<Chunk>& chunks,
                            const StepOptions& options) {
  const int count = heads.kv * options.top_k;
  std::vector<int32_t> blocks;
  for (const Chunk& chunk : chunks) {
    for (int row = 0; row < chunk.rows; ++row) {
      std::ranges::copy(BlocksAt(*chunk.text, chunk.first + row, count),
                        std::back_inserter(blocks));
      blocks.push_back(kGarbage);
    }
  }
  blocks.insert(blocks.end(), size_t{1} * options.padding.rows * (count + 1),
                kGarbage);
  return {rig.Put(blocks), count + 1, options.block_size, options.top_k};
}

}  // namespace

Step BeginChunks(Rig& rig, const Heads& heads, const std::vector<Chunk>& chunks,
                 const StepOptions& options, bool keys_only) {
  std::vector<Sequence> specs;
  std::vector<Tensor> contents;
  Tensor q;
  for (const Chunk& chunk : chunks) {
    specs.push_back({chunk.first, chunk.rows});
    contents.push_back(chunk.text->kv.RowRange(0, chunk.first + chunk.rows));
    if (options.window > 0 && chunk.first >= options.window) {
      std::fill(contents.back()[0],
                contents.back()[chunk.first + 1 - options.window],
                std::nanf(""));
    }
    q.Append(chunk.text->q.RowRange(chunk.first, chunk.rows));
  }
  q.Append(Tensor(options.padding.rows, q.cols, std::nanf("")));
  Sequences sequences(rig, specs, options.page_size);
  Batch batch = sequences.MakeBatch(options.padding, options.look_ahead);
  batch.first_key = options.first_key;
  std::vector<ImageSpan> images;
  for (int seq = 0; seq < std::ssize(chunks); ++seq) {
    const Chunk& chunk = chunks[seq];
    for (const auto [begin, end] : chunk.text->images) {
      if (begin < chunk.first || end > chunk.first + chunk.rows) continue;
      images.push_back({sequences.seat(seq), begin, end});
    }
  }
  batch.num_images = static_cast<int32_t>(images.size());
  if (!images.empty()) batch.images = rig.Put(images);
  rig.device().BeginStep(batch);
  KvCache cache = sequences.MakeCache(heads, contents, options.quantization,
                                      keys_only, options.team, options.member);
  cache.bidirectional_images = !images.empty();
  cache.window = options.window;
  return {batch, cache, rig.Put(q)};
}

float ScaleFor(const Heads& heads) { return 0.9f / std::sqrt(heads.dim); }

std::vector<int32_t> RandomBlocks(const Heads& heads, int length,
                                  const StepOptions& options, Random& random) {
  std::vector<int32_t> all;
  for (int line = 0; line < length * heads.kv; ++line) {
    const int count = line / heads.kv / options.block_size + 1;
    std::vector<int32_t> blocks = random.Permutation(count);
    if (line % 3 != 0) std::swap(blocks[0], *std::ranges::max_element(blocks));
    blocks.resize(std::min(count, options.top_k - (line % 7 == 0 ? 1 : 0)));
    std::ranges::sort(blocks);
    blocks.resize(options.top_k, -1);
    all.insert(all.end(), blocks.begin(), blocks.end());
  }
  return all;
}

Tensor WithLogSums(const Tensor& out, const Tensor& log_sums) {
  constexpr float kNoKeys = -1e30f;
  const int dim = out.cols / log_sums.cols;
  Tensor both(out.rows, out.cols + log_sums.cols);
  for (int row = 0; row < out.rows; ++row) {
    for (int64_t head = 0; head < log_sums.cols; ++head) {
      const bool has_keys = log_sums[row][head] != -INFINITY;
      both[row][out.cols + head] = has_keys ? log_sums[row][head] : kNoKeys;
      if (has_keys)
        std::copy_n(out[row] + head * dim, dim, both[row] + head * dim);
    }
  }
  return both;
}

std::string AttendedError(const Rig& rig, const Tensor& actual,
                          const reference::Attended& expected,
                          double score_error) {
  const int cols = expected.out.cols;
  if (const int heads = actual.cols - cols; heads > 0) {
    const std::string difference = Difference(
        actual.ColumnRange(cols, heads),
        WithLogSums(expected.out, expected.log_sums).ColumnRange(cols, heads),
        {4e-6, score_error});
    if (!difference.empty()) return "log sums: " + difference;
  }
  // Tensor cores take the softmax's weights in bfloat16.
  const double weight_error =
      score_error + (rig.on_cpu() ? 0 : RoundingError(DType::kBFloat16));
  return Difference(
      actual.ColumnRange(0, cols), expected.out,
      {RoundingError(rig.dtype()), weight_error, &expected.magnitudes});
}

Tensor Attend(Rig& rig, const Heads& heads, const std::vector<Chunk>& chunks,
              const StepOptions& options) {
  const Rig::Scope scope(rig);
  const auto [batch, cache, q] = BeginChunks(rig, heads, chunks, options);
  const Rows out = rig.PoisonedRows(q.rows, q.cols);
  const bool dealt = options.team > 1;
  const Rows log_sums =
      dealt ? rig.PoisonedRows(q.rows, heads.q, DType::kFloat32) : Rows{};
  if (options.block_size == 0) {
    rig.device().Attention(batch, q, cache, ScaleFor(heads), out, log_sums);
  } else {
    rig.device().block_sparse().Attention(
        batch, q, cache, PutSelection(rig, heads, chunks, options),
        ScaleFor(heads), out, log_sums);
  }
  const Tensor result =
      dealt ? WithLogSums(rig.Get(out), rig.Get(log_sums)) : rig.Get(out);
  return result.RowRange(0, q.rows - options.padding.rows);
}

std::string AttentionError(Rig& rig, const Heads& heads,
                           const std::vector<Chunk>& chunks,
                           const StepOptions& options, double score_error) {
  const Tensor actual = Attend(rig, heads, chunks, options);
  const int own_page_size = options.page_size / options.team;
  int row = 0;
  for (const Chunk& chunk : chunks) {
    const auto sees = [&](int position, int kv_head, int key) {
      if (key < options.first_key) return false;
      if (key / own_page_size % options.team != options.member) return false;
      if (options.window > 0 && key <= position - options.window) return false;
      if (key > position) {
        return std::ranges::any_of(chunk.text->images, [&](KeyRange image) {
          return image.begin <= position && key < image.end;
        });
      }
      if (options.block_size == 0) return true;
      return std::ranges::count(
                 BlocksAt(*chunk.text, position * heads.kv + kv_head,
                          options.top_k),
                 key / options.block_size) > 0;
    };
    const reference::Attended expected = reference::Attention(
        heads, chunk.text->q.RowRange(chunk.first, chunk.rows),
        AsStored(chunk.text->kv.RowRange(0, chunk.first + chunk.rows),
                 heads.dim, options.quantization),
        ScaleFor(heads), sees, /*causal=*/chunk.text->images.empty());
    const std::string difference = AttendedError(
        rig, actual.RowRange(row, chunk.rows), expected, score_error);
    if (!difference.empty()) {
      return "rows from position " + std::to_string(chunk.first) +
             ", pages of " + std::to_string(options.page_size) + ", format " +
             std::to_string(static_cast<int>(options.quantization)) + ": " +
             difference;
    }
    row += chunk.rows;
  }
  return "";
}

Tensor AsStored(const Tensor& vectors, int dim, Quantization quantization) {
  Tensor stored = vectors;
  if (quantization == Quantization::kNone) return stored;
  const KvCache cache = {.head_dim = dim, .quantization = quantization};
  std::vector<uint8_t> elements(dim);
  std::vector<uint8_t> group_scales(dim);
  float scale = 0;
  const StoredVector place = {elements.data(), group_scales.data(), &scale};
  for (size_t i = 0; i < stored.values.size(); i += dim) {
    EncodeVector(cache, &vectors.values[i], place);
    DecodeVector(cache, place, &stored.values[i]);
  }
  return stored;
}

Tensor WithUnevenSizes(Tensor vectors, int dim, Random& random) {
  for (size_t i = 0; i < vectors.values.size(); i += dim) {
    const float factor = std::ldexp(1.0f, random.Below(4) - 2);
    for (float& value : std::span(&vectors.values[i], dim)) value *= factor;
  }
  return vectors;
}

}  // namespace baton::kernels::test
