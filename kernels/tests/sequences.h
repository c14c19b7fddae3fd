// Sequence tables, batches and paged caches, laid out as awkwardly as ops.h
// allows: seats and pages are shuffled, and whatever is unused is garbage.
#ifndef BATON_KERNELS_TESTS_SEQUENCES_H_
#define BATON_KERNELS_TESTS_SEQUENCES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/tests/rig.h"

namespace baton::kernels::test {

// In table entries that must not be used. As an index it is far out of range.
inline constexpr int32_t kGarbage = 0x7f7f7f7f;

struct Sequence {
  int32_t length = 0;  // Positions in the cache before the first step.
  int32_t rows = 0;    // That it brings to the first step.
  int32_t later_rows = 0;
  std::vector<int32_t> tokens;  // From position 0; may be empty.
  int32_t floor = 0;
};

struct Padding {
  int32_t seqs = 0;
  int32_t rows = 0;
  bool loose_bounds = false;
};

// Its device memory belongs to the rig.
class Sequences {
 public:
  Sequences(Rig& rig, std::vector<Sequence> sequences, int32_t page_size = 16);

  const SequenceTable& table() const { return table_; }
  int32_t seat(int seq) const { return seats_[seq]; }
  int32_t num_seats() const { return seats_.size(); }

  // The first step, on which BeginStep has not been called. If it looks ahead,
  // the table's lengths are that much shorter and its positions the same.
  Batch MakeBatch(const Padding& padding = {}, int32_t look_ahead = -1);

  std::vector<int32_t> Tokens(int seq, int count);

  // A cache of one layer in a pool of two. contents[seq] holds [keys | values]
  // from position 0; all other slots are poison. It holds only the slots
  // of `member` of `team`.
  KvCache MakeCache(const Heads& heads, const std::vector<Tensor>& contents,
                    Quantization quantization = Quantization::kNone,
                    bool keys_only = false, int32_t team = 1,
                    int32_t member = 0);
  // Each sequence's [keys | values] up to the end of the first step. Throws if
  // any other byte of the pool is no longer poison. Another member's slots read
  // as zeros.
  std::vector<Tensor> ReadCache(const KvCache& cache);

 private:
  // Calls visit(vector in `pool`, position, column) for each key and value.
  template <typename Visit>
  void ForEachHead(const KvCache& cache, uint8_t* pool, int seq, int positions,
                   const Visit& visit) const;

  Rig& rig_;
  std::vector<Sequence> sequences_;
  int32_t page_size_;
  int32_t capacity_ = 0;  // Positions that a seat has room for.
  int32_t num_pages_ = 0;
  std::vector<int32_t> seats_;
  std::vector<int32_t> pages_;
  SequenceTable table_;
};

}  // namespace baton::kernels::test

#endif  // BATON_KERNELS_TESTS_SEQUENCES_H_
