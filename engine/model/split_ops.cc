#include "engine/model/split_ops.h"

#include "kernels/communicator.h"

namespace baton {

using kernels::Rows;

void RankSum::Run(Rows part) const {
  if (ranks_ != nullptr) ranks_->AllReduce(part);
}

SplitColumns::SplitColumns(int32_t cols, const ModelLoader& loader)
    : cols_(cols),
      step_(loader.shard().ColumnStep(cols)),
      own_(loader.shard().Columns(cols)),
      ranks_(step_ < cols ? loader.communicator() : nullptr) {}

void SplitColumns::Gather(Rows whole) const {
  if (ranks_ != nullptr) ranks_->AllGather(whole, step_, ranks_->size());
}

TokenEmbeddings::TokenEmbeddings(const Weights& table, ModelLoader& loader)
    : columns_(table.stored.cols, loader),
      table_(loader.Load({table.Plain().Part({}, columns_.own())})) {}

void TokenEmbeddings::Run(kernels::Ops& ops, const kernels::Batch& batch,
                          Rows out) const {
  ops.Embed(batch, *table_, columns_.Own(out));
  columns_.Gather(out);
}

OutputHead::OutputHead(const Weights& weights, ModelLoader& loader)
    : columns_(weights.stored.rows, loader),
      weights_(loader.Load({weights.Part(columns_.own())})) {}

OutputHead OutputHead::TiedTo(const TokenEmbeddings& embeddings,
                              const Weights& table, ModelLoader& loader) {
  if (loader.shard().splits()) return {table.Plain(), loader};
  OutputHead head;
  head.columns_ = {table.stored.rows, loader};
  head.weights_ = embeddings.table_;
  return head;
}

void OutputHead::Run(kernels::Ops& ops, Rows x, Rows logits) const {
  ops.MatMul(x, *weights_, nullptr, columns_.Own(logits));
  columns_.Gather(logits);
}

}  // namespace baton
