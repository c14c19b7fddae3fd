// What is computed, kept and moved when layers slide and images stay whole.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/scheduler.h"
#include "tests/simulation/model_device.h"

namespace baton {
namespace {

using simulation::kWindowTables;

constexpr int32_t kPageSize = 16;
constexpr int32_t kWindow = 64;
constexpr int32_t kChunk = 32;

SchedulerOptions Sliding(int32_t pool_pages) {
  return {.layout = simulation::ModelLayout(kPageSize, kWindow),
          .pool_pages = pool_pages,
          .chunk_tokens = kChunk,
          .max_running = 8,
          .image_fill_token = simulation::kFillToken};
}

// Prompts of one `family` are prefixes of each other.
Request Prompt(int32_t length, int32_t family = 1, int32_t max_tokens = 1) {
  Request request{.max_tokens = max_tokens};
  for (int32_t i = 0; i < length; ++i)
    request.prompt.push_back((i + family) * family % simulation::kVocabulary);
  return request;
}

Request DepartingAt(int32_t position, int32_t by, Request request) {
  request.prompt[position] =
      (request.prompt[position] + by) % simulation::kVocabulary;
  return request;
}

Request WithImage(int32_t begin, int32_t end, uint8_t picture,
                  Request request) {
  request.images.push_back({begin, end, {picture}});
  std::fill(request.prompt.begin() + begin, request.prompt.begin() + end,
            simulation::kPlaceholder);
  return request;
}

Update NewsOf(Sequence& sequence) {
  return sequence.mailbox.Take(std::chrono::milliseconds(0)).value_or(Update{});
}

// A scheduler whose device finishes each step at once.
struct Worker {
  explicit Worker(const SchedulerOptions& options)
      : scheduler(options), device(options.pool_pages, options) {}

  Scheduler::SequencePtr Add(const Request& request, HandOff hand_off) {
    auto sequence = std::make_shared<Sequence>(request, hand_off, kPageSize);
    EXPECT_TRUE(scheduler.Add(sequence).ok());
    return sequence;
  }

  void RunUntilIdle() {
    while (const std::optional<Step> step = scheduler.Schedule()) {
      for (const StepEntry& entry : step->entries) rows.push_back(entry.rows);
      most_pinned = std::max(most_pinned, scheduler.stats().pages.pinned);
      scheduler.Complete(device.Finish(*step));
    }
  }

  // Returns the prompt tokens that were cached.
  int32_t Finish(const Request& request, Sequence& sequence) {
    RunUntilIdle();
    const Update update = NewsOf(sequence);
    std::vector<int32_t> output;
    output.reserve(update.tokens.size());
    for (const Token& token : update.tokens) output.push_back(token.id);
    EXPECT_EQ(output, simulation::RightOutput(request));
    scheduler.Remove(sequence);
    return update.cached_tokens;
  }

  int32_t Answer(const Request& request) {
    rows.clear();
    return Finish(request, *Add(request, HandOff::kNone));
  }

  int32_t rows_run() const { return std::reduce(rows.begin(), rows.end()); }

  Scheduler scheduler;
  simulation::ModelDevice device;
  std::vector<int32_t> rows;  // Of each entry.
  int32_t most_pinned = 0;
};

TEST(Window, PinsNoMoreOfALongRequestThanAWindowAndAChunk) {
  Worker worker(Sliding(1000));
  worker.Answer(Prompt(1600, 1, 160));
  // The pages at either end are partly used, and one more is kept.
  EXPECT_LE(worker.most_pinned,
            110 + kWindowTables * ((kWindow + kChunk) / kPageSize + 3));
  const PageCounts pages = worker.scheduler.stats().pages;
  EXPECT_EQ(pages.pinned, 0);
  EXPECT_EQ(pages.cached, 109 * (1 + kWindowTables));
  EXPECT_EQ(worker.scheduler.pool().ChangesSince({}).added.size(), 109);
  EXPECT_EQ(worker.scheduler.pool().ChangesSince(0).added.size(), 109);
}

TEST(Window, RetiredPagesServeAPromptThatDepartsEarly) {
  Worker worker(Sliding(1000));
  worker.Answer(Prompt(800));
  EXPECT_EQ(worker.Answer(DepartingAt(200, 1, Prompt(800))), 192);
}

TEST(Window, NothingIsFoundOfAPromptThatNeverSampled) {
  Worker worker(Sliding(200));
  const auto sequence = worker.Add(Prompt(800), HandOff::kNone);
  for (int i = 0; i < 10; ++i) {
    worker.scheduler.Complete(
        worker.device.Finish(worker.scheduler.Schedule().value_or(Step())));
  }
  EXPECT_GT(worker.scheduler.stats().pages.cached, 0);
  worker.scheduler.Remove(*sequence);
  EXPECT_EQ(worker.scheduler.stats().pages.free, 200);
}

TEST(Window, ALongPromptEvictsItsOwnRetiredPagesFirst) {
  Worker worker(Sliding(170));
  worker.Answer(Prompt(200, 2));
  worker.Answer(Prompt(1600));
  EXPECT_EQ(worker.Answer(Prompt(200, 2)), 192);
  EXPECT_EQ(worker.Answer(Prompt(1600)), 1584);
}

TEST(Window, AHitNeedsTheWindowAndABranchThenKeepsIt) {
  Worker worker(Sliding(300));
  worker.Answer(Prompt(200));
  EXPECT_EQ(worker.Answer(Prompt(1600)), 192);
  worker.Answer(Prompt(1600, 2));
  // The first table has 25 pages of this, but the last window is the first
  // prompt's.
  EXPECT_EQ(worker.Answer(DepartingAt(400, 1, Prompt(700))), 192);
  worker.Answer(Prompt(1000, 3));
  EXPECT_EQ(worker.Answer(DepartingAt(400, 2, Prompt(700))), 400);
}

TEST(Window, ExportsThatShareAWindowAllFinishInTheLeastPool) {
  SchedulerOptions options = Sliding(0);
  options.pool_pages =
      static_cast<int32_t>(PageBound(options.layout, 601, options.reach()));
  Worker worker(options);
  worker.Answer(Prompt(100));
  std::vector<std::pair<Request, Scheduler::SequencePtr>> exports;
  for (int32_t i = 1; i < 7; ++i) {
    const Request request = DepartingAt(99, i, Prompt(i % 3 == 0 ? 600 : 200));
    exports.emplace_back(request, worker.Add(request, HandOff::kExport));
  }
  for (const auto& [request, sequence] : exports)
    worker.Finish(request, *sequence);
  EXPECT_EQ(worker.scheduler.stats().pages.pinned, 0);
}

class WindowHandOff : public testing::Test {
 protected:
  struct Moved {
    int32_t pages = 0;
    int32_t cached_tokens = 0;
    bool operator==(const Moved&) const = default;
  };

  // The last `lost` pages never arrive.
  Moved Answer(const Request& request, int32_t lost = 0) {
    decode_.rows.clear();
    const auto importer = decode_.Add(request, HandOff::kImport);
    decode_.RunUntilIdle();
    const Reservation to =
        NewsOf(*importer).reservation.value_or(Reservation{});
    Request asked = request;
    asked.max_tokens = 1;
    asked.first_exported_page = to.first_page;
    asked.first_exported_window_page = to.first_window_page;
    const auto exporter = prefill_.Add(asked, HandOff::kExport);
    prefill_.RunUntilIdle();
    held_by_prefill_ = prefill_.scheduler.stats().pages.pinned;
    const Update update = NewsOf(*exporter);
    int32_t moved = 0;
    for (const FinishedPages& finished : update.finished) {
      for (const int64_t page : finished.pages) {
        if (moved + lost >= std::ssize(to.pages)) break;
        std::ranges::copy(
            prefill_.device.memory().subspan(page * finished.bytes,
                                             finished.bytes),
            &decode_.device.memory()[to.pages[moved++] * finished.bytes]);
      }
    }
    prefill_.scheduler.Remove(*exporter);
    if (lost > 0) {
      decode_.scheduler.AbandonImport(importer, moved);
    } else {
      decode_.scheduler.FinishImport(
          *importer, {update.tokens.at(0), update.cached_tokens});
    }
    return {moved, decode_.Finish(request, *importer)};
  }

  Worker prefill_{Sliding(150)};
  Worker decode_{Sliding(150)};
  int32_t held_by_prefill_ = 0;
};

TEST_F(WindowHandOff, MovesOneWindowAndThenOnlyWhatDecodeLacks) {
  const Request first = Prompt(1000, 1, 40);
  EXPECT_EQ(Answer(first), (Moved{63 + kWindowTables * 6, 0}));
  EXPECT_EQ(held_by_prefill_, 63 + kWindowTables * 6);
  EXPECT_EQ(Answer(first), (Moved{1 + kWindowTables, 992}));

  Request second = first;
  for (const int32_t token : simulation::RightOutput(first))
    second.prompt.push_back(token);
  second.prompt.resize(1060);
  EXPECT_EQ(Answer(second), (Moved{3 * (1 + kWindowTables), 992}));
}

TEST_F(WindowHandOff, BothHitWhenTheNextTurnDropsAPromptsLastTokens) {
  Answer(Prompt(994));
  EXPECT_EQ(decode_.Answer(DepartingAt(990, 1, Prompt(1010))), 976);
  EXPECT_EQ(Answer(DepartingAt(990, 2, Prompt(1010))).cached_tokens, 976);
}

TEST_F(WindowHandOff, AFailureKeepsWhatHasAWindowBeforeIt) {
  Answer(Prompt(1000), /*lost=*/1);
  EXPECT_EQ(decode_.rows_run(), 8);
  // The start of this window is in decode's cache.
  Answer(Prompt(1060), /*lost=*/3 * (1 + kWindowTables));
  EXPECT_EQ(decode_.rows_run(), 1060 - 1024);
  Answer(Prompt(1000, 2), /*lost=*/3 * (1 + kWindowTables));
  EXPECT_EQ(decode_.rows_run(), 1000);
}

SchedulerOptions WholeImages() {
  SchedulerOptions options = Sliding(300);
  options.whole_image_tokens = 80;
  return options;
}

TEST(Images, ACausalOneIsCutByChunksAndHits) {
  Worker worker(Sliding(300));
  const Request request = WithImage(10, 90, 1, Prompt(92));
  worker.Answer(request);
  EXPECT_EQ(worker.rows, (std::vector{32, 32, 28}));
  EXPECT_EQ(worker.Answer(request), 80);
}

TEST(Images, ABidirectionalOneRunsWholeThoughLongerThanAChunk) {
  Worker worker(WholeImages());
  const Request request = WithImage(20, 90, 1, Prompt(92));
  worker.Answer(request);
  EXPECT_EQ(worker.rows, (std::vector{20, 70, 2}));
  EXPECT_EQ(worker.Answer(request), 16);
  EXPECT_EQ(worker.Answer(WithImage(20, 90, 2, Prompt(120))), 16);
  EXPECT_EQ(worker.Answer(WithImage(20, 90, 2, Prompt(120))), 112);
}

TEST(Images, ALongOneIsNotPassedByShortPrompts) {
  Worker worker(WholeImages());
  worker.Add(Prompt(5, 2), HandOff::kNone);
  worker.Add(WithImage(0, 70, 1, Prompt(70)), HandOff::kNone);
  worker.Add(Prompt(6, 3), HandOff::kNone);
  worker.RunUntilIdle();
  EXPECT_EQ(worker.rows, (std::vector{5, 70, 6}));
}

TEST(Images, ABidirectionalOnesLastRowIsNotRunAgainAlone) {
  SchedulerOptions options = WholeImages();
  options.drafter_keeps_state = true;
  Worker worker(options);
  const Request request = WithImage(20, 64, 1, Prompt(70));
  worker.Answer(request);
  EXPECT_EQ(worker.Answer(request), 16);
}

TEST(Images, ThoseThatDoNotFitThePromptOrTheModelAreRefused) {
  const auto why = [](Request request, int32_t max_image_tokens = 40) {
    for (PromptImage& image : request.images)
      image.pixels = std::make_shared<const std::string>("rgb");
    return std::string(
        ValidateRequest(request, simulation::kVocabulary, 100, max_image_tokens)
            .message());
  };
  const Request good = WithImage(10, 50, 1, Prompt(50));
  EXPECT_EQ(why(good), "");
  EXPECT_EQ(why(good, 0), "images: this model takes none");
  EXPECT_EQ(why(good, 39),
            "images: one of 40 tokens is longer than the 39 allowed");
  EXPECT_TRUE(why(WithImage(49, 50, 1, good)).starts_with("images: one at"));
  Request changed = good;
  changed.resumed_tokens = 1;
  EXPECT_TRUE(why(changed).starts_with("images: one at"));
  changed = good;
  changed.images[0].begin = 11;
  EXPECT_TRUE(why(changed).starts_with("prompt: token id 1000000"));
}

}  // namespace
}  // namespace baton
