// Drives the real scheduler against a model of the device, on which a wrong,
// stale or shared page changes the output.
#include "engine/scheduler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <random>
#include <tuple>

#include "engine/cache/bound.h"
#include "tests/simulation/model_device.h"

namespace baton {
namespace {

using simulation::kFillToken;
using simulation::kLayers;
using simulation::kPlaceholder;
using simulation::kVocabulary;
using simulation::RightOutput;
using simulation::RightWords;

constexpr int32_t kPageSize = 16;
constexpr int32_t kLongestOutput = 80;
constexpr int32_t kLongestImage = 25;

enum class Images : uint8_t { kNone, kCausal, kBidirectional };

struct Model {
  int32_t drafts = 0;
  int32_t window = 0;
  Images images = Images::kNone;
  int32_t page_size = kPageSize;
  int32_t longest_prompt = 75;
  int32_t longest_chunk = 60;
  int32_t host_pages = 0;
};

// Clients, imports, copies and the device act in a random order.
class Simulation {
 public:
  Simulation(uint32_t seed, const Model& model)
      : random_(seed),
        model_(model),
        options_(ChooseOptions()),
        scheduler_(options_),
        device_(options_.pool_pages, options_),
        host_(options_.host_pages * options_.layout.page_bytes) {}

  // Imports that failed part-way, and went on from what had come.
  int32_t resumed_imports() const { return resumed_imports_; }

  SchedulerStats Run(int requests) {
    for (int turn = 0; requests > 0 || !clients_.empty() || !steps_.empty() ||
                       copy_ || scheduler_.host_tier().has_work();
         ++turn) {
      if (turn == 1'000'000 || testing::Test::HasFailure()) {
        ADD_FAILURE() << clients_.size() << " requests are unfinished";
        scheduler_.FailAll(absl::AbortedError("test"));
        break;
      }
      const int action = Between(0, 9);
      if (turn % 701 == 700) scheduler_.FlushCache();
      CheckBound();
      if (model_.host_pages > 0 && Between(0, 2) == 0) Copy();
      if (action == 0 && requests > 0 && clients_.size() < 12) {
        --requests;
        Arrive();
      } else if (action < 4) {
        Launch();
      } else if (action < 7) {
        Complete();
      } else if (!clients_.empty()) {
        const auto client = clients_.begin() +
                            Between(0, static_cast<int>(clients_.size()) - 1);
        if (Serve(*client)) {
          scheduler_.Remove(*client->sequence);
          clients_.erase(client);
        }
      }
    }
    return scheduler_.stats();
  }

 private:
  struct Client {
    Request request;
    HandOff hand_off;
    Scheduler::SequencePtr sequence;
    std::vector<int32_t> output;
    std::vector<int32_t> exported;
    int64_t exported_bytes = 0;
  };

  int32_t Between(int32_t low, int32_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  SchedulerOptions ChooseOptions() {
    SchedulerOptions options{
        .layout = simulation::ModelLayout(model_.page_size, model_.window),
        .chunk_tokens = Between(1, model_.longest_chunk),
        .max_running = Between(1, 12),
        .local_prefill_tokens = Between(0, 1) * 20,
        .draft_tokens = model_.drafts,
        .drafter_keeps_state = model_.drafts > 0 && Between(0, 3) > 0,
        .step_costs = MaybeCosts(model_.drafts),
        .whole_image_tokens =
            model_.images == Images::kBidirectional ? kLongestImage : 0,
        .image_fill_token = kFillToken,
        .host_pages = model_.host_pages};
    // The least is exactly the bound of the longest request.
    options.pool_pages =
        static_cast<int32_t>(PageBound(options.layout,
                                       model_.longest_prompt + kLongestOutput,
                                       options.reach())) +
        Between(0, 6) * (model_.window > 0 ? Between(0, 2) / 2 * 20 : 1);
    return options;
  }

  // They make the budget ragged, and change its depth from step to step.
  std::optional<StepCosts> MaybeCosts(int32_t drafts) {
    if (drafts == 0 || Between(0, 1) == 0) return std::nullopt;
    CostCurve verify;
    for (int32_t rows = 1; rows <= 12 * (1 + drafts); ++rows) {
      verify[rows] = 10 + 0.05 * rows * rows;
    }
    return StepCosts({.verify = verify, .draft = {{1, 0.5}, {12, 2}}});
  }

  void Arrive() {
    const auto hand_off = static_cast<HandOff>(Between(0, 2));
    Request request{.max_tokens = hand_off == HandOff::kExport
                                      ? 1
                                      : Between(1, kLongestOutput),
                    .min_tokens = Between(0, 1) * 10,
                    .stop_tokens = {Between(0, kVocabulary - 1)}};
    // A few families of prompts, so that prefixes are shared.
    const int32_t family = Between(1, 3);
    // Enough of them that the pool cannot hold them all.
    if (model_.host_pages > 0) request.cache_salt.assign(Between(0, 1), 's');
    request.prompt.resize(Between(0, 1) == 0 ? Between(1, model_.longest_prompt)
                                             : 16 * Between(1, 4));
    for (int32_t i = 0; i < std::ssize(request.prompt); ++i) {
      request.prompt[i] = i * family % kVocabulary;
    }
    if (Between(0, 1) == 0) request.prompt.back() = Between(0, kVocabulary - 1);
    if (model_.images != Images::kNone) AddImages(family, request);
    if (hand_off == HandOff::kExport && Between(0, 1) == 0) {
      const auto pages =
          static_cast<int32_t>(request.prompt.size()) / model_.page_size;
      request.first_exported_page = Between(0, pages);
      request.first_exported_window_page = Between(0, pages);
    }
    clients_.push_back(
        {request, hand_off,
         std::make_shared<Sequence>(request, hand_off, model_.page_size)});
    ASSERT_TRUE(scheduler_.Add(clients_.back().sequence).ok());
  }

  // A family has them in the same places, some back to back, and now and then
  // another picture in one.
  void AddImages(int32_t family, Request& request) {
    const int32_t size = kLongestImage - 9 * (family - 1);
    for (int32_t begin = 16 * (family - 1), number = 0;
         begin + size <= std::ssize(request.prompt);
         begin += size + ++number % 2 * 11) {
      request.images.push_back(
          {begin, begin + size, {static_cast<uint8_t>(Between(0, 7) / 7)}});
      std::fill_n(request.prompt.begin() + begin, size, kPlaceholder);
    }
  }

  // Rule 2.
  void CheckBound() const {
    if (model_.window == 0) return;
    for (const Client& client : clients_) {
      const int64_t bound = PageBound(
          options_.layout,
          std::ssize(client.request.prompt) + client.request.max_tokens,
          options_.reach());
      if (client.sequence->pages.size() > bound)
        ADD_FAILURE() << "a request holds more than " << bound << " pages";
    }
  }

  void Launch() {
    if (steps_.size() == 2) return;
    if (std::optional<Step> step = scheduler_.Schedule()) {
      int32_t rows = step->drafts.budget;
      for (const StepEntry& entry : step->entries) {
        rows += entry.rows;
        // Rule 2: the block table is never longer than the bound at full
        // length.
        EXPECT_LE(entry.first_new_page + std::ssize(entry.new_pages),
                  options_.layout.PagesFor(
                      SlotBound(entry.end, options_.draft_tokens)));
      }
      EXPECT_LE(rows, options_.reach().prompt_rows +
                          options_.max_running * (1 + options_.draft_tokens));
      steps_.push_back(*std::move(step));
    }
  }

  // A step's writes land as late as they can, after any import made meanwhile.
  void Complete() {
    if (steps_.empty()) return;
    if (Between(0, 1) == 0) {
      device_.RunLayer(steps_.front());
      scheduler_.CompleteLayers(options_.layout.page_bytes / kLayers);
    }
    StepResult result = device_.Finish(steps_.front());
    result.seconds = Between(10, 20);
    scheduler_.Complete(result);
    steps_.pop_front();
  }

  // Begins a copy, or finishes one. In between its target is garbage, and its
  // source is read as late as can be.
  void Copy() {
    HostTier& tier = scheduler_.host_tier();
    const bool begins = !copy_;
    if (begins && !tier.has_work()) return;
    if (begins) copy_ = tier.BeginCopy(Between(1, 6));
    const PageCopy copy = copy_.value_or(PageCopy());
    const auto bytes = static_cast<size_t>(options_.layout.page_bytes);
    for (size_t i = 0; i < copy.pool_pages.size(); ++i) {
      auto from = device_.memory().subspan(copy.pool_pages[i] * bytes, bytes);
      auto to = std::span(host_).subspan(copy.host_pages[i] * bytes, bytes);
      if (copy.restores) std::swap(from, to);
      if (begins) {
        std::ranges::fill(to, std::byte{0x5a});
      } else {
        std::ranges::copy(from, to.begin());
      }
    }
    if (begins) return;
    tier.FinishCopy(0);
    copy_.reset();
    scheduler_.stats();  // It checks that the pages of both caches add up.
  }

  std::string RightState(const Request& request) const {
    return options_.drafter_keeps_state
               ? simulation::DraftState(RightWords(request, 0).back())
               : "";
  }

  // Calls `visit` with the number of each page of a hand-off, each of its words
  // and what that should be.
  template <typename Visit>
  void VisitHandOff(const Request& request, FirstPages first,
                    const std::vector<int32_t>& pages, const Visit& visit) {
    const CacheLayout& layout = options_.layout;
    const auto length = static_cast<int32_t>(request.prompt.size());
    first.window = std::max(first.window, layout.FirstPageKept(length));
    for (int32_t layer = 0; layer < kLayers; ++layer) {
      std::vector<std::vector<uint64_t>> words(layout.tables());
      for (int32_t table = 0; table < layout.tables(); ++table)
        words[table] = RightWords(request, layer, table);
      int32_t number = 0;
      for (int32_t index = 0; index < layout.PagesFor(length); ++index) {
        const int32_t begin = index * layout.page_size;
        const int32_t end = std::min(begin + layout.page_size, length);
        for (int32_t table = 0; table < layout.tables(); ++table) {
          if (index < (table == 0 ? first.full : first.window)) continue;
          for (int32_t i = begin; i < end; ++i) {
            visit(number, device_.Word(pages.at(number), i, layer),
                  words[table][i]);
          }
          ++number;
        }
      }
      EXPECT_EQ(number, std::ssize(pages));
    }
  }

  void Import(const Client& client, const Reservation& reservation) {
    const auto pages = static_cast<int32_t>(reservation.pages.size());
    const bool fails = Between(0, 3) == 0;
    const int32_t intact = fails ? Between(0, pages) : pages;
    VisitHandOff(
        client.request, {reservation.first_page, reservation.first_window_page},
        reservation.pages, [&](int32_t number, uint64_t& word, uint64_t right) {
          word = number < intact ? right : 0;
        });
    if (fails) {
      const int32_t cached = client.sequence->slots.computed();
      scheduler_.AbandonImport(client.sequence, intact);
      if (client.sequence->slots.computed() > cached) ++resumed_imports_;
    } else {
      scheduler_.FinishImport(
          *client.sequence,
          {.first = {.id = RightOutput(client.request).front()},
           .draft_state = RightState(client.request)});
    }
  }

  // True when the client is done, or has hung up.
  bool Serve(Client& client) {
    if (Between(0, 199) == 0) return true;
    const std::optional<Update> update =
        client.sequence->mailbox.Take(std::chrono::milliseconds(0));
    if (!update) return false;
    EXPECT_TRUE(update->status.ok());
    if (update->reservation) Import(client, *update->reservation);
    for (const FinishedPages& finished : update->finished) {
      EXPECT_EQ(finished.offset,
                client.exported_bytes % options_.layout.page_bytes);
      client.exported_bytes += finished.bytes;
      if (finished.offset > 0) continue;
      client.exported.insert(client.exported.end(), finished.pages.begin(),
                             finished.pages.end());
    }
    for (const Token& token : update->tokens) client.output.push_back(token.id);
    if (update->finish == Finish::kNotYet) return false;

    EXPECT_EQ(client.output, RightOutput(client.request));
    if (client.hand_off == HandOff::kExport) {
      const Request& request = client.request;
      EXPECT_EQ(update->draft_state, RightState(request));
      EXPECT_EQ(client.exported_bytes % options_.layout.page_bytes, 0);
      int32_t wrong_words = 0;
      VisitHandOff(
          request,
          {request.first_exported_page, request.first_exported_window_page},
          client.exported, [&](int32_t, uint64_t word, uint64_t right) {
            if (word != right) ++wrong_words;
          });
      EXPECT_EQ(wrong_words, 0);
    }
    return true;
  }

  std::mt19937 random_;
  const Model model_;
  const SchedulerOptions options_;
  Scheduler scheduler_;
  simulation::ModelDevice device_;
  std::vector<std::byte> host_;
  std::optional<PageCopy> copy_;
  std::deque<Step> steps_;
  std::vector<Client> clients_;
  int32_t resumed_imports_ = 0;
};

TEST(Scheduler, EveryRequestGetsItsOwnTokensAndEveryPageComesBack) {
  int64_t preemptions = 0;
  for (uint32_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const SchedulerStats stats = Simulation(seed, {}).Run(30);
    EXPECT_EQ(stats.requests, 0);
    EXPECT_EQ(stats.pages.pinned, 0);
    preemptions += stats.preemptions;
  }
  EXPECT_GT(preemptions, 50);
}

TEST(Scheduler, DraftsChangeNoTokenAndStayWithinTheirPages) {
  int64_t preemptions = 0;
  int64_t accepted = 0;
  for (int32_t seed = 0; seed < 160 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const SchedulerStats stats =
        Simulation(seed, {1 + seed % kernels::kMaxDrafts}).Run(30);
    EXPECT_EQ(stats.requests, 0);
    EXPECT_EQ(stats.pages.pinned, 0);
    preemptions += stats.preemptions;
    accepted += stats.speculation.accepted[0];
  }
  EXPECT_GT(preemptions, 20);
  EXPECT_GT(accepted, 5000);
}

class SchedulerWith : public testing::TestWithParam<std::tuple<bool, Images>> {
};

TEST_P(SchedulerWith, EveryRequestGetsItsOwnTokensWithinItsBound) {
  const auto [slides, images] = GetParam();
  int64_t preemptions = 0;
  int32_t resumed_imports = 0;
  for (int32_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Simulation simulation(seed, {.drafts = seed % 3 * 2,
                                 .window = slides ? 1 + seed * 7 % 30 : 0,
                                 .images = images,
                                 .page_size = 2 << seed % 4,
                                 .longest_prompt = seed % 5 < 2 ? 64 : 160,
                                 .longest_chunk = 30});
    const SchedulerStats stats = simulation.Run(25);
    EXPECT_EQ(stats.requests, 0);
    EXPECT_EQ(stats.pages.pinned, 0);
    preemptions += stats.preemptions;
    resumed_imports += simulation.resumed_imports();
  }
  EXPECT_GT(preemptions, 5);
  EXPECT_GT(resumed_imports, 5);
}

TEST_P(SchedulerWith, AHostTierChangesNoTokenAndEveryPageComesBack) {
  const auto [slides, images] = GetParam();
  HostTierStats sum;
  int64_t preemptions = 0;
  for (int32_t seed = 0; seed < 24 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const SchedulerStats stats =
        Simulation(seed, {.drafts = seed % 3 * 2,
                          .window = slides ? 1 + seed * 7 % 30 : 0,
                          .images = images,
                          .page_size = 4 << seed / 3 % 3,
                          .longest_prompt = seed % 4 == 0 ? 120 : 64,
                          .longest_chunk = 30,
                          .host_pages = 1 + seed * seed % 211})
            .Run(30);
    EXPECT_EQ(stats.requests, 0);
    EXPECT_EQ(stats.pages.pinned, 0);
    EXPECT_EQ(stats.host.pages.pinned, 0);
    sum.restored += stats.host.restored;
    sum.missed += stats.host.missed;
    preemptions += stats.preemptions;
  }
  EXPECT_GT(sum.restored, 200);
  EXPECT_GT(sum.missed, 200);
  EXPECT_GT(preemptions, 0);
}

INSTANTIATE_TEST_SUITE_P(
    WindowsAndImages, SchedulerWith,
    testing::Values(std::tuple(true, Images::kNone),
                    std::tuple(true, Images::kBidirectional),
                    std::tuple(false, Images::kCausal),
                    std::tuple(false, Images::kBidirectional)));

// Completes a step of one entry, which samples these tokens.
void CompleteWith(Scheduler& scheduler, const std::vector<int32_t>& tokens) {
  std::vector<kernels::SampleResult> results(tokens.size());
  for (size_t i = 0; i < tokens.size(); ++i) results[i].token = tokens[i];
  scheduler.Complete({.outcomes = {{.tokens = results}}});
}

// With pages of one token, the pinned pages are the slots held.
TEST(Scheduler, ReservesTheBoundForDraftsAndReclaimsWhatTheyDoNotUse) {
  Scheduler scheduler({.layout = simulation::ModelLayout(1),
                       .pool_pages = 200,
                       .chunk_tokens = 32,
                       .max_running = 1,
                       .draft_tokens = 4,
                       .drafter_keeps_state = true});
  const auto held = [&] { return scheduler.stats().pages.pinned; };
  const auto sequence = std::make_shared<Sequence>(
      Request{.prompt = std::vector<int32_t>(128, 1), .max_tokens = 50},
      HandOff::kImport, 1);
  ASSERT_TRUE(scheduler.Add(sequence).ok());
  EXPECT_FALSE(scheduler.Schedule());
  EXPECT_EQ(held(), 137);

  scheduler.FinishImport(*sequence, {.draft_state = "state"});
  const Step first = scheduler.Schedule().value_or(Step());
  EXPECT_EQ(first.drafts, (kernels::DraftLimits{4, 4}));
  EXPECT_EQ(first.entries.at(0).draft_state, "state");
  EXPECT_EQ(held(), 137);
  // The first may have all its drafts accepted before this one runs.
  EXPECT_EQ(scheduler.Schedule().value_or(Step()).entries.at(0).reach, 138);
  EXPECT_EQ(held(), 138);
  CompleteWith(scheduler, {1});
  CompleteWith(scheduler, {1, 1});
  EXPECT_EQ(held(), 128 + 3 + 1);
  scheduler.Remove(*sequence);
  EXPECT_EQ(held(), 0);
}

class SmallScheduler : public testing::Test {
 protected:
  ~SmallScheduler() override { scheduler_.FailAll(absl::AbortedError("test")); }

  absl::Status Add(int32_t prompt_length) {
    Request request{.prompt = std::vector<int32_t>(prompt_length, ++added_),
                    .max_tokens = 9};
    return scheduler_.Add(
        std::make_shared<Sequence>(request, HandOff::kNone, kPageSize));
  }

  std::vector<int32_t> NextRows() {
    std::vector<int32_t> rows;
    const Step step = scheduler_.Schedule().value_or(Step());
    for (const StepEntry& entry : step.entries) {
      rows.push_back(entry.rows);
    }
    return rows;
  }

  int32_t added_ = 0;
  Scheduler scheduler_{{.layout = simulation::ModelLayout(kPageSize),
                        .pool_pages = 20,
                        .chunk_tokens = 32,
                        .max_running = 4,
                        .max_waiting = 2}};
};

TEST_F(SmallScheduler, ALongPromptIsChunkedBesideRunningRequests) {
  ASSERT_TRUE(Add(10).ok());
  ASSERT_TRUE(Add(60).ok());
  EXPECT_EQ(NextRows(), (std::vector{10, 22}));
  // No step has completed: these are prepared while the first one runs.
  EXPECT_EQ(NextRows(), (std::vector{1, 32}));
  EXPECT_EQ(NextRows(), (std::vector{1, 6}));
  EXPECT_EQ(NextRows(), (std::vector{1, 1}));
}

TEST_F(SmallScheduler, ARequestWaitsForAPrefixThatIsBeingComputed) {
  ASSERT_TRUE(Add(20).ok());
  --added_;
  ASSERT_TRUE(Add(20).ok());
  EXPECT_EQ(NextRows(), std::vector{20});
  CompleteWith(scheduler_, {0});
  EXPECT_EQ(NextRows(), (std::vector{1, 4}));
}

TEST_F(SmallScheduler, NoPageIsCachedFromAPromptWhoseLogitsAreNotFinite) {
  ASSERT_TRUE(Add(40).ok());
  EXPECT_EQ(NextRows(), std::vector{32});
  scheduler_.Complete({});
  EXPECT_EQ(NextRows(), std::vector{8});
  CompleteWith(scheduler_, {kernels::kNoToken});
  EXPECT_EQ(scheduler_.stats().pages.free, 20);
  EXPECT_EQ(scheduler_.stats().non_finite_logits, 1);
}

TEST_F(SmallScheduler, NothingFromBeforeAFlushIsReused) {
  ASSERT_TRUE(Add(20).ok());
  EXPECT_EQ(NextRows(), std::vector{20});
  CompleteWith(scheduler_, {0});
  ASSERT_TRUE(Add(20).ok());
  EXPECT_EQ(NextRows(), (std::vector{1, 20}));
  EXPECT_EQ(scheduler_.FlushCache(), 1);
  const kernels::SampleResult sampled[1] = {};
  scheduler_.Complete({.outcomes = {{.tokens = sampled}, {.tokens = sampled}}});
  scheduler_.FailAll(absl::AbortedError("test"));
  EXPECT_EQ(scheduler_.stats().pages.free, 20);
}

TEST_F(SmallScheduler, TheQueueIsBounded) {
  ASSERT_TRUE(Add(1).ok());
  ASSERT_TRUE(Add(1).ok());
  EXPECT_EQ(Add(1).code(), absl::StatusCode::kResourceExhausted);
}

}  // namespace
}  // namespace baton
