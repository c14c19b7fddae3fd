#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "kernels/tests/conformance.h"

namespace baton::kernels::test {
namespace {

using reference::SampleCase;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kLargeVocab = 151'936;

class SamplingTest : public ConformanceTest {
 protected:
  // `count` cases with these parameters, each with its own seed and logits.
  std::vector<SampleCase> Cases(int count, int vocab, SampleParams params,
                                float deviation = 2) {
    std::vector<SampleCase> cases;
    for (int i = 0; i < count; ++i) {
      params.seed = random_.Bits();
      cases.push_back({Floats(vocab, deviation), params,
                       random_.Ints(1 + random_.Below(40), vocab)});
    }
    return cases;
  }

  // Samples `cases` in one batch, each after a row of padding if `padded`.
  // Checks that each token, and nothing else, is stored in the table.
  std::vector<SampleResult> Sample(const std::vector<SampleCase>& cases,
                                   bool padded = false) {
    const int vocab = cases[0].logits.cols;
    if (vocab != vocab_) {
      rig_ = std::make_unique<Rig>(GetParam());
      rig_->Prepare({}, vocab_ = vocab);
    }
    Rig& rig = *rig_;
    const Rig::Scope scope(rig);
    std::vector<Sequence> specs;
    Tensor logits;
    std::vector<int32_t> batch_rows;
    std::vector<SampleParams> params;
    std::vector<LogitBias> biases;
    int32_t rows_so_far = 0;
    for (const SampleCase& row : cases) {
      const int32_t length = row.history.size();
      const int32_t rows = std::min(length, 1 + length % 3);
      specs.push_back({length - rows, rows, 0, row.history});
      rows_so_far += rows;
      if (padded) {
        logits.Append(Tensor(1, vocab));
        batch_rows.push_back(-1);
        params.push_back({.first_bias = kGarbage, .num_biases = kGarbage});
      }
      logits.Append(row.logits);
      batch_rows.push_back(rows_so_far - 1);
      params.push_back(row.params);
      params.back().first_bias = biases.size();
      for (const LogitBias& bias : row.biases) {
        if (!bans_as_masks_ || bias.bias != -kInfinity) biases.push_back(bias);
      }
      params.back().num_biases = biases.size() - params.back().first_bias;
    }
    Sequences sequences(rig, specs);
    const Batch batch = sequences.MakeBatch({.rows = padded ? 3 : 0});
    SampleArgs args = {rig.Put(logits, DType::kFloat32), rig.Put(batch_rows),
                       rig.Put(params), rig.Put(biases),
                       rig.Poisoned<SampleResult>(logits.rows)};
    if (bans_as_masks_) args.masks = PutMasks(cases, sequences);
    const SequenceTable& table = batch.table;
    std::vector<int32_t> tokens =
        rig.Get(table.tokens, sequences.num_seats() * table.tokens_stride);
    rig.device().BeginStep(batch);
    rig.device().Sample(batch, args);

    rig.Get(args.logits);  // Checks its bounds.
    const std::vector<SampleResult> all = rig.Get(args.results, logits.rows);
    std::vector<SampleResult> results;
    for (size_t i = 0; i < cases.size(); ++i) {
      results.push_back(all[padded ? 2 * i + 1 : i]);
      tokens[sequences.seat(i) * table.tokens_stride +
             cases[i].history.size()] = std::max(results[i].token, 0);
    }
    EXPECT_TRUE(rig.Get(table.tokens, tokens.size()) == tokens)
        << "the table does not hold exactly the new tokens";
    return results;
  }

  // Returns the tokens.
  std::vector<int32_t> ExpectReference(const std::vector<SampleCase>& cases,
                                       bool padded = false) {
    const std::vector<SampleResult> results = Sample(cases, padded);
    std::vector<int32_t> tokens;
    for (size_t i = 0; i < cases.size(); ++i) {
      tokens.push_back(results[i].token);
      if (!HasFailure()) ExpectResult(results[i], cases[i], i);
    }
    return tokens;
  }

  bool Supports(int vocab) { return Rig(GetParam()).Supports({}, vocab); }

  bool bans_as_masks_ = false;

 private:
  // A case's mask follows one that bans everything. One without bans has only
  // that one, for the position before its own.
  TokenMasks PutMasks(const std::vector<SampleCase>& cases,
                      const Sequences& sequences) {
    const int32_t words = MaskWords(vocab_);
    std::vector<MaskRange> ranges(sequences.num_seats());
    std::vector<uint32_t> bits;
    for (int32_t i = 0; i < std::ssize(cases); ++i) {
      const int32_t position = cases[i].history.size();
      MaskRange& range = ranges[sequences.seat(i)] = {2 * i, 1, position - 1};
      bits.resize(bits.size() + words, 0);
      bits.resize(bits.size() + words, ~0U);
      for (const LogitBias& bias : cases[i].biases) {
        if (bias.bias != -kInfinity) continue;
        bits[(2 * i + 1) * words + bias.token / 32] &= ~(1U << bias.token % 32);
        range.count = 2;
      }
    }
    return {rig_->Put(ranges), rig_->Put(bits)};
  }

  static void ExpectResult(const SampleResult& actual, const SampleCase& row,
                           size_t index) {
    const SampleParams& params = row.params;
    SCOPED_TRACE(testing::Message()
                 << "row " << index << ": vocabulary " << row.logits.cols
                 << ", temperature " << params.temperature << ", top_k "
                 << params.top_k << ", top_p " << params.top_p << ", min_p "
                 << params.min_p);
    const SampleResult expected = reference::Sample(row);
    ASSERT_EQ(actual.token, expected.token);
    if (expected.token == kNoToken) return;
    const auto tolerance = [](float value) { return 2e-5 - 1e-6 * value; };
    EXPECT_NEAR(actual.logprob, expected.logprob, tolerance(expected.logprob));
    for (int i = 0; i < params.top_logprobs; ++i) {
      ASSERT_EQ(actual.top_tokens[i], expected.top_tokens[i]) << "rank " << i;
      ASSERT_NEAR(actual.top_logprobs[i], expected.top_logprobs[i],
                  tolerance(expected.top_logprobs[i]));
    }
  }

  std::unique_ptr<Rig> rig_;
  int vocab_ = 0;
};

// Logits are float32 whatever the model's type, so one type is enough.
std::vector<Backend> OneBackendForEachDevice() {
  std::vector<Backend> backends = Backends();
  std::erase_if(backends, [](const Backend& backend) {
    return backend.dtype != DType::kBFloat16;
  });
  return backends;
}
INSTANTIATE_TEST_SUITE_P(, SamplingTest,
                         testing::ValuesIn(OneBackendForEachDevice()),
                         testing::PrintToStringParamName());

constexpr SampleParams kSettings[] = {
    {},
    {.top_k = 3, .top_p = 0.1f, .min_p = 0.5f},  // Greedy ignores filters.
    {.temperature = 1},
    {.temperature = 1e-6f},
    {.temperature = 100},
    {.temperature = 2, .top_k = 1},
    {.temperature = 2, .top_k = 5},
    {.temperature = 2, .top_k = 1 << 30},
    {.temperature = 1, .top_p = 0.6f},
    {.temperature = 1, .top_p = 1e-9f},
    {.temperature = 1.5f, .min_p = 0.2f},
    {.temperature = 1.5f, .min_p = 1},
    {.temperature = 3, .top_k = 12, .top_p = 0.55f},
    {.temperature = 0.8f, .top_k = 40, .top_p = 0.9f, .min_p = 0.1f},
};

TEST_P(SamplingTest, FiltersMatchTheDefinition) {
  for (const int vocab : {1, 8, 37, 1000, 4099}) {
    if (!Supports(vocab)) continue;
    for (SampleParams params : kSettings) {
      params.top_logprobs = std::min(vocab, random_.Below(kMaxTopLogprobs + 1));
      ExpectReference(Cases(vocab > 1000 ? 8 : 48, vocab, params), true);
    }
  }
}

TEST_P(SamplingTest, MixesSettingsOverALargeVocabulary) {
  // The last is more than a GPU's team of blocks can keep in shared memory.
  for (const int vocab : {50'257, kLargeVocab, 450'001}) {
    if (!Supports(vocab)) continue;
    std::vector<SampleCase> cases;
    for (const SampleParams& params : kSettings) {
      cases.push_back(Cases(1, vocab, params, /*deviation=*/4)[0]);
    }
    cases[0].logits[0][vocab - 1] = 30;
    cases[0].params.top_logprobs = kMaxTopLogprobs;
    cases.back().params.top_logprobs = kMaxTopLogprobs;
    EXPECT_EQ(ExpectReference(cases)[0], vocab - 1);
  }
}

// A filter that is off by one rarely changes a draw. Here each is set to end
// just at, or just before, the token that wins without it.
TEST_P(SamplingTest, FiltersEndAtTheRightToken) {
  for (const int vocab : {1000, kLargeVocab}) {
    std::vector<SampleCase> cases;
    std::vector<int32_t> winners;
    for (const SampleCase& base :
         Cases(vocab == 1000 ? 16 : 2, vocab, {.temperature = 4})) {
      const int32_t winner = reference::Sample(base).token;
      const std::vector<int32_t> ranking = reference::Ranking(base.logits);
      const std::vector<double> p = reference::Softmax(base.logits, 4);
      int rank = 0;  // The number of tokens that are more likely.
      double before = 0;
      while (p[ranking[rank]] > p[winner]) before += p[ranking[rank++]];
      if (rank == 0) continue;
      for (const int side : {1, -1}) {
        // The margins exceed what float32 sums can resolve.
        cases.insert(cases.end(), 3, base);
        cases.end()[-3].params.top_k = side > 0 ? rank + 1 : rank;
        cases.end()[-2].params.top_p = before + side * 1e-4;
        cases.end()[-1].params.min_p =
            p[winner] / p[ranking[0]] * (1 - side * 1e-4);
      }
      winners.push_back(winner);
    }
    const std::vector<int32_t> tokens = ExpectReference(cases);
    for (size_t i = 0; i < tokens.size(); ++i) {
      EXPECT_EQ(tokens[i] == winners[i / 6], i % 6 < 3) << "row " << i;
    }
  }
}

TEST_P(SamplingTest, TiesMatchTheDefinition) {
  for (SampleParams params : kSettings) {
    params.top_logprobs = kMaxTopLogprobs;
    std::vector<SampleCase> cases = Cases(24, 3000, params);
    for (SampleCase& row : cases) row.logits = row.logits.Quantized(2);
    // All equal; and zeros of both signs, which are equal too.
    cases[0].logits = Tensor(1, 3000, -3);
    cases[1].logits = Floats(3000, 0.01f).Quantized(1);
    ExpectReference(cases);
  }
}

TEST_P(SamplingTest, PenaltiesAndBiasesMatchTheDefinition) {
  const SampleParams settings[] = {
      {.repetition_penalty = 1.7f},
      {.repetition_penalty = 0.6f},
      {.presence_penalty = 1.1f},
      {.frequency_penalty = 0.4f},
      {.presence_penalty = -0.7f, .frequency_penalty = -0.2f},
      {.temperature = 0.7f,
       .top_k = 6,
       .repetition_penalty = 1.3f,
       .presence_penalty = 0.5f,
       .frequency_penalty = 0.3f}};
  for (const SampleParams& params : settings) {
    std::vector<SampleCase> cases = Cases(96, 24, params, /*deviation=*/1);
    cases[0].history = random_.Ints(3000, 24);
    for (size_t i = 0; i < cases.size(); ++i) {
      SampleCase& row = cases[i];
      row.params.prompt_length = random_.Below(row.history.size() + 1);
      row.params.top_logprobs = 3;
      if (i % 2 == 1)
        row.logits = reference::Add(row.logits, Tensor(1, 24, -4));
      for (const int32_t token : random_.Permutation(i % 3 * 12)) {
        row.biases.push_back(
            {token, token % 5 == 0 ? -kInfinity : Floats(1)[0][0]});
      }
    }
    ExpectReference(cases);
  }
}

TEST_P(SamplingTest, PenalizesAcrossALargeVocabulary) {
  std::vector<SampleCase> cases = Cases(
      3, kLargeVocab, {.repetition_penalty = 1.01f, .frequency_penalty = 0.1f});
  for (SampleCase& row : cases) {
    const std::vector<int32_t> ranking = reference::Ranking(row.logits);
    row.history.clear();
    for (const int32_t rank : random_.Ints(2500, 700)) {
      row.history.push_back(ranking[rank]);
    }
    row.params.prompt_length = 400;
    for (int i = 0; i < 1200; ++i) row.biases.push_back({ranking[2 * i], -1});
  }
  // The second call would see any counts that the first left behind.
  EXPECT_EQ(ExpectReference(cases), ExpectReference(cases));
}

TEST_P(SamplingTest, BrokenLogitsAndTotalBansGiveNoToken) {
  constexpr int kVocab = 1048;
  for (SampleParams params : kSettings) {
    params.top_logprobs = 5;
    std::vector<SampleCase> cases = Cases(7, kVocab, params);
    cases[0].logits[0][kVocab - 1] = std::nanf("");
    cases[1].logits[0][500] = kInfinity;
    cases[2].logits[0][0] = -kInfinity;
    cases[3].logits = Tensor(1, kVocab, std::nanf(""));
    for (int32_t token = 0; token < kVocab; ++token) {
      cases[4].biases.push_back({token, -kInfinity});
      if (token != 77) cases[5].biases.push_back({token, -kInfinity});
    }
    const std::vector<int32_t> tokens = ExpectReference(cases);
    for (int i = 0; i < 5; ++i) EXPECT_EQ(tokens[i], kNoToken) << i;
    EXPECT_EQ(tokens[5], 77);
  }
}

TEST_P(SamplingTest, AMaskIsABanOnAllThatItLeavesOut) {
  constexpr int kVocab = 9000;  // Its last word is partly used.
  bans_as_masks_ = true;
  std::vector<SampleCase> cases;
  for (SampleParams params : kSettings) {
    params.top_logprobs = 3;
    for (const int allowed : {0, 1, 3, 200, 6000, kVocab}) {
      params.repetition_penalty = allowed == 200 ? 1.3f : 1;
      SampleCase& row = cases.emplace_back(Cases(1, kVocab, params)[0]);
      const int first = random_.Below(kVocab);
      for (int i = allowed; i < kVocab; ++i)
        row.biases.push_back({(first + 7 * i) % kVocab, -kInfinity});
      if (allowed == 3) row.biases.push_back({first, 2});
    }
  }
  ExpectReference(cases, /*padded=*/true);
}

TEST_P(SamplingTest, IsRowInvariant) {
  std::vector<SampleCase> cases;
  for (SampleParams params : kSettings) {
    params.top_logprobs = kMaxTopLogprobs;
    for (const SampleCase& row : Cases(5, 20'000, params)) cases.push_back(row);
  }
  const std::vector<SampleResult> together = Sample(cases);
  for (size_t i = 0; i < cases.size(); i += 5) {
    const SampleResult alone = Sample({cases[i]}, i % 2 == 1)[0];
    EXPECT_EQ(std::memcmp(&alone, &together[i], sizeof(alone)), 0)
        << "row " << i << ": token " << alone.token << " alone, "
        << together[i].token << " in a batch";
  }
}

// The other tests take GumbelNoise on trust. This one does not.
TEST_P(SamplingTest, DrawsFollowTheSoftmax) {
  constexpr int kVocab = 16;
  constexpr int kBatches = 100;
  constexpr float kTemperature = 1.3f;
  const Tensor logits = Floats(kVocab, 1.5f);
  std::vector<int> counts(kVocab);
  std::vector<SampleCase> cases(128, {logits, {.temperature = kTemperature}});
  for (int batch = 0; batch < kBatches; ++batch) {
    // Neighbouring seeds and positions, as real requests have.
    for (size_t i = 0; i < cases.size(); ++i) {
      cases[i].params.seed = batch * 16 + i / 8;
      cases[i].history.resize(1 + i % 8);
    }
    for (const SampleResult& result : Sample(cases)) ++counts.at(result.token);
  }
  const std::vector<double> p = reference::Softmax(logits, kTemperature);
  double chi_squared = 0;
  for (int token = 0; token < kVocab; ++token) {
    const double expected = p[token] * kBatches * cases.size();
    chi_squared += std::pow(counts[token] - expected, 2) / expected;
  }
  EXPECT_LT(chi_squared, 37.7);  // The 99.9th percentile for 15 degrees.
}

}  // namespace
}  // namespace baton::kernels::test
