// A hand-off that leaves the drafter's KV behind changes no token, and loses
// accepted drafts. No server can be made to do that, so this test moves the
// pages between two real engines itself.
#include <gtest/gtest.h>

#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "common/json.h"
#include "common/status.h"
#include "engine/engine.h"

namespace baton {
namespace {

constexpr char kFixtures[] = "tests/fixtures/drafts/";

std::unique_ptr<LoadedModel> Load(const std::string& drafter,
                                  kernels::Device& device) {
  const std::string model = std::string(kFixtures) + "target";
  const EngineOptions options = {
      .dtype = "float32",
      .kv_pages = 16,
      .max_running = 1,
      .draft = drafter == "mtp" ? drafter : kFixtures + drafter,
      .draft_budget = "fixed"};
  return LoadedModel::Load(model,
                           MakePlan(model, options, device.info().kind).value(),
                           {}, device)
      .value();
}

struct Worker {
  explicit Worker(const std::string& drafter) : model(Load(drafter, *device)) {}

  const CacheLayout& layout() const { return model->plan().layout; }
  std::byte* Page(int32_t id) const {
    return static_cast<std::byte*>(model->pool()) + id * layout().page_bytes;
  }
  int64_t Accepted() const {
    const SpeculationStats stats = engine.stats().speculation;
    return std::reduce(stats.accepted.begin(), stats.accepted.end());
  }

  std::unique_ptr<kernels::Device> device = kernels::OpenCpuDevice(1);
  std::unique_ptr<LoadedModel> model;
  Engine engine{*model, *device, SchedulerOptionsFor(*model)};
};

Update Next(Ticket& ticket) {
  Update update = ticket.Wait(std::chrono::minutes(1)).value();
  BATON_CHECK(update.status.ok());
  return update;
}

// Returns the output. With `withhold`, the drafter's regions arrive as zeros.
std::vector<int32_t> Serve(Worker& prefill, Worker& decode,
                           const Request& request, bool withhold) {
  const auto imported = decode.engine.Submit(request, HandOff::kImport).value();
  const Reservation reservation = Next(*imported).reservation.value();
  const auto exported =
      prefill.engine
          .Submit({.prompt = request.prompt, .max_tokens = 1}, HandOff::kExport)
          .value();
  const CacheLayout& layout = decode.layout();
  Update last;
  for (size_t moved = 0; last.tokens.empty();) {
    last = Next(*exported);
    for (const FinishedPages& finished : last.finished) {
      for (const int32_t id : finished.pages) {
        std::byte* page = decode.Page(reservation.pages.at(moved++));
        std::memcpy(page, prefill.Page(id), layout.page_bytes);
        for (const CacheRegion& region : layout.regions) {
          if (!withhold || region.owner != RegionOwner::kDraft) continue;
          std::memset(page + region.offset, 0,
                      region.bytes_per_token * layout.page_size);
        }
      }
    }
  }
  imported->FinishImport(
      {.first = last.tokens.front(), .draft_state = last.draft_state});

  std::vector<int32_t> output;
  while (std::ssize(output) < request.max_tokens) {
    for (const Token& token : Next(*imported).tokens) {
      output.push_back(token.id);
    }
  }
  return output;
}

// Each request's output and count must be PyTorch's. Returns the counts' sum.
int64_t AcceptedOverAllCases(const std::string& drafter, bool withhold) {
  Worker prefill(drafter);
  Worker decode(drafter);
  int64_t predicted = 0;
  std::ifstream file(std::string(kFixtures) + "counts.jsonl");
  for (std::string line; std::getline(file, line);) {
    const Json expected = ParseJson(line).value();
    const auto output = expected["output"].get<std::vector<int32_t>>();
    const Request request = {
        .prompt = expected["prompt"].get<std::vector<int32_t>>(),
        .max_tokens = static_cast<int32_t>(output.size())};
    EXPECT_EQ(Serve(prefill, decode, request, withhold), output);
    predicted +=
        expected[drafter][withhold ? "accepted_if_withheld" : "accepted"]
            .get<int64_t>();
    EXPECT_EQ(decode.Accepted(), predicted) << drafter << ": " << line;
  }
  return decode.Accepted();
}

TEST(WithheldDraftKv, LowersAcceptanceAndChangesNoToken) {
  for (const char* drafter : {"mtp", "eagle3"}) {
    EXPECT_LT(AcceptedOverAllCases(drafter, true),
              AcceptedOverAllCases(drafter, false));
  }
}

}  // namespace
}  // namespace baton
