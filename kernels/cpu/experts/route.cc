// Routing. One thread does the whole of a row.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <stdexcept>
#include <vector>

#include "kernels/cpu/experts/kernels.h"

namespace baton::kernels::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
// The time that a logit takes, in a matrix product's multiply-adds.
constexpr int64_t kLogitCost = 256;

float NanFirst(float rank) { return std::isnan(rank) ? kInfinity : rank; }

// Moves the `count` best of `candidates` to the front, in ascending order.
void KeepBest(std::span<int32_t> candidates, int32_t count,
              std::span<const float> ranks) {
  std::ranges::nth_element(
      candidates, candidates.begin() + count, [&](int32_t a, int32_t b) {
        return ranks[a] != ranks[b] ? ranks[a] > ranks[b] : a < b;
      });
  std::ranges::sort(candidates.first(count));
}

// One thread's working memory.
class RowRouter {
 public:
  RowRouter(int32_t experts, const Routing& routing)
      : routing_(routing),
        group_size_(experts / routing.groups),
        scores_(experts),
        ranks_(experts),
        candidates_(experts),
        group_ranks_(routing.groups),
        groups_(routing.groups) {}

  void Route(const float* logits, std::span<int32_t> chosen, float* weights) {
    Score({logits, scores_.size()});
    KeepBest(Candidates(), chosen.size(), ranks_);
    std::copy_n(candidates_.begin(), chosen.size(), chosen.begin());
    float sum = 0;
    for (const int32_t expert : chosen) sum += scores_[expert];
    const float divisor = routing_.normalize ? sum + 1e-20f : 1;
    for (const int32_t expert : chosen) {
      *weights++ =
          scores_[expert] / divisor * routing_.scale *
          (routing_.expert_scales ? routing_.expert_scales[expert] : 1);
    }
  }

 private:
  void Score(std::span<const float> logits) {
    if (routing_.score == Routing::Score::kSoftmax) {
      const float most = std::ranges::max(logits);
      std::ranges::transform(logits, scores_.begin(),
                             [&](float x) { return std::exp(x - most); });
      const float sum = std::accumulate(scores_.begin(), scores_.end(), 0.0f);
      for (float& score : scores_) score /= sum;
    } else {
      std::ranges::transform(logits, scores_.begin(),
                             [](float x) { return 1 / (1 + std::exp(-x)); });
    }
    for (size_t i = 0; i < scores_.size(); ++i) {
      ranks_[i] = NanFirst(scores_[i] + (routing_.bias ? routing_.bias[i] : 0));
    }
  }

  float RankOfGroup(int32_t group) const {
    float best = -kInfinity;
    float second = -kInfinity;
    for (const float rank :
         std::span(ranks_).subspan(group * group_size_, group_size_)) {
      second = std::max(second, std::min(best, rank));
      best = std::max(best, rank);
    }
    return NanFirst(best + second);
  }

  // The experts of the groups that stay.
  std::span<int32_t> Candidates() {
    for (int32_t group = 0; group < routing_.groups; ++group) {
      groups_[group] = group;
      group_ranks_[group] = RankOfGroup(group);
    }
    KeepBest(groups_, routing_.top_groups, group_ranks_);
    auto end = candidates_.begin();
    for (const int32_t group : std::span(groups_).first(routing_.top_groups)) {
      std::iota(end, end + group_size_, group * group_size_);
      end += group_size_;
    }
    return {candidates_.begin(), end};
  }

  Routing routing_;
  int64_t group_size_;
  std::vector<float> scores_;
  std::vector<float> ranks_;
  std::vector<int32_t> candidates_;
  std::vector<float> group_ranks_;
  std::vector<int32_t> groups_;
};

}  // namespace

void Route(Context& context, Rows logits, const int32_t* row_seats,
           int32_t top_k, const Routing& routing, Routes routes) {
  const std::string cause =
      Malformed({DType::kFloat32, logits.cols, top_k, 1, 1}, routing);
  if (!cause.empty()) throw std::invalid_argument(cause);
  if (logits.dtype != DType::kFloat32) {
    throw std::invalid_argument("Route needs float32 logits");
  }
  std::vector routers(context.pool.threads(), RowRouter(logits.cols, routing));
  context.pool.For(
      logits.rows, logits.cols * kLogitCost, [&](int64_t row, int thread) {
        const std::span chosen(routes.experts + row * top_k, top_k);
        float* weights = routes.weights + row * top_k;
        if (row_seats != nullptr && row_seats[row] < 0) {
          std::ranges::fill(chosen, -1);
          std::fill_n(weights, top_k, 0.0f);
        } else {
          routers[thread].Route(RowOf<float>(logits, row), chosen, weights);
        }
      });
}

}  // namespace baton::kernels::cpu
