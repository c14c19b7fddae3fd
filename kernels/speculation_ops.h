// The ops that keep drafting and verification on the device.
#ifndef BATON_KERNELS_SPECULATION_OPS_H_
#define BATON_KERNELS_SPECULATION_OPS_H_

#include "kernels/batch.h"
#include "kernels/drafts.h"

namespace baton::kernels {

// A head whose tokens are dealt into clusters of equal size. A row scores only
// the tokens of its best clusters; ties go to the earlier cluster.
struct ClusteredHead {
  const Matrix* weights = nullptr;
  const int32_t* tokens = nullptr;  // [cluster][place in it]
  int32_t chosen = 0;
};

// Finite, as sampling wants, and never sampled.
inline constexpr float kUnscoredLogit = -1e4f;

class SpeculationOps {
 public:
  virtual ~SpeculationOps() = default;

  // Gives each sequence rows for the drafts that it is to verify, as drafts.h
  // defines. Precedes BeginStep; `batch.row_starts` is `args.row_starts`.
  virtual void Widen(const Batch& batch, const VerifyArgs& args) = 0;

  // Follows a Sample that stores nothing. Stores the last token of each
  // sequence that samples, and takes its rejected rows back out of its length.
  virtual void Accept(const Batch& batch, const VerifyArgs& args) = 0;

  // Gives each row of `out` the value of the position before its own: the row
  // before it in `rows`, or for a sequence's first row carried[seat]. Position
  // 0 and padding get zeros. `out` is neither of the others.
  virtual void ShiftRows(const Batch& batch, Rows rows, Rows carried,
                         Rows out) = 0;

  // carried[seat] = the row of the last position within each sequence's length.
  virtual void CarryRows(const Batch& batch, Rows rows, Rows carried) = 0;

  // Drafts the token after each row, as ngram.h defines. A sequence has one
  // row.
  virtual void LookUp(const Batch& batch, SampleResult* results) = 0;

  // logits = x * weights^T for the tokens that `head` scores, given each row's
  // `cluster_scores`, and kUnscoredLogit for the rest. Both are float32.
  virtual void ScoreClusters(Rows x, Rows cluster_scores,
                             const ClusteredHead& head, Rows logits) = 0;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_SPECULATION_OPS_H_
