// Drives the real scheduler against a model of the device, on which a wrong,
// stale or shared page changes the output.
#include "engine/scheduler.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "engine/cache/bound.h"
#include "tests/simulation/model_device.h"

namespace baton {
namespace {

using simulation::kLayers;
using simulation::kVocabulary;
using simulation::RightOutput;
using simulation::RightWords;

constexpr int32_t kPageSize = 16;
constexpr int32_t kLongestPrompt = 75;
constexpr int32_t kLongestOutput = 80;

// Clients, imports and the device act in a random order.
class Simulation {
 public:
  Simulation(uint32_t seed, int32_t drafts)
      : random_(seed),
        // The least is exactly the bound of the longest request.
        options_{.layout = simulation::ModelLayout(kPageSize),
                 .pool_pages =
                     simulation::ModelLayout(kPageSize).PagesFor(
                         SlotBound(kLongestPrompt + kLongestOutput, drafts)) +
                     Between(0, 6),
                 .chunk_tokens = Between(1, 60),
                 .max_running = Between(1, 12),
                 .local_prefill_tokens = Between(0, 1) * 20,
                 .draft_tokens = drafts,
                 .drafter_keeps_state = drafts > 0 && Between(0, 3) > 0,
                 .step_costs = MaybeCosts(drafts)},
        scheduler_(options_),
        device_(options_.pool_pages, kPageSize, options_.drafter_keeps_state) {}

  SchedulerStats Run(int requests) {
    for (int turn = 0; requests > 0 || !clients_.empty() || !steps_.empty();
         ++turn) {
      if (turn == 1'000'000 || testing::Test::HasFailure()) {
        ADD_FAILURE() << clients_.size() << " requests are unfinished";
        scheduler_.FailAll(absl::AbortedError("test"));
        break;
      }
      const int action = Between(0, 9);
      if (turn % 701 == 700) scheduler_.FlushCache();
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
    request.prompt.resize(Between(0, 1) == 0 ? Between(1, kLongestPrompt)
                                             : 16 * Between(1, 4));
    for (int32_t i = 0; i < std::ssize(request.prompt); ++i) {
      request.prompt[i] = i * family % kVocabulary;
    }
    if (Between(0, 1) == 0) request.prompt.back() = Between(0, kVocabulary - 1);
    clients_.push_back(
        {request, hand_off,
         std::make_shared<Sequence>(request, hand_off, kPageSize)});
    ASSERT_TRUE(scheduler_.Add(clients_.back().sequence).ok());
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
      EXPECT_LE(rows, options_.chunk_tokens +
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

  std::string RightState(const std::vector<int32_t>& prompt) const {
    return options_.drafter_keeps_state
               ? simulation::DraftState(RightWords(prompt, 0).back())
               : "";
  }

  void Import(const Client& client, const Reservation& reservation) {
    const std::vector<int32_t>& prompt = client.request.prompt;
    const auto pages = static_cast<int32_t>(reservation.pages.size());
    const bool fails = Between(0, 3) == 0;
    const int32_t intact = fails ? Between(0, pages) : pages;
    for (int32_t layer = 0; layer < kLayers; ++layer) {
      const std::vector<uint64_t> words = RightWords(prompt, layer);
      for (int32_t i = 0; i < pages * kPageSize; ++i) {
        const size_t position = reservation.first_page * kPageSize + i;
        const bool right = i < intact * kPageSize && position < prompt.size();
        device_.Word(reservation.pages, i, layer) = right ? words[position] : 0;
      }
    }
    if (fails) {
      scheduler_.AbandonImport(client.sequence, intact);
    } else {
      scheduler_.FinishImport(
          *client.sequence,
          {.first = {.id = RightOutput(client.request).front()},
           .draft_state = RightState(prompt)});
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
      const std::vector<int32_t>& prompt = client.request.prompt;
      EXPECT_EQ(update->draft_state, RightState(prompt));
      EXPECT_EQ(client.exported_bytes % options_.layout.page_bytes, 0);
      EXPECT_EQ(std::ssize(client.exported),
                options_.layout.PagesFor(std::ssize(prompt)));
      for (int32_t layer = 0; layer < kLayers; ++layer) {
        const std::vector<uint64_t> words = RightWords(prompt, layer);
        for (int32_t i = 0; i < std::ssize(prompt); ++i) {
          EXPECT_EQ(device_.Word(client.exported, i, layer), words[i]);
        }
      }
    }
    return true;
  }

  std::mt19937 random_;
  const SchedulerOptions options_;
  Scheduler scheduler_;
  simulation::ModelDevice device_;
  std::deque<Step> steps_;
  std::vector<Client> clients_;
};

TEST(Scheduler, EveryRequestGetsItsOwnTokensAndEveryPageComesBack) {
  int64_t preemptions = 0;
  for (uint32_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const SchedulerStats stats = Simulation(seed, 0).Run(30);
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
        Simulation(seed, 1 + seed % kernels::kMaxDrafts).Run(30);
    EXPECT_EQ(stats.requests, 0);
    EXPECT_EQ(stats.pages.pinned, 0);
    preemptions += stats.preemptions;
    accepted += stats.speculation.accepted[0];
  }
  EXPECT_GT(preemptions, 20);
  EXPECT_GT(accepted, 5000);
}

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
