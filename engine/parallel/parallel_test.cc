#include <gtest/gtest.h>

#include <numeric>

#include "common/status.h"
#include "engine/cache/planes.h"
#include "engine/cache/reserve.h"
#include "engine/model/config.h"
#include "engine/model/shard.h"
#include "engine/parallel/orders.h"
#include "kernels/dealt_slots.h"

namespace baton {
namespace {

using kernels::DealtSlots;

using kernels::Quantization;
using Shares = std::vector<std::pair<int32_t, int32_t>>;

Shares SharesOf(const Parallelism& parallelism,
                kernels::Range (Shard::*share)(int32_t) const, int32_t whole) {
  Shares shares;
  for (int32_t rank = 0; rank < parallelism.ranks; ++rank) {
    const kernels::Range range = (Shard{parallelism, rank}.*share)(whole);
    shares.emplace_back(range.first, range.count);
  }
  return shares;
}

TEST(Shard, ReplicatesHeadsThatAreFewerThanRanks) {
  EXPECT_EQ(SharesOf({4}, &Shard::Heads, 8),
            (Shares{{0, 2}, {2, 2}, {4, 2}, {6, 2}}));
  EXPECT_EQ(SharesOf({4}, &Shard::Heads, 2),
            (Shares{{0, 1}, {0, 1}, {1, 1}, {1, 1}}));
}

TEST(Shard, CutsAWidthBetweenBlocks) {
  EXPECT_EQ(SharesOf({2}, &Shard::Width, 640), (Shares{{0, 384}, {384, 256}}));
  EXPECT_EQ(SharesOf({2}, &Shard::Width, 128), (Shares{{0, 64}, {64, 64}}));
  EXPECT_EQ(SharesOf({2}, &Shard::Width, 37), (Shares{{0, 19}, {19, 18}}));
}

TEST(Shard, LeavesColumnsWholeIfTheyAreTooFew) {
  EXPECT_EQ(SharesOf({4}, &Shard::Columns, 267),
            (Shares{{0, 72}, {72, 72}, {144, 72}, {216, 51}}));
  EXPECT_EQ(SharesOf({4}, &Shard::Columns, 40), Shares(4, {0, 40}));
  EXPECT_EQ(SharesOf({1}, &Shard::Columns, 267), (Shares{{0, 267}}));
}

TEST(Shard, DataParallelRanksShareOnlyExperts) {
  const Parallelism data{.ranks = 2, .data_parallel = true};
  for (const auto share : {&Shard::Heads, &Shard::Width, &Shard::Columns}) {
    EXPECT_EQ(SharesOf(data, share, 256), Shares(2, {0, 256}));
  }
  EXPECT_EQ(SharesOf(data, &Shard::Experts, 6), (Shares{{0, 3}, {3, 3}}));
}

TEST(Shard, NamesWhatDoesNotDivide) {
  ModelConfig config{.model_type = "some",
                     .intermediate_size = 64,
                     .layers = 2,
                     .q_heads = 24,
                     .kv_heads = 4,
                     .head_dim = 8,
                     .experts = {.count = 8},
                     .layer_kinds = {{}, {.has_experts = true}}};
  const auto refusal = [&](const Parallelism& parallelism) {
    return std::string(MessageOf(CheckParallelism(config, parallelism)));
  };
  EXPECT_EQ(refusal({8}), "");
  EXPECT_EQ(refusal({8, false, 2}), "");
  EXPECT_EQ(refusal({5}),
            "5 ranks cannot share num_attention_heads, which is 24");
  EXPECT_EQ(refusal({6}),
            "6 ranks cannot share num_key_value_heads, which is 4");
  EXPECT_EQ(refusal({12}),
            "12 ranks cannot share the number of routed experts, which is 8");
  EXPECT_EQ(refusal({4, false, 2}),
            "context parallelism of 2 needs a multiple of 8 ranks "
            "(num_key_value_heads is 4), not 4");
  EXPECT_NE(refusal({4, true}), "");
  config.latent.emplace();
  EXPECT_EQ(refusal({4, true}), "");
  EXPECT_EQ(refusal({4, false, 4}), "");
  EXPECT_NE(refusal({4, true, 2}), "");
}

TEST(DealtSlots, NumbersEachMembersSlotsWithoutGaps) {
  constexpr int32_t kTeam = 4;
  int32_t held[kTeam] = {};
  for (int32_t position = 0; position < 200; ++position) {
    for (int32_t member = 0; member < kTeam; ++member) {
      const DealtSlots dealt{64, kTeam, member};
      ASSERT_EQ(dealt.OwnSlots(position), held[member]);
      ASSERT_EQ(dealt.Owns(position), position / 16 % kTeam == member);
      held[member] += dealt.Owns(position) ? 1 : 0;
    }
  }
}

// Across every boundary of a small page and of a whole one.
TEST(DealtSlots, TheReserveHoldsEachMembersOwnSlots) {
  const CacheLayout layout{.page_size = 64};
  const CacheLayout own{.page_size = 16};
  for (int32_t tokens = 0; tokens < 200; ++tokens) {
    SlotReserve reserve(tokens);
    reserve.Grant(1, 4);
    const auto slots = static_cast<int32_t>(reserve.Needed(4));
    const int32_t pages = layout.PagesFor(slots);
    EXPECT_EQ(own.PagesFor(DealtSlots{64, 4, 0}.OwnSlots(slots)), pages);
    for (const int32_t member : {1, 2, 3}) {
      const int32_t needed =
          own.PagesFor(DealtSlots{64, 4, member}.OwnSlots(slots));
      EXPECT_TRUE(needed == pages || needed == pages - 1) << tokens;
    }
  }
}

TEST(Planes, PlaceAVectorWhereTheKernelsDo) {
  const CacheRegion region{.dtype = kernels::DType::kBFloat16,
                           .quantization = Quantization::kNvFp4,
                           .heads = 3,
                           .head_dim = 32};
  const std::vector<int32_t> planes = PlanesOf(region);
  ASSERT_EQ(planes.size(), 6);
  std::vector<uint8_t> page(1 << 14);
  const kernels::KvCache cache{.data = page.data(),
                               .dtype = region.dtype,
                               .page_size = 16,
                               .kv_heads = 3,
                               .head_dim = 32,
                               .quantization = region.quantization};
  // The value of head 2 in slot 5.
  const auto at = [&](int plane) -> void* {
    return &page[std::reduce(&planes[0], &planes[plane]) * 3 * 16 +
                 (2 * 16 + 5) * planes[plane]];
  };
  const kernels::StoredVector vector =
      VectorInPage(cache, cache.vector_bytes(), 0, 3 + 2, 5);
  EXPECT_EQ(vector.elements, at(1));
  EXPECT_EQ(vector.group_scales, at(3));
  EXPECT_EQ(vector.scale, at(5));
}

TEST(Pace, IsTheMostThatAnyRankNeeds) {
  const StepEntry plain{.rows = 1, .sampling = kernels::SampleParams{}};
  StepEntry drafting = plain;
  drafting.drafts = true;
  std::vector<Step> steps = {{{plain, plain, plain}},
                             {},
                             {{drafting}, {.depth = 3, .budget = 3}},
                             {{drafting, drafting}, {.depth = 1, .budget = 1}}};
  EXPECT_EQ(PaceOf(steps), (Pace{4, 2, 3, true, true}));
  steps[1].entries = {{.rows = 9}};
  EXPECT_EQ(PaceOf(steps), (Pace{9, 2, 3, true, false, true}));
  steps[1].entries[0].images.emplace_back();
  EXPECT_TRUE(PaceOf(steps).has_images);
  steps = {{{plain}}, {{plain}}};
  EXPECT_EQ(PaceOf(steps), (Pace{1, 0, 0, false, true}));
  steps[1].entries[0].masked = true;
  EXPECT_FALSE(PaceOf(steps).only_generates);
}

TEST(Orders, ADigestChangesWithATokenOrItsLogprob) {
  const auto digest = [](int32_t token, float logprob, double seconds) {
    const kernels::SampleResult sample{.token = token, .logprob = logprob};
    return DigestOf({.outcomes = {{{&sample, 1}}}, .seconds = seconds});
  };
  EXPECT_EQ(digest(1, -1, 0), digest(1, -1, 5));
  EXPECT_NE(digest(1, -1, 0), digest(2, -1, 0));
  EXPECT_NE(digest(1, -1, 0), digest(1, -1.0000001f, 0));
}

TEST(Orders, CarryAStep) {
  const auto pixels = std::make_shared<const std::string>("rgb");
  const Step step{
      .entries = {{.seat = 3,
                   .tokens = {7, 8},
                   .draft_state = "state",
                   .images = {{.end = 2, .digest = {9}, .pixels = pixels}},
                   .sampling = kernels::SampleParams{.seed = 5},
                   .biases = {{4, 0.5f}},
                   .scored = {1, {8}, 2},
                   .awaited = true},
                  {.seat = 1}},
      .drafts = {2, 6}};
  const std::string bytes = EncodeLaunch(step, {8, 4, 2});
  const auto order = std::get<LaunchOrder>(DecodeOrder(bytes).value());
  EXPECT_EQ(order.pace, (Pace{8, 4, 2}));
  EXPECT_EQ(order.step.drafts, step.drafts);
  ASSERT_EQ(order.step.entries.size(), 2);
  const StepEntry& entry = order.step.entries[0];
  EXPECT_EQ(entry.tokens, step.entries[0].tokens);
  EXPECT_EQ(entry.draft_state, "state");
  EXPECT_EQ(*entry.images.at(0).pixels, "rgb");
  EXPECT_EQ(entry.images.at(0).digest[0], 9);
  EXPECT_EQ(entry.sampling.value_or(kernels::SampleParams{}).seed, 5);
  EXPECT_EQ(entry.biases.at(0).bias, 0.5f);
  EXPECT_EQ(entry.scored.top_logprobs, 2);
  EXPECT_TRUE(entry.awaited);
  EXPECT_FALSE(order.step.entries[1].sampling);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(DecodeOrder(bytes.substr(0, size)).ok());
  }
}

TEST(Orders, CarryMasksAndResults) {
  const std::vector<kernels::MaskRange> ranges = {{0, 2, 9}};
  const std::vector<uint32_t> bits = {5, 6};
  const auto masks =
      std::get<SampleOrder>(DecodeOrder(EncodeSample(ranges, bits)).value());
  EXPECT_EQ(masks.ranges.at(0).position, 9);
  EXPECT_EQ(masks.bits, bits);

  const std::vector<kernels::SampleResult> results = {{.token = 1},
                                                      {.token = 2}};
  const StepResult own{.outcomes = {{results, {.accepted = 1}, "state"}},
                       .scores = std::span(results).first(1),
                       .seconds = 0.25};
  const SentProgress sent =
      SentProgress::Decode(SentProgress::Encode({own}, {.encoded = 3})).value();
  const StepResult result = sent.View().result.value_or(StepResult{});
  EXPECT_EQ(sent.images().encoded, 3);
  ASSERT_EQ(result.outcomes.size(), 1);
  EXPECT_EQ(result.outcomes[0].tokens.back().token, 2);
  EXPECT_EQ(result.outcomes[0].verdict.accepted, 1);
  EXPECT_EQ(result.outcomes[0].draft_state, "state");
  EXPECT_EQ(result.scores.size(), 1);
  EXPECT_EQ(result.seconds, 0.25);
}

}  // namespace
}  // namespace baton
