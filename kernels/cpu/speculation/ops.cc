#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "kernels/cpu/backend.h"
#include "kernels/ngram.h"
#include "kernels/speculation_ops.h"

namespace baton::kernels::cpu {
namespace {

void CopyRow(const Rows& from, int32_t row, const Rows& to, int32_t to_row) {
  std::memcpy(BytesOf(to, to_row), BytesOf(from, row),
              to.cols * SizeOf(to.dtype));
}

void ScoreRow(const Rows& x, const Rows& cluster_scores,
              const ClusteredHead& head, const Rows& logits, int32_t row) {
  const float* scores = RowOf<float>(cluster_scores, row);
  std::vector<int32_t> order(cluster_scores.cols);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(
      order, order.begin() + head.chosen, {}, [&](int32_t cluster) {
        const float score = scores[cluster];
        return std::pair(std::isnan(score) ? 0 : -score, cluster);
      });

  const auto& weights = static_cast<const CpuMatrix&>(*head.weights);
  const int64_t size = logits.cols / cluster_scores.cols;
  std::vector<float> state(x.cols);
  std::vector<float> weight(x.cols);
  Convert(BytesOf(x, row), x.dtype, state.data(), DType::kFloat32, x.cols);
  float* out = RowOf<float>(logits, row);
  std::fill_n(out, logits.cols, kUnscoredLogit);
  for (int64_t i = 0; i < head.chosen * size; ++i) {
    const int32_t token = head.tokens[order[i / size] * size + i % size];
    Convert(weights.Row(token), weights.dtype(), weight.data(), DType::kFloat32,
            x.cols);
    out[token] =
        std::inner_product(state.begin(), state.end(), weight.begin(), 0.0f);
  }
}

class Speculation final : public SpeculationOps {
 public:
  explicit Speculation(Backend& backend) : backend_(backend) {}

  void Widen(const Batch& batch, const VerifyArgs& args) override {
    backend_.Queue([=] {
      for (int32_t seq = 0; seq < batch.num_seqs; ++seq) {
        OfferDrafts(batch, args, seq);
      }
      const auto count_below = [&](int32_t rank) {
        int32_t count = 0;
        for (int32_t seq = 0; seq < batch.num_seqs; ++seq) {
          count += DraftsBelow(args, seq, rank);
        }
        return count;
      };
      const int32_t budget = args.limits->budget;
      const int32_t cut_off = CutOffRank(budget, count_below);
      RowCursor cursor{cut_off, budget - count_below(cut_off)};
      std::fill_n(args.batch_rows, args.num_samples, -1);
      for (int32_t seq = 0; seq < batch.num_seqs; ++seq)
        cursor.Place(args, seq);
      args.row_starts[batch.num_seqs] =
          args.plain_row_starts[batch.num_seqs] + cursor.drafts_before;
    });
  }

  void Accept(const Batch& batch, const VerifyArgs& args) override {
    backend_.Queue([=] {
      for (int32_t seq = 0; seq < batch.num_seqs; ++seq) {
        AcceptDrafts(batch, args, seq);
      }
    });
  }

  void ShiftRows(const Batch& batch, Rows rows, Rows carried,
                 Rows out) override {
    backend_.Queue([=] {
      for (int32_t row = 0; row < batch.num_rows; ++row) {
        const int32_t seat = batch.row_seats[row];
        if (seat < 0 || batch.row_positions[row] == 0) {
          ClearRow(out, row);
        } else if (row > 0 && batch.row_seats[row - 1] == seat) {
          CopyRow(rows, row - 1, out, row);
        } else {
          CopyRow(carried, seat, out, row);
        }
      }
    });
  }

  void CarryRows(const Batch& batch, Rows rows, Rows carried) override {
    backend_.Queue([=] {
      for (int32_t row = 0; row < batch.num_rows; ++row) {
        const int32_t seat = batch.row_seats[row];
        if (seat >= 0 &&
            batch.row_positions[row] + 1 == batch.table.lengths[seat]) {
          CopyRow(rows, row, carried, seat);
        }
      }
    });
  }

  void LookUp(const Batch& batch, SampleResult* results) override {
    backend_.Queue([=] {
      for (int32_t row = 0; row < batch.num_rows; ++row) {
        const int32_t seat = batch.row_seats[row];
        if (seat < 0) continue;
        int32_t* tokens = batch.table.tokens + seat * batch.table.tokens_stride;
        const int32_t last = batch.row_positions[row];
        uint64_t best = 0;
        for (int32_t end = 0; end < last; ++end) {
          best = std::max(best, NgramMatch(tokens, end, last));
        }
        DraftFromMatch(best, tokens, last, results[row]);
      }
    });
  }

  void ScoreClusters(Rows x, Rows cluster_scores, const ClusteredHead& head,
                     Rows logits) override {
    backend_.Queue([=] {
      for (int32_t row = 0; row < x.rows; ++row) {
        ScoreRow(x, cluster_scores, head, logits, row);
      }
    });
  }

 private:
  Backend& backend_;
};

}  // namespace

std::unique_ptr<SpeculationOps> MakeSpeculationOps(Backend& backend) {
  return std::make_unique<Speculation>(backend);
}

}  // namespace baton::kernels::cpu
