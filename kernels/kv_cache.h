// The cache of grouped-query attention, and the arguments that fill it.
#ifndef BATON_KERNELS_KV_CACHE_H_
#define BATON_KERNELS_KV_CACHE_H_

#include <cstddef>
#include <cstdint>

#include "kernels/batch.h"
#include "kernels/dealt_slots.h"
#include "kernels/dtype.h"
#include "kernels/portable.h"

namespace baton::kernels {

// Elements of a vector that share one of NVFP4's group scales.
inline constexpr int32_t kFp4Group = 16;

// The bytes that one vector, a head's key or value, takes in each of a
// region's three planes. kv_codec.h says what they mean.
struct VectorBytes {
  int32_t elements = 0;
  int32_t group_scales = 0;
  int32_t scale = 0;

  constexpr int32_t total() const { return elements + group_scales + scale; }
};

constexpr VectorBytes BytesOfVector(int32_t dim, DType dtype,
                                    Quantization quantization) {
  switch (quantization) {
    case Quantization::kFp8:
      return {dim, 0, sizeof(float)};
    case Quantization::kNvFp4:
      return {dim / 2, (dim + kFp4Group - 1) / kFp4Group, sizeof(float)};
    case Quantization::kNone:
      break;
  }
  return {dim * static_cast<int32_t>(SizeOf(dtype))};
}

// Keys and values together, with their scales. A page's region is this times
// the page size.
constexpr int64_t KvBytesPerToken(int32_t kv_heads, int32_t head_dim,
                                  DType dtype, Quantization quantization) {
  return int64_t{2} * kv_heads *
         BytesOfVector(head_dim, dtype, quantization).total();
}

// One layer's keys and values in the paged pool. Within a page its vectors are
// ordered [2: keys, values][kv_heads][page_size]. First come the elements of
// them all, then any group scales, then any scales. Slots past a sequence's
// length hold anything, NaN included.
struct KvCache {
  void* data = nullptr;           // The layer's region in page 0.
  DType dtype = DType::kFloat32;  // Of the activations.
  int64_t page_stride_bytes = 0;
  int32_t page_size = 0;  // A multiple of 16.
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  Quantization quantization = Quantization::kNone;
  // Holds no values, and so cannot be attended to: see block_sparse_ops.h.
  bool keys_only = false;
  // Which keys a row attends to: see KeysOf.
  bool bidirectional_images = false;
  int32_t window = 0;
  // Whose slots these are. `page_size` counts, and the functions below take, a
  // rank's own slots, which are the positions unless they are dealt.
  DealtSlots dealt;

  // Of one token. A value's number is its key's plus kv_heads.
  constexpr int32_t vectors() const { return (keys_only ? 1 : 2) * kv_heads; }
  constexpr VectorBytes vector_bytes() const {
    return BytesOfVector(head_dim, dtype, quantization);
  }
};

// Where a vector lies. In each plane, later slots of its page follow it.
struct StoredVector {
  uint8_t* elements = nullptr;
  uint8_t* group_scales = nullptr;
  float* scale = nullptr;
};

// `bytes` is cache.vector_bytes(), which a kernel may know when compiled.
BATON_PORTABLE StoredVector VectorInPage(const KvCache& cache,
                                         VectorBytes bytes, int32_t page,
                                         int32_t vector, int32_t slot) {
  uint8_t* region =
      static_cast<uint8_t*>(cache.data) + page * cache.page_stride_bytes;
  const int32_t count = cache.vectors() * cache.page_size;
  const int32_t index = vector * cache.page_size + slot;
  const int32_t elements = index * bytes.elements;
  const int32_t groups = count * bytes.elements + index * bytes.group_scales;
  const int32_t scale =
      count * (bytes.elements + bytes.group_scales) + index * bytes.scale;
  return {region + elements, region + groups,
          reinterpret_cast<float*>(region + scale)};
}

BATON_PORTABLE int32_t PageOf(const KvCache& cache, const SequenceTable& table,
                              int32_t seat, int32_t position) {
  return table.pages[seat * table.pages_stride + position / cache.page_size];
}

BATON_PORTABLE StoredVector VectorAt(const KvCache& cache,
                                     const SequenceTable& table, int32_t seat,
                                     int32_t vector, int32_t position) {
  return VectorInPage(cache, cache.vector_bytes(),
                      PageOf(cache, table, seat, position), vector,
                      position % cache.page_size);
}

// Positions, or own slots, [begin, end).
struct KeyRange {
  int32_t begin = 0;
  int32_t end = 0;
};

// The keys that `row` attends to. A window counts the row's own position, and
// limits only how far back it sees. Neither bound ever falls from one row of a
// sequence to the next. Slots before the range may hold anything, and their
// block table entries may name any page of the pool. Of a dealt cache the range
// may be empty.
BATON_PORTABLE KeyRange KeysOf(const Batch& batch, const KvCache& cache,
                               int32_t row) {
  KeyRange keys = {batch.first_key, batch.row_positions[row] + 1};
  if (cache.window > 0 && keys.end - cache.window > keys.begin) {
    keys.begin = keys.end - cache.window;
  }
  if (cache.bidirectional_images) {
    if (const ImageSpan* image = ImageOf(batch, row)) keys.end = image->end;
  }
  return {cache.dealt.OwnSlots(keys.begin), cache.dealt.OwnSlots(keys.end)};
}

// What follows the queries in a row of RopeArgs::qkv.
enum class Projected : uint8_t {
  kKeysAndValues,
  kKeys,     // Which serve as the values too, before their norm and rotation.
  kNothing,  // Another layer fills the cache.
};

struct RopeArgs {
  // [queries | keys | values] of each row, head by head. There are no values
  // if the cache holds none, and there may be no queries.
  Rows qkv;
  int32_t q_heads = 0;
  // RMS-norm weights for each query and key head, [head_dim]; or both null.
  const float* q_norm = nullptr;
  const float* k_norm = nullptr;
  float norm_eps = 0;
  // [position][cos, rotary_dim / 2 | sin, rotary_dim / 2]. Element i of a head
  // is paired with element i + rotary_dim / 2.
  const float* rotations = nullptr;
  // Only a head's first elements are rotated: this many, or all if it is 0.
  int32_t rotary_dim = 0;
  // Instead, element i is paired with element i + head_dim / 2, and only the
  // first rotary_dim / 2 pairs are rotated.
  bool pairs_span_head = false;
  bool norm_values = false;  // An RMS norm with no weights.
  Projected projected = Projected::kKeysAndValues;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_KV_CACHE_H_
