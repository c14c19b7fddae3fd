// Where tensor-parallel ranks put their shares together, so that each goes on
// with the same, whole rows. For a rank that has no partners they add no work.
// Calls only queue work, so they can be captured in a graph.
#ifndef BATON_ENGINE_MODEL_SPLIT_OPS_H_
#define BATON_ENGINE_MODEL_SPLIT_OPS_H_

#include <cstdint>

#include "engine/model/model_loader.h"
#include "kernels/ops.h"

namespace baton {

// Adds up the ranks' outputs of a block.
class RankSum {
 public:
  explicit RankSum(const ModelLoader& loader)
      : ranks_(loader.shard().splits() ? loader.communicator() : nullptr) {}

  void Run(kernels::Rows part) const;

 private:
  kernels::Communicator* ranks_;
};

// Rows of which each rank computes some columns.
class SplitColumns {
 public:
  SplitColumns() = default;
  SplitColumns(int32_t cols, const ModelLoader& loader);

  int32_t cols() const { return cols_; }
  kernels::Range own() const { return own_; }
  kernels::Rows Own(const kernels::Rows& whole) const {
    return whole.Columns(own_.first, own_.count);
  }
  // Fills in the other ranks' columns.
  void Gather(kernels::Rows whole) const;

 private:
  int32_t cols_ = 0;
  int32_t step_ = 0;
  kernels::Range own_;
  kernels::Communicator* ranks_ = nullptr;  // Null if all are this rank's.
};

// A rank holds some columns of every token's embedding. Copies share them.
class TokenEmbeddings {
 public:
  TokenEmbeddings() = default;
  TokenEmbeddings(const Weights& table, ModelLoader& loader);

  void Run(kernels::Ops& ops, const kernels::Batch& batch,
           kernels::Rows out) const;

 private:
  friend class OutputHead;

  SplitColumns columns_;
  const kernels::Matrix* table_ = nullptr;
};

// A rank scores some of the tokens. Copies share their weights.
class OutputHead {
 public:
  OutputHead() = default;
  OutputHead(const Weights& weights, ModelLoader& loader);
  // For a model whose head is `table`, from which `embeddings` were loaded.
  static OutputHead TiedTo(const TokenEmbeddings& embeddings,
                           const Weights& table, ModelLoader& loader);

  int32_t tokens() const { return columns_.cols(); }
  // `logits` is float32.
  void Run(kernels::Ops& ops, kernels::Rows x, kernels::Rows logits) const;

 private:
  SplitColumns columns_;
  const kernels::Matrix* weights_ = nullptr;
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_SPLIT_OPS_H_
