#include <algorithm>
#include <limits>
#include <tuple>
#include <vector>

#include "kernels/speculation_ops.h"
#include "kernels/tests/conformance.h"

namespace baton::kernels::test {
namespace {

constexpr int32_t kDepth = 4;
constexpr int32_t kVocabulary = 1000;

// One sequence of a step, and what is to become of its drafts.
struct Party {
  Sequence sequence;
  DraftClaim claim;
  std::vector<int32_t> surprises;  // Of the drafts that it offers.
  int32_t verified = 0;
  int32_t accepted = 0;
};

class SpeculationTest : public ConformanceTest {
 protected:
  // Prompts' chunks, their last chunks, and sequences that draft, some of which
  // run out of drafts or of room. Few surprises occur, so that many tie.
  std::vector<Party> MakeParties(int count, std::vector<SampleResult>& drafts) {
    drafts.assign(kDepth * count, {.token = kGarbage});
    std::vector<Party> parties(count);
    int32_t samples = 0;
    int32_t draft_rows = 0;
    for (Party& party : parties) {
      const int kind = random_.Below(6);
      const int32_t length = random_.Below(20);
      const int32_t rows = kind < 2 ? 1 + random_.Below(3) : 1;
      party.sequence = {length, rows, kDepth,
                        random_.Ints(length + rows + kDepth, kVocabulary)};
      if (kind > 0) party.claim.sample = samples++;
      if (kind < 2) continue;
      const int32_t room = kind == 2 ? random_.Below(kDepth) - 1 : kDepth;
      const int32_t found = kind == 3 ? random_.Below(kDepth) : kDepth;
      party.claim.draft_row = draft_rows++;
      party.claim.end = length + 2 + room;
      int32_t surprise = 0;
      for (int32_t i = 0; i < kDepth; ++i) {
        const int32_t nats = 1 + random_.Below(3);
        drafts[i * count + party.claim.draft_row] = {
            .token = i == found ? kNoToken : 0,
            .logprob = static_cast<float>(-nats)};
        surprise = std::min(255, surprise + 32 * nats);
        if (i < std::min(room, found)) party.surprises.push_back(surprise);
      }
    }
    return parties;
  }

  void SpendBySorting(std::vector<Party>& parties, size_t budget) {
    std::vector<std::tuple<int32_t, size_t, size_t>> all;
    for (size_t seq = 0; seq < parties.size(); ++seq) {
      for (size_t i = 0; i < parties[seq].surprises.size(); ++i) {
        all.emplace_back(parties[seq].surprises[i], i, seq);
      }
    }
    std::ranges::sort(all);
    all.resize(std::min(all.size(), budget));
    for (const auto& [surprise, depth, seq] : all) ++parties[seq].verified;
    for (Party& party : parties)
      party.accepted = random_.Below(party.verified + 1);
  }

  void CheckStep(Rig& rig, int count, int32_t budget);
};
BATON_ON_EVERY_BACKEND(SpeculationTest);

void SpeculationTest::CheckStep(Rig& rig, int count, int32_t budget) {
  constexpr int kPadding = 2;
  const Rig::Scope scope(rig);
  std::vector<SampleResult> drafts;
  std::vector<Party> parties = MakeParties(count, drafts);
  SpendBySorting(parties, budget);

  std::vector<Sequence> specs;
  std::vector<DraftClaim> claims;
  std::vector<SampleParams> params;
  std::vector<SampleResult> results;
  std::vector<int32_t> row_starts = {0};
  std::vector<int32_t> batch_rows;
  std::vector<uint64_t> seeds;
  for (const Party& party : parties) {
    const Sequence& spec = party.sequence;
    specs.push_back(spec);
    claims.push_back(party.claim);
    row_starts.push_back(row_starts.back() + spec.rows + party.verified);
    if (party.claim.sample < 0) continue;
    params.push_back({.seed = random_.Bits()});
    for (int32_t i = 0; i <= party.verified; ++i) {
      batch_rows.push_back(row_starts.back() - party.verified - 1 + i);
      seeds.push_back(params.back().seed);
      // Drafts after the first wrong one agree again, which must not count.
      results.push_back(
          {.token = i == party.accepted
                        ? kVocabulary
                        : spec.tokens[spec.length + spec.rows + i]});
    }
  }
  claims.resize(count + kPadding);
  row_starts.resize(count + kPadding + 1, row_starts.back());
  batch_rows.resize(params.size() + budget + 1, -1);
  results.resize(batch_rows.size());
  params.emplace_back();

  Sequences sequences(rig, specs);
  Batch batch = sequences.MakeBatch({.seqs = kPadding, .rows = budget});
  const VerifyArgs args{
      .limits = rig.Put(std::vector<DraftLimits>{{kDepth, budget}}),
      .claims = rig.Put(claims),
      .plain_row_starts = batch.row_starts,
      .plain_params = rig.Put(params),
      .drafts = rig.Put(drafts),
      .drafts_stride = count,
      .row_starts = rig.Poisoned<int32_t>(row_starts.size()),
      .num_samples = static_cast<int32_t>(batch_rows.size()),
      .batch_rows = rig.Put(std::vector(batch_rows.size(), kGarbage)),
      .params = rig.Poisoned<SampleParams>(batch_rows.size()),
      .results = rig.Put(results),
      .verdicts = rig.Poisoned<Verdict>(params.size())};
  batch.row_starts = args.row_starts;
  const SequenceTable& table = batch.table;
  std::vector<int32_t> tokens =
      rig.Get(table.tokens, sequences.num_seats() * table.tokens_stride);
  std::vector<int32_t> lengths = rig.Get(table.lengths, sequences.num_seats());

  rig.device().speculation().Widen(batch, args);
  ASSERT_EQ(rig.Get(args.row_starts, row_starts.size()), row_starts);
  ASSERT_EQ(rig.Get(args.batch_rows, batch_rows.size()), batch_rows);
  const std::vector<SampleParams> widened = rig.Get(args.params, seeds.size());
  for (size_t i = 0; i < seeds.size(); ++i)
    ASSERT_EQ(widened[i].seed, seeds[i]);

  rig.device().BeginStep(batch);
  rig.device().speculation().Accept(batch, args);
  const std::vector<Verdict> verdicts = rig.Get(args.verdicts, params.size());
  for (int seq = 0; seq < count; ++seq) {
    const Party& party = parties[seq];
    const int32_t seat = sequences.seat(seq);
    lengths[seat] += party.sequence.rows + party.accepted;
    if (party.claim.sample < 0) continue;
    tokens[seat * table.tokens_stride + lengths[seat]] = kVocabulary;
    const Verdict& verdict = verdicts[party.claim.sample];
    ASSERT_EQ(std::vector<int32_t>(verdict.surprises,
                                   verdict.surprises + verdict.offered),
              party.surprises);
    ASSERT_EQ(verdict.verified, party.verified);
    ASSERT_EQ(verdict.accepted, party.accepted);
    ASSERT_EQ(results[verdict.first_result + verdict.accepted].token,
              kVocabulary);
  }
  EXPECT_EQ(rig.Get(table.lengths, lengths.size()), lengths);
  EXPECT_TRUE(rig.Get(table.tokens, tokens.size()) == tokens);
}

TEST_P(SpeculationTest, VerifiesTheLikeliestDraftsAndKeepsThoseThatAgree) {
  Rig rig(GetParam());
  rig.Prepare();
  for (const int count : {1, 2, 7, 40, 255, 700}) {
    for (const int32_t budget : {0, 1, count / 2, count, count * kDepth}) {
      SCOPED_TRACE(testing::Message()
                   << count << " with a budget of " << budget);
      CheckStep(rig, count, budget);
    }
  }
}

// Each matrix has a stride of its own, none of them its width.
TEST_P(SpeculationTest, ShiftsAndCarriesRowsWithAnyStrides) {
  constexpr int kCols = 2104;
  Rig rig(GetParam());
  rig.Prepare();
  Sequences sequences(rig, {{0, 3}, {5, 1}, {17, 4}});
  const Batch batch = sequences.MakeBatch({.seqs = 1, .rows = 2});
  const Tensor rows = Normal(10, kCols + 8);
  const Tensor before = Normal(sequences.num_seats(), kCols + 24);
  const Rows from = rig.Put(rows).Columns(8, kCols);
  const Rows carried = rig.Put(before);
  const Rows out = rig.PoisonedRows(10, kCols);
  rig.device().BeginStep(batch);
  // The last sequence has lost two of its rows to verification.
  rig.device().Scatter(rig.Put(std::vector<Patch>{{sequences.seat(2), 19}}), 1,
                       batch.table.lengths);
  SpeculationOps& ops = rig.device().speculation();
  ops.ShiftRows(batch, from, carried.Columns(16, kCols), out);
  ops.CarryRows(batch, from, carried.Columns(16, kCols));

  Tensor shifted(10, kCols);
  for (const int row : {1, 2, 5, 6, 7}) {
    std::copy_n(rows[row - 1] + 8, kCols, shifted[row]);
  }
  std::copy_n(before[sequences.seat(1)] + 16, kCols, shifted[3]);
  std::copy_n(before[sequences.seat(2)] + 16, kCols, shifted[4]);
  EXPECT_TRUE(SameBits(rig.Get(out), shifted));
  Tensor after = before;
  for (const auto& [seq, row] : {std::pair{0, 2}, {1, 3}, {2, 5}}) {
    std::copy_n(rows[row] + 8, kCols, after[sequences.seat(seq)] + 16);
  }
  EXPECT_TRUE(SameBits(rig.Get(carried), after));
}

TEST_P(SpeculationTest, LooksUpTheLongestMatchAndThenTheLatest) {
  std::vector<int32_t> far(3000, 9);
  std::ranges::copy(std::vector{1, 2, 77}, far.begin() + 1500);
  far.insert(far.end(), {1, 2});
  const std::vector<std::pair<std::vector<int32_t>, int32_t>> cases = {
      {{4}, kNoToken},      {{1, 2, 3}, kNoToken},         {{4, 4}, 4},
      {{1, 5, 1, 6, 1}, 6}, {{1, 2, 7, 3, 2, 8, 1, 2}, 7}, {far, 77}};
  std::vector<Sequence> specs;
  specs.reserve(cases.size());
  for (const auto& [tokens, draft] : cases) {
    specs.push_back({static_cast<int32_t>(tokens.size()) - 1, 1, 1, tokens});
  }
  Rig rig(GetParam());
  rig.Prepare();
  Sequences sequences(rig, specs);
  const Batch batch = sequences.MakeBatch({.seqs = 1, .rows = 1});
  auto* on_device = rig.Poisoned<SampleResult>(batch.num_rows);
  rig.device().BeginStep(batch);
  rig.device().speculation().LookUp(batch, on_device);
  const std::vector<SampleResult> results = rig.Get(on_device, cases.size());
  for (int seq = 0; seq < std::ssize(cases); ++seq) {
    const auto& [tokens, draft] = cases[seq];
    EXPECT_EQ(results[seq].token, draft) << seq;
    EXPECT_EQ(sequences.Tokens(seq, tokens.size() + 1).back(),
              std::max(draft, 0));
  }
  EXPECT_GT(results[4].logprob, results[3].logprob);
}

// Tokens off the shortlist are given no chance in the full rows, so both must
// draw the same token, with penalties, noise and bans that expire.
TEST_P(SpeculationTest, AShortlistSamplesAsTheWholeVocabularyDoes) {
  constexpr int kRows = 64;
  constexpr int kListed = 24;
  std::vector<int32_t> listed = random_.Permutation(kVocabulary);
  const int32_t unlisted = listed.back();
  listed.resize(kListed);
  std::vector<int32_t> columns(kVocabulary, -1);
  const Tensor few = random_.Normal(kRows, kListed, DType::kFloat32);
  Tensor all(kRows, kVocabulary, -1e4f);
  for (int column = 0; column < kListed; ++column) {
    columns[listed[column]] = column;
    for (int row = 0; row < kRows; ++row)
      all[row][listed[column]] = few[row][column];
  }
  constexpr float kBan = -std::numeric_limits<float>::infinity();
  const std::vector<LogitBias> biases = {
      {unlisted, 1}, {listed[0], kBan}, {listed[1], 50, /*until=*/6}};
  std::vector<Sequence> specs;
  std::vector<SampleParams> params;
  std::vector<int32_t> batch_rows;
  for (int32_t row = 0; row < kRows; ++row) {
    std::vector<int32_t> history = {unlisted};
    for (const int32_t column : random_.Ints(row, kListed))
      history.push_back(listed[column]);
    specs.push_back({row, 1, 1, history});
    params.push_back({.seed = random_.Bits(),
                      .temperature = static_cast<float>(row % 2),
                      .top_k = 9,
                      .frequency_penalty = 0.7f,
                      .num_biases = 3});
    batch_rows.push_back(row);
  }
  Rig rig(GetParam());
  rig.Prepare({}, kVocabulary);
  Sequences sequences(rig, specs);
  const Batch batch = sequences.MakeBatch();
  SampleArgs args{.logits = rig.Put(all, DType::kFloat32),
                  .batch_rows = rig.Put(batch_rows),
                  .params = rig.Put(params),
                  .biases = rig.Put(biases),
                  .results = rig.Poisoned<SampleResult>(kRows),
                  .stores = false};
  const size_t table_size = sequences.num_seats() * batch.table.tokens_stride;
  const std::vector<int32_t> table = rig.Get(batch.table.tokens, table_size);
  rig.device().BeginStep(batch);
  rig.device().Sample(batch, args);
  const std::vector<SampleResult> expected = rig.Get(args.results, kRows);
  EXPECT_TRUE(rig.Get(batch.table.tokens, table_size) == table);

  args.logits = rig.Put(few, DType::kFloat32);
  args.stores = true;
  args.shortlist = {rig.Put(listed), rig.Put(columns), kVocabulary};
  rig.device().Sample(batch, args);
  const std::vector<SampleResult> actual = rig.Get(args.results, kRows);
  int favoured = 0;
  for (int row = 0; row < kRows; ++row) {
    EXPECT_EQ(actual[row].token, expected[row].token) << row;
    EXPECT_NEAR(actual[row].logprob, expected[row].logprob, 1e-5);
    EXPECT_EQ(sequences.Tokens(row, row + 2).back(), expected[row].token);
    EXPECT_NE(actual[row].token, listed[0]);
    EXPECT_TRUE(row + 1 >= 6 || actual[row].token == listed[1]) << row;
    favoured += actual[row].token == listed[1] ? 1 : 0;
  }
  EXPECT_LT(favoured, kRows / 2);
}

TEST_P(SpeculationTest, ScoresOnlyTheBestClusters) {
  for (const auto& [clusters, size, chosen, width] :
       {std::tuple(17, 3, 4, 24), {70, 45, 33, 256}, {1, 9, 1, 8}}) {
    Rig rig(GetParam());
    const Tensor weights = Normal(clusters * size, width, 0.1f);
    const Matrix& matrix = rig.Load(weights);
    rig.Prepare();
    const Tensor x = Normal(5, width);
    // Many of them tie.
    const Tensor scores = Normal(x.rows, clusters).Quantized(0.5f);
    const std::vector<int32_t> tokens = random_.Permutation(weights.rows);
    Tensor expected = reference::MatMul(x, weights, {});
    for (int row = 0; row < x.rows; ++row) {
      const std::vector<int32_t> order =
          reference::Ranking(scores.RowRange(row, 1));
      for (int i = chosen * size; i < weights.rows; ++i) {
        expected[row][tokens[order[i / size] * size + i % size]] =
            kUnscoredLogit;
      }
    }
    const Rows logits = rig.PoisonedRows(x.rows, weights.rows, DType::kFloat32);
    rig.device().speculation().ScoreClusters(
        rig.Put(x), rig.Put(scores, DType::kFloat32),
        {&matrix, rig.Put(tokens), chosen}, logits);
    EXPECT_TRUE(Near(rig.Get(logits), expected, {0, 1e-5}));
  }
}

}  // namespace
}  // namespace baton::kernels::test
