// Requests for tests of a running engine, and their outputs.
#ifndef BATON_ENGINE_TESTING_REQUESTS_H_
#define BATON_ENGINE_TESTING_REQUESTS_H_

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "common/status.h"
#include "engine/engine.h"

namespace baton {

using Output = std::vector<std::pair<int32_t, float>>;

inline Output Collect(
    Ticket& ticket, const std::function<void()>& on_update = [] {}) {
  Output output;
  for (Finish finish = Finish::kNotYet; finish == Finish::kNotYet;) {
    const Update update = ticket.Wait(std::chrono::minutes(1)).value();
    BATON_CHECK(update.status.ok());
    for (const Token& token : update.tokens) {
      output.emplace_back(token.id, token.logprob);
    }
    finish = update.finish;
    on_update();
  }
  return output;
}

// They end one by one, so the batch passes through every size.
inline Request RequestNumber(int32_t i) {
  return {.prompt = std::vector<int32_t>(1 + 5 * i, 'a' + i),
          .sampling = {.seed = static_cast<uint64_t>(i),
                       .temperature = 1.5f,
                       .repetition_penalty = 1.2f},
          .max_tokens = 10 + 6 * i,
          .min_tokens = 100,
          .stop_tokens = {' ', 'e', ' '}};
}

// It depends on the sum of the output, so that any token that is missed,
// repeated or not taken back would show.
class SumConstraint : public Constraint {
 public:
  static bool Allows(int32_t sum, int32_t token) {
    return (sum + token) % 5 != 0;
  }

  bool Advance(int32_t token) override {
    if (!Allows(sums_.back(), token)) return false;
    sums_.push_back(sums_.back() + token);
    return true;
  }
  void Retreat(int32_t tokens) override { sums_.resize(sums_.size() - tokens); }
  absl::Status FillMask(std::span<uint32_t> mask) override {
    std::ranges::fill(mask, 0);
    for (int32_t token = 0; token < 256; ++token) {
      if (Allows(sums_.back(), token)) mask[token / 32] |= 1U << token % 32;
    }
    return absl::OkStatus();
  }

 private:
  std::vector<int32_t> sums_ = {0};
};

}  // namespace baton

#endif  // BATON_ENGINE_TESTING_REQUESTS_H_
