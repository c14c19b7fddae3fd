#include "kernels/tests/indexer/layer.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/fp8.h"
#include "kernels/tests/reference.h"

namespace baton::kernels::test {
namespace {

constexpr float kNormEps = 0.01f;  // Large enough to show.
constexpr int kPoolLayers = 2;     // The cache is the last of them.

std::vector<Sequence> SequencesOf(const std::vector<int32_t>& lengths) {
  std::vector<Sequence> sequences;
  for (const int32_t length : lengths) sequences.push_back({.length = length});
  return sequences;
}

Random RandomFor(int what, int seq, int32_t position) {
  return Random(Mix64((uint64_t{2} * seq + what) << 32 | position));
}

}  // namespace

std::string NameOf(const IndexerShape& shape) {
  return std::to_string(shape.heads) + " heads of " +
         std::to_string(shape.dim) + ", " +
         std::string(shape.quantization == Quantization::kFp8
                         ? "fp8"
                         : kernels::NameOf(shape.dtype));
}

IndexerLayer::IndexerLayer(Rig& rig, const IndexerShape& shape,
                           const std::vector<int32_t>& lengths,
                           int32_t page_size)
    : rig_(rig),
      shape_(shape),
      lengths_(lengths),
      sequences_(rig, SequencesOf(lengths), page_size) {
  const SequenceTable& table = sequences_.table();
  pages_ = rig.Get(table.pages, num_seats() * table.pages_stride);
  const int32_t longest = std::ranges::max(lengths);
  Random random(7);
  norm_weight_ = random.Normal(1, shape.dim, DType::kFloat32);
  norm_bias_ = random.Normal(1, shape.dim, DType::kFloat32, 0.5f);
  keys_ = random.Normal(longest + static_cast<int>(lengths.size()), shape.dim,
                        shape.dtype);
  rotations_ = reference::Rotations(longest, shape.rope_dim);
  key_args_ = {rig.Put(keys_), rig.Put(norm_weight_.values),
               rig.Put(norm_bias_.values), kNormEps,
               rig.Put(rotations_.values)};

  int64_t last_page = 0;
  for (const int32_t page : pages_) {
    if (page != kGarbage) last_page = std::max<int64_t>(last_page, page);
  }
  const int64_t region = page_size * IndexBytesPerToken(shape);
  pool_bytes_ = (last_page + 2) * kPoolLayers * region;
  pool_ = rig.Poisoned<uint8_t>(pool_bytes_);
  cache_ = {pool_ + (kPoolLayers - 1) * region, kPoolLayers * region,
            page_size};
}

Tensor IndexerLayer::Queries(int seq, int32_t position) const {
  return RandomFor(0, seq, position)
      .Normal(shape_.heads, shape_.dim, shape_.dtype);
}

Tensor IndexerLayer::Weights(int seq, int32_t position) const {
  return RandomFor(1, seq, position).Normal(1, shape_.heads, shape_.dtype);
}

Tensor IndexerLayer::ExactKeys(int seq) const {
  return reference::IndexVectors(
      shape_,
      reference::LayerNorm(keys_.RowRange(seq, lengths_[seq]), norm_weight_,
                           norm_bias_, kNormEps),
      rotations_, 0, 1);
}

Batch IndexerLayer::BeginBatch(const std::vector<IndexerPart>& parts,
                               const Padding& padding) {
  Batch batch = {.table = sequences_.table()};
  std::vector<int32_t> lengths(num_seats(), kGarbage);
  std::vector<int32_t> seats;
  std::vector<int32_t> starts = {0};
  for (const auto& [seq, position, rows] : parts) {
    lengths[seats.emplace_back(seat(seq))] = position;
    starts.push_back(starts.back() + rows);
    batch.max_seq_rows = std::max(batch.max_seq_rows, rows);
    batch.max_seq_length = std::max(batch.max_seq_length, position + rows);
  }
  batch.num_seqs = static_cast<int32_t>(parts.size()) + padding.seqs;
  batch.num_rows = starts.back() + padding.rows;
  if (padding.loose_bounds) {
    batch.max_seq_rows = batch.num_rows;
    batch.max_seq_length = 4 * std::ranges::max(lengths_);
  }
  seats.resize(batch.num_seqs, kGarbage);
  starts.resize(batch.num_seqs + 1, batch.num_rows - padding.rows);
  batch.table.lengths = rig_.Put(lengths);
  batch.seats = rig_.Put(seats);
  batch.row_starts = rig_.Put(starts);
  batch.row_seats = rig_.Poisoned<int32_t>(batch.num_rows);
  batch.row_positions = rig_.Poisoned<int32_t>(batch.num_rows);
  rig_.device().BeginStep(batch);
  return batch;
}

IndexerStep IndexerLayer::Begin(const std::vector<IndexerPart>& parts,
                                const Padding& padding) {
  IndexerStep step = {.batch = BeginBatch(parts, padding)};
  Tensor queries(step.batch.num_rows, shape_.heads * shape_.dim, NAN);
  Tensor weights(step.batch.num_rows, shape_.heads, NAN);
  for (const auto& [seq, first, rows] : parts) {
    for (int32_t position = first; position < first + rows; ++position) {
      const size_t row = step.rows.size();
      std::ranges::copy(Queries(seq, position).values, queries[row]);
      std::ranges::copy(Weights(seq, position).values, weights[row]);
      step.rows.push_back({seq, position});
    }
  }
  // Both types that weights may have get their turn.
  step.queries = {
      rig_.Put(queries),
      rig_.Put(weights, shape_.interleaved ? DType::kFloat32 : shape_.dtype),
      key_args_.rotations};
  return step;
}

void IndexerLayer::Store(const IndexerStep& step) {
  Tensor keys(step.batch.num_rows, shape_.dim, NAN);
  for (size_t row = 0; row < step.rows.size(); ++row) {
    std::copy_n(keys_[step.rows[row].seq + step.rows[row].position], shape_.dim,
                keys[row]);
  }
  IndexKeyArgs args = key_args_;
  args.keys = rig_.Put(keys);
  rig_.device().indexer().StoreKeys(step.batch, shape_, args, cache_);
}

IndexCache IndexerLayer::FillSpareLayer() {
  const IndexCache spare = {pool_, cache_.page_stride_bytes, cache_.page_size};
  Fill(spare);
  return spare;
}

void IndexerLayer::Fill(const IndexCache& cache) {
  for (int seq = 0; seq < std::ssize(lengths_); ++seq) {
    IndexKeyArgs args = key_args_;
    args.keys.data = static_cast<std::byte*>(args.keys.data) +
                     seq * args.keys.stride * SizeOf(shape_.dtype);
    args.keys.rows = lengths_[seq];
    rig_.device().indexer().StoreKeys(BeginBatch({{seq, 0, lengths_[seq]}}, {}),
                                      shape_, args, cache);
  }
}

int64_t IndexerLayer::KeyOffset(int seq, int32_t position) const {
  const int64_t page = pages_[seat(seq) * sequences_.table().pages_stride +
                              position / cache_.page_size];
  return static_cast<uint8_t*>(cache_.data) - pool_ +
         page * cache_.page_stride_bytes +
         position % cache_.page_size * IndexVectorBytes(shape_);
}

int64_t IndexerLayer::ScaleOffset(int seq, int32_t position) const {
  const int64_t slot = position % cache_.page_size;
  return KeyOffset(seq, position) + (cache_.page_size - slot) * shape_.dim +
         slot * int64_t{sizeof(float)};
}

void IndexerLayer::Widen(const uint8_t* from, float* to) const {
  if (fp8()) {
    std::transform(from, from + shape_.dim, to, Fp8ToFloat);
  } else {
    Convert(from, shape_.dtype, to, DType::kFloat32, shape_.dim);
  }
}

Tensor IndexerLayer::StoredKeys(int seq) {
  const std::vector<uint8_t> pool = rig_.Get(pool_, pool_bytes_);
  Tensor keys(lengths_[seq], shape_.dim);
  for (int32_t position = 0; position < keys.rows; ++position) {
    Widen(&pool[KeyOffset(seq, position)], keys[position]);
    if (!fp8()) continue;
    float scale = 0;
    std::memcpy(&scale, &pool[ScaleOffset(seq, position)], sizeof(scale));
    for (int i = 0; i < keys.cols; ++i) keys[position][i] *= scale;
  }
  return keys;
}

bool IndexerLayer::OnlySlotsWereWritten() {
  std::vector<uint8_t> pool = rig_.Get(pool_, pool_bytes_);
  for (int seq = 0; seq < std::ssize(lengths_); ++seq) {
    for (int32_t position = 0; position < lengths_[seq]; ++position) {
      std::fill_n(&pool[KeyOffset(seq, position)], IndexVectorBytes(shape_),
                  kPoison);
      if (fp8()) {
        std::fill_n(&pool[ScaleOffset(seq, position)], sizeof(float), kPoison);
      }
    }
  }
  return std::ranges::count(pool, kPoison) == std::ssize(pool);
}

IndexWorkspace IndexerLayer::Workspace(const IndexerStep& step, int32_t rows) {
  const size_t bytes =
      IndexWorkspaceBytes(shape_, rows, step.batch.max_seq_length);
  return {rig_.Poisoned<uint8_t>(bytes), bytes};
}

PreparedRow IndexerLayer::Prepared(const IndexSlice& slice, int32_t index) {
  const int64_t first = int64_t{index} * shape_.heads;
  const int64_t bytes = IndexVectorBytes(shape_);
  const std::vector<uint8_t> queries =
      rig_.Get(static_cast<const uint8_t*>(slice.queries) + first * bytes,
               shape_.heads * bytes);
  PreparedRow row = {Tensor(shape_.heads, shape_.dim), Tensor(1, shape_.heads)};
  for (int head = 0; head < shape_.heads; ++head) {
    Widen(&queries[head * bytes], row.queries[head]);
  }
  row.weights.values = rig_.Get(slice.weights + first, shape_.heads);
  return row;
}

Tensor IndexerLayer::Logits(const IndexSlice& slice, int32_t index,
                            int32_t count) {
  Tensor logits(1, count);
  logits.values = rig_.Get(slice.logits + index * slice.logits_stride, count);
  return logits;
}

std::string IndexerLayer::LogitsDifference(const IndexSlice& slice,
                                           int32_t index, const Tensor& keys) {
  const PreparedRow row = Prepared(slice, index);
  const reference::IndexLogits expected =
      reference::Logits(row.queries, row.weights, keys);
  // Hopper sums FP8 products with about 14 bits, not float32's 24.
  const double error = fp8() && !rig_.on_cpu() ? 0x1p-11 : 2e-6;
  return Difference(Logits(slice, index, keys.rows), expected.values,
                    {.absolute = error, .scales = &expected.magnitudes});
}

}  // namespace baton::kernels::test
