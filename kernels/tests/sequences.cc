#include "kernels/tests/sequences.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "kernels/kv_codec.h"

namespace baton::kernels::test {
namespace {

constexpr int kLayers = 2;  // The cache is the last of them.
constexpr int kSpareSeats = 3;
constexpr int kSparePages = 2;

int64_t LayerBytes(const KvCache& cache) {
  return cache.page_stride_bytes / kLayers;
}

}  // namespace

Sequences::Sequences(Rig& rig, std::vector<Sequence> sequences,
                     int32_t page_size)
    : rig_(rig), sequences_(std::move(sequences)), page_size_(page_size) {
  const auto pages_of = [&](const Sequence& sequence) {
    return (sequence.length + sequence.rows + sequence.later_rows + page_size -
            1) /
           page_size;
  };
  num_pages_ = kSparePages;
  for (const Sequence& sequence : sequences_) {
    num_pages_ += pages_of(sequence);
    // Well beyond every sequence, so that a loose bound can be very loose.
    capacity_ = std::max(capacity_, (4 * pages_of(sequence) + 1) * page_size);
  }
  Random random(num_pages_);
  seats_ = random.Permutation(sequences_.size() + kSpareSeats);
  std::vector<int32_t> free_pages = random.Permutation(num_pages_);

  table_.tokens_stride = capacity_ + 1;
  table_.pages_stride = capacity_ / page_size + 1;
  std::vector<int32_t> tokens(num_seats() * table_.tokens_stride, kGarbage);
  std::vector<int32_t> lengths(num_seats(), kGarbage);
  std::vector<int32_t> floors(num_seats(), kGarbage);
  bool has_floors = false;
  pages_.assign(num_seats() * table_.pages_stride, kGarbage);
  for (size_t seq = 0; seq < sequences_.size(); ++seq) {
    const Sequence& sequence = sequences_[seq];
    lengths[seat(seq)] = sequence.length;
    floors[seat(seq)] = sequence.floor;
    has_floors |= sequence.floor > 0;
    std::ranges::copy(sequence.tokens,
                      &tokens[seat(seq) * table_.tokens_stride]);
    for (int i = 0; i < pages_of(sequence); ++i) {
      pages_[seat(seq) * table_.pages_stride + i] = free_pages.back();
      free_pages.pop_back();
    }
  }
  table_.tokens = rig.Put(tokens);
  table_.pages = rig.Put(pages_);
  table_.lengths = rig.Put(lengths);
  if (has_floors) table_.floors = rig.Put(floors);
}

Batch Sequences::MakeBatch(const Padding& padding, int32_t look_ahead) {
  Batch batch = {.table = table_, .look_ahead = look_ahead};
  for (size_t seq = 0; look_ahead > 0 && seq < sequences_.size(); ++seq) {
    const int32_t length = sequences_[seq].length - look_ahead;
    rig_.device().Upload(&length, table_.lengths + seat(seq), sizeof(length));
  }
  std::vector<int32_t> seats;
  std::vector<int32_t> row_starts = {0};
  for (const Sequence& sequence : sequences_) {
    seats.push_back(sequence.rows == 0 ? kGarbage : seat(seats.size()));
    row_starts.push_back(row_starts.back() + sequence.rows);
    batch.max_seq_rows = std::max(batch.max_seq_rows, sequence.rows);
    batch.max_seq_length =
        std::max(batch.max_seq_length, sequence.length + sequence.rows);
  }
  const int32_t real_rows = row_starts.back();
  batch.num_seqs = seats.size() + padding.seqs;
  batch.num_rows = real_rows + padding.rows;
  if (padding.loose_bounds) {
    batch.max_seq_rows = batch.num_rows;
    batch.max_seq_length = capacity_;
  }
  seats.resize(batch.num_seqs, kGarbage);
  row_starts.resize(batch.num_seqs + 1, real_rows);
  batch.seats = rig_.Put(seats);
  batch.row_starts = rig_.Put(row_starts);
  batch.row_seats = rig_.Put(std::vector(batch.num_rows, kGarbage));
  batch.row_positions = rig_.Put(std::vector(batch.num_rows, kGarbage));
  return batch;
}

std::vector<int32_t> Sequences::Tokens(int seq, int count) {
  return rig_.Get(table_.tokens + seat(seq) * table_.tokens_stride, count);
}

template <typename Visit>
void Sequences::ForEachHead(const KvCache& cache, uint8_t* pool, int seq,
                            int positions, const Visit& visit) const {
  const VectorBytes bytes = cache.vector_bytes();
  const int64_t slots = int64_t{cache.vectors()} * cache.page_size;
  for (int position = 0; position < positions; ++position) {
    if (position / cache.page_size % cache.dealt.team != cache.dealt.member)
      continue;
    const int64_t page =
        pages_[seat(seq) * table_.pages_stride + position / page_size_];
    uint8_t* elements =
        pool + page * cache.page_stride_bytes + LayerBytes(cache);
    uint8_t* group_scales = elements + slots * bytes.elements;
    auto* scales =
        reinterpret_cast<float*>(group_scales + slots * bytes.group_scales);
    for (int head = 0; head < cache.vectors(); ++head) {
      const int64_t slot = head * cache.page_size + position % cache.page_size;
      visit(StoredVector{elements + slot * bytes.elements,
                         group_scales + slot * bytes.group_scales,
                         bytes.scale == 0 ? scales : scales + slot},
            position, head * cache.head_dim);
    }
  }
}

KvCache Sequences::MakeCache(const Heads& heads,
                             const std::vector<Tensor>& contents,
                             Quantization quantization, bool keys_only,
                             int32_t team, int32_t member) {
  KvCache cache = {.dtype = rig_.dtype(),
                   .page_size = page_size_ / team,
                   .kv_heads = heads.kv,
                   .head_dim = heads.dim,
                   .quantization = quantization,
                   .keys_only = keys_only,
                   .dealt = {page_size_, team, member}};
  cache.page_stride_bytes = int64_t{kLayers} * cache.page_size *
                            cache.vectors() * cache.vector_bytes().total();
  std::vector<uint8_t> pool(num_pages_ * cache.page_stride_bytes, kPoison);
  for (size_t seq = 0; seq < contents.size(); ++seq) {
    ForEachHead(cache, pool.data(), seq, contents[seq].rows,
                [&](const StoredVector& vector, int position, int col) {
                  EncodeVector(cache, contents[seq][position] + col, vector);
                });
  }
  cache.data = rig_.Put(pool) + LayerBytes(cache);
  return cache;
}

std::vector<Tensor> Sequences::ReadCache(const KvCache& cache) {
  std::vector<uint8_t> pool =
      rig_.Get(static_cast<const uint8_t*>(cache.data) - LayerBytes(cache),
               num_pages_ * cache.page_stride_bytes);
  std::vector<Tensor> contents;
  for (size_t seq = 0; seq < sequences_.size(); ++seq) {
    Tensor& content =
        contents.emplace_back(sequences_[seq].length + sequences_[seq].rows,
                              cache.vectors() * cache.head_dim);
    ForEachHead(cache, pool.data(), seq, content.rows,
                [&](const StoredVector& vector, int position, int col) {
                  DecodeVector(cache, vector, content[position] + col);
                  const VectorBytes bytes = cache.vector_bytes();
                  std::memset(vector.elements, kPoison, bytes.elements);
                  std::memset(vector.group_scales, kPoison, bytes.group_scales);
                  std::memset(vector.scale, kPoison, bytes.scale);
                });
  }
  for (size_t i = 0; i < pool.size(); ++i) {
    if (pool[i] == kPoison) continue;
    throw std::runtime_error(
        "a stray write at byte " + std::to_string(i % cache.page_stride_bytes) +
        " of page " + std::to_string(i / cache.page_stride_bytes));
  }
  return contents;
}

}  // namespace baton::kernels::test
