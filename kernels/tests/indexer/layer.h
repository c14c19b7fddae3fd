// One indexer with made-up weights and inputs, over shuffled, poisoned pages.
#ifndef BATON_KERNELS_TESTS_INDEXER_LAYER_H_
#define BATON_KERNELS_TESTS_INDEXER_LAYER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/indexer_ops.h"
#include "kernels/tests/indexer/reference.h"
#include "kernels/tests/sequences.h"

namespace baton::kernels::test {

// One sequence's part in a step.
struct IndexerPart {
  int seq = 0;
  int32_t position = 0;
  int32_t rows = 1;
};

// A batch on which BeginStep has run, and its inputs.
struct IndexerStep {
  Batch batch;
  IndexQueryArgs queries;
  std::vector<IndexerPart> rows;  // One for each row but the padding.
};

// A row as PrepareQueries left it, without the scale of its queries.
struct PreparedRow {
  Tensor queries;  // [heads, dim]
  Tensor weights;  // [1, heads]
};

std::string NameOf(const IndexerShape& shape);

// Inputs depend on sequence and position alone. Device memory is the rig's.
class IndexerLayer {
 public:
  IndexerLayer(Rig& rig, const IndexerShape& shape,
               const std::vector<int32_t>& lengths, int32_t page_size = 16);

  const IndexerShape& shape() const { return shape_; }
  const IndexCache& cache() const { return cache_; }
  const Tensor& rotations() const { return rotations_; }
  int32_t seat(int seq) const { return sequences_.seat(seq); }
  int32_t num_seats() const { return sequences_.num_seats(); }

  Tensor Queries(int seq, int32_t position) const;  // [heads, dim]
  Tensor Weights(int seq, int32_t position) const;  // [1, heads]
  // What StoredKeys should be, but for rounding.
  Tensor ExactKeys(int seq) const;

  // A loose bound is four times the longest sequence.
  IndexerStep Begin(const std::vector<IndexerPart>& parts,
                    const Padding& padding = {});
  void Store(const IndexerStep& step);
  // Stores every key of every sequence.
  void Fill() { Fill(cache_); }
  // The same, into the pool's other layer, which it returns.
  IndexCache FillSpareLayer();

  // Times their scales; NaN where nothing was stored.
  Tensor StoredKeys(int seq);
  // Whether all else in the pool is still poison.
  bool OnlySlotsWereWritten();

  // Poisoned, and for `rows` rows of the step at a time.
  IndexWorkspace Workspace(const IndexerStep& step, int32_t rows);
  // These read row `index` of the slice.
  PreparedRow Prepared(const IndexSlice& slice, int32_t index);
  Tensor Logits(const IndexSlice& slice, int32_t index, int32_t count);
  // Compares those logits with the reference's for the same prepared queries
  // and stored `keys`. Empty if they agree.
  std::string LogitsDifference(const IndexSlice& slice, int32_t index,
                               const Tensor& keys);

 private:
  void Fill(const IndexCache& cache);
  Batch BeginBatch(const std::vector<IndexerPart>& parts,
                   const Padding& padding);
  // Offsets in the pool.
  int64_t KeyOffset(int seq, int32_t position) const;
  int64_t ScaleOffset(int seq, int32_t position) const;
  void Widen(const uint8_t* from, float* to) const;
  bool fp8() const { return shape_.quantization == Quantization::kFp8; }

  Rig& rig_;
  IndexerShape shape_;
  std::vector<int32_t> lengths_;
  Sequences sequences_;
  std::vector<int32_t> pages_;  // The block tables.
  Tensor keys_;                 // A sequence's key is row seq + position.
  Tensor norm_weight_;
  Tensor norm_bias_;
  Tensor rotations_;
  IndexKeyArgs key_args_;  // With all of `keys_`.
  uint8_t* pool_ = nullptr;
  size_t pool_bytes_ = 0;
  IndexCache cache_;
};

}  // namespace baton::kernels::test

#endif  // BATON_KERNELS_TESTS_INDEXER_LAYER_H_
