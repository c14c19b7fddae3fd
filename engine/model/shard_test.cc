// Every family's ranks against the same model on one rank. The fixtures' sizes
// divide by nothing, so their configs are patched and the weights made up.
// Ranks are processes. On CUDA they share GPU 0.
#include "engine/model/shard.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>
#include <stdexcept>

#include "common/json.h"
#include "common/status.h"
#include "engine/footprint.h"
#include "engine/model_parts.h"
#include "engine/plan.h"
#include "engine/speculation/drafter.h"
#include "engine/step_limits.h"
#include "kernels/communicator.h"
#include "kernels/tests/collectives/forked_ranks.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using kernels::DeviceKind;
using kernels::DType;
using kernels::Peers;
using kernels::Rows;
using kernels::test::RunRanks;

// Past every fixture's window and selection.
constexpr int32_t kPromptRows = 70;
constexpr int32_t kDrafts = 2;
constexpr kernels::LinkOptions kPatient{.timeout = std::chrono::minutes(2)};

void Require(bool condition, const std::string& otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

struct Model {
  std::string name;
  std::string fixture;
  std::string patch;
  std::string draft = "none";  // Or a fixture, which gets `draft_patch`.
  std::string draft_patch;
  std::string quantize = "none";
  bool data_parallel = false;  // Whether it can be.
};

void PrintTo(const Model& model, std::ostream* out) { *out << model.name; }

std::vector<Model> Models() {
  const std::string latent = R"({"num_attention_heads": 4, "n_routed_experts":
      12, "num_key_value_heads": 4, "n_shared_experts": 5})";
  return {{"Biases", "llama", R"({"num_attention_heads": 8, "head_dim": 64,
         "num_key_value_heads": 4, "hidden_size": 72,
         "intermediate_size": 56})"},
          {"TiedHead", "qwen2", R"({"num_attention_heads": 4})"},
          {"Eagle3", "drafts/target",
           R"({"num_attention_heads": 4, "num_key_value_heads": 2})",
           "drafts/eagle3",
           R"({"num_attention_heads": 4, "draft_vocab_size": 267})"},
          // Context parallelism deals out the target's cache, and not its.
          {"Eagle3WithMoreHeads", "drafts/target",
           R"({"num_attention_heads": 4})", "drafts/eagle3",
           R"({"num_attention_heads": 4, "num_key_value_heads": 4,
         "draft_vocab_size": 267})"},
          {"Experts", "qwen3_moe",
           R"({"num_attention_heads": 4, "num_local_experts": 8})"},
          {.name = "Latent",
           .fixture = "deepseek_v3",
           .patch = latent,
           .draft = "mtp",
           .data_parallel = true},
          {.name = "SharedSelection",
           .fixture = "glm_moe_dsa",
           .patch = latent,
           .draft = "mtp",
           .data_parallel = true},
          // Its cuts fall between blocks, and one rank has a block more.
          {.name = "SparseInFp8",
           .fixture = "deepseek_v32",
           .patch = R"({"num_attention_heads": 8, "num_key_value_heads": 8,
          "qk_nope_head_dim": 48, "qk_head_dim": 64, "v_head_dim": 64,
          "kv_lora_rank": 64, "hidden_size": 128, "intermediate_size": 640,
          "n_shared_experts": 16, "moe_intermediate_size": 32})",
           .draft = "mtp",
           .quantize = "fp8",
           .data_parallel = true},
          {.name = "Kimi",
           .fixture = "images/kimi",
           .patch = R"({"text_config": )" + latent + "}",
           .data_parallel = true},
          {"BlockSparse", "minimax_m3_vl", R"({"text_config":
         {"num_local_experts": 8, "shared_intermediate_size": 40}})"},
          {"GemmaLayerInputs", "gemma4_dense", R"({"text_config":
         {"num_attention_heads": 4, "intermediate_size": 40}})"},
          {"GemmaExperts", "gemma4_moe",
           R"({"num_experts": 8, "intermediate_size": 40})",
           "gemma4_moe_assistant", "{}"}};
}

// A fixture's config with a JSON merge patch, in a folder of its own.
class PatchedConfig {
 public:
  PatchedConfig(const std::string& fixture, const std::string& patch)
      : dir_(fmt::format("{}shard-{}-{}", testing::TempDir(), getpid(),
                         fs::path(fixture).filename().string())) {
    Json config =
        ReadJsonObject("tests/fixtures/" + fixture + "/config.json").value();
    config.merge_patch(Json::parse(patch));
    fs::create_directories(dir_);
    std::ofstream(dir_ + "/config.json") << config.dump();
  }
  ~PatchedConfig() { fs::remove_all(dir_); }

  const std::string& dir() const { return dir_; }

 private:
  const std::string dir_;
};

absl::StatusOr<Plan> PlanOf(const Model& model, const Parallelism& parallelism,
                            DeviceKind device = DeviceKind::kCpu) {
  const PatchedConfig target(model.fixture, model.patch);
  std::optional<PatchedConfig> draft;
  if (!model.draft_patch.empty()) draft.emplace(model.draft, model.draft_patch);
  return MakePlan(target.dir(),
                  {.quantize = model.quantize,
                   .page_size = 16 * parallelism.context_ranks,
                   .chunk_tokens = kPromptRows,
                   .max_context = 2 * kPromptRows,
                   .max_running = 1,
                   .draft = draft ? draft->dir() : model.draft,
                   .parallelism = parallelism},
                  device);
}

// A tensor's values follow from its name.
class MadeUpLoader final : public ModelLoader {
 public:
  MadeUpLoader(const Checkpoint& empty, const Plan& plan, DeviceArena& arena,
               kernels::Communicator* ranks)
      : ModelLoader(empty, plan.dtype, LimitsOf(plan), &arena, plan.shard,
                    ranks),
        gemma_(plan.config.model_type.starts_with("gemma")) {}

 private:
  absl::StatusOr<kernels::HostMatrix> Find(
      const std::string& name, const std::vector<int64_t>& shape) override {
    static const std::vector<float> kNoise = [] {
      std::vector<float> noise(1 << 18);
      std::minstd_rand random(1);
      for (float& value : noise) value = (random() % 2001) / 1e4f - 0.1f;
      return noise;
    }();
    const auto cols = static_cast<int32_t>(shape.back());
    const auto rows = static_cast<int32_t>(shape.size() == 1 ? 1 : shape[0]);
    const float* values =
        &kNoise[std::hash<std::string>()(name) %
                (kNoise.size() - static_cast<size_t>(rows) * cols)];
    if (shape.size() == 1 && !name.ends_with("bias")) {
      std::vector<float>& scales = scales_.emplace_back(values, values + cols);
      // Gemma's scores have no other scale, and huge ones magnify rounding.
      const bool tempers = gemma_ && name.ends_with("q_norm.weight");
      const float size = tempers ? 2 / std::sqrt(static_cast<float>(cols)) : 1;
      for (float& scale : scales) scale = (scale + 1) * size;
      values = scales.data();
    }
    return kernels::HostMatrix{values, DType::kFloat32, rows, cols};
  }

  const bool gemma_;
  std::deque<std::vector<float>> scales_;
};

using Logits = std::vector<std::vector<float>>;

// One rank's share of a model, and a cache for one sequence.
class Rank {
 public:
  Rank(const Plan& plan, kernels::Device& device, kernels::Communicator* ranks)
      : plan_(plan),
        device_(device),
        arena_(device),
        loader_(empty_, plan, arena_, ranks),
        decoder_(plan.config, loader_),
        drafter_(
            LoadDrafter(plan.draft, plan.config, decoder_, &empty_, loader_)) {
    Require(loader_.Finish({}).ok(), loader_.Finish({}).ToString());
    Require(device.Prepare(WorkloadOf(plan)), device.error());
    const int32_t pages = plan.layout.PagesFor(plan.SlotsPerRequest());
    std::vector<int32_t> table(size_t{1} * pages * plan.layout.tables());
    std::iota(table.rbegin(), table.rend(), 0);
    CacheBinder binder(plan.layout, arena_.Array<std::byte>(
                                        plan.layout.page_bytes * table.size()));
    decoder_.AttachCache(binder);
    if (drafter_) drafter_->AttachCache(binder);
    batch_ = {.num_seqs = 1,
              .max_seq_length = plan.max_context,
              .table = {.tokens_stride = plan.SlotsPerRequest(),
                        .pages = Upload(table),
                        .pages_stride = pages,
                        .tables_stride = pages},
              .seats = Upload({0}),
              .row_seats = arena_.Array<int32_t>(kPromptRows),
              .row_positions = arena_.Array<int32_t>(kPromptRows)};
  }

  int64_t weight_bytes() const { return loader_.weight_bytes(); }

  // Of each row of a prompt, and then of each draft. The steps are padded to
  // the same sizes whatever the `length`, which may be 0.
  Logits Run(int32_t seed, int32_t length) {
    std::vector<int32_t> tokens(plan_.SlotsPerRequest());
    std::minstd_rand random(seed);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random() % 256);
    batch_.table.tokens = Upload(tokens);
    batch_.table.lengths = Upload({0});

    const Rows logits =
        arena_.Rows(DType::kFloat32, kPromptRows, plan_.config.vocab_size);
    const kernels::Batch prompt = Begin(batch_, length, kPromptRows);
    const Rows hidden =
        decoder_.Forward(device_, prompt, [&](int32_t layer, Rows input) {
          if (drafter_) drafter_->SeeLayer(device_, layer, input);
        });
    decoder_.Logits(device_, hidden, logits);
    Logits all;
    Download(logits.First(length), all);
    if (!drafter_) return all;

    drafter_->CatchUp(device_, prompt, hidden);
    const kernels::SampleParams greedy;
    const kernels::SampleArgs sampling = {
        .logits = logits.First(1),
        .batch_rows = Upload({length > 0 ? 0 : -1}),
        .params = arena_.Copy(std::span(&greedy, 1)),
        .results = arena_.Array<kernels::SampleResult>(1),
        .stores = false};  // So that a near tie does not change the next draft.
    kernels::Batch draft = batch_;
    draft.first_key = 1;
    const int32_t rows = std::min(length, 1);
    for (draft.look_ahead = 0; draft.look_ahead < kDrafts; ++draft.look_ahead) {
      drafter_->Propose(device_, Begin(draft, rows, 1), sampling);
      Download(logits.First(rows), all);
    }
    return all;
  }

 private:
  int32_t* Upload(const std::vector<int32_t>& values) {
    auto* copy = arena_.Array<int32_t>(values.size());
    device_.Upload(values.data(), copy, sizeof(int32_t) * values.size());
    return copy;
  }

  kernels::Batch Begin(kernels::Batch batch, int32_t rows, int32_t padded) {
    batch.num_rows = batch.max_seq_rows = padded;
    batch.row_starts = Upload({0, rows});
    device_.BeginStep(batch);
    return batch;
  }

  void Download(Rows logits, Logits& all) {
    const size_t count = logits.rows * logits.stride;
    auto* values = arena_.HostArray<float>(count + 1);
    if (count > 0) device_.Download(logits.data, values, sizeof(float) * count);
    const auto state = device_.Record()->Wait(std::chrono::minutes(2));
    Require(state == kernels::Event::State::kDone, device_.error());
    for (int32_t row = 0; row < logits.rows; ++row, values += logits.stride) {
      all.emplace_back(values, values + logits.cols);
    }
  }

  const Plan plan_;
  kernels::Device& device_;
  const Checkpoint empty_;
  DeviceArena arena_;
  MadeUpLoader loader_;
  Decoder decoder_;
  const std::unique_ptr<Drafter> drafter_;
  kernels::Batch batch_;
};

// A row's error is the root mean square of its differences, over its own.
void RequireClose(const Logits& ours, const Logits& whole, DType dtype) {
  Require(ours.size() == whole.size(), "the rows differ in number");
  // In bfloat16, rounding changes some rows' choices of experts or keys.
  const bool exact = dtype == DType::kFloat32;
  size_t spare = exact ? 0 : whole.size() / 3;
  for (size_t row = 0; row < whole.size(); ++row) {
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < whole[row].size(); ++i) {
      error += std::pow(ours[row][i] - whole[row][i], 2);
      size += std::pow(whole[row][i], 2);
    }
    error = std::sqrt(error / size);
    if (error < (exact ? 1e-4 : 0.05)) continue;
    Require(std::isfinite(error) && spare-- > 0,
            fmt::format("row {} is off by {}", row, error));
  }
}

void RequireSameOnAllRanks(const Logits& logits, Peers& peers) {
  std::string bits;
  for (const std::vector<float>& row : logits) {
    bits.append(reinterpret_cast<const char*>(row.data()),
                sizeof(float) * row.size());
  }
  const std::string mine = std::to_string(std::hash<std::string>()(bits));
  std::string error;
  const std::vector<std::string> all = GatherAll(peers, mine, kPatient, error);
  Require(std::ranges::count(all, mine) == peers.size(),
          "the ranks' bits differ " + error);
}

std::unique_ptr<kernels::Device> Open(DeviceKind kind) {
  if (kind == DeviceKind::kCpu) return kernels::OpenCpuDevice(1);
  std::string error;
  std::unique_ptr<kernels::Device> device = kernels::OpenCudaDevice(0, error);
  Require(device != nullptr, error);
  return device;
}

void CheckRank(const Model& model, const Parallelism& parallelism,
               DeviceKind kind, Peers& peers) {
  const std::unique_ptr<kernels::Device> device = Open(kind);
  std::string error;
  const auto ranks =
      kernels::Communicator::Join(*device, peers, {.links = kPatient}, error);
  Require(ranks != nullptr, error);
  Plan plan = PlanOf(model, parallelism, kind).value();
  plan.shard.rank = peers.rank();
  Rank share(plan, *device, ranks.get());
  const std::unique_ptr<kernels::Device> other = Open(kind);
  Rank whole(PlanOf(model, {}, kind).value(), *other, nullptr);
  Require(share.weight_bytes() < whole.weight_bytes(), "it loaded everything");

  if (parallelism.data_parallel) {
    // Each has a prompt of its own, and rank 1 has none.
    const int32_t length = peers.rank() == 1 ? 0 : kPromptRows - peers.rank();
    RequireClose(share.Run(2 + peers.rank(), length),
                 whole.Run(2 + peers.rank(), length), plan.dtype);
  }
  const Logits logits = share.Run(1, kPromptRows);
  RequireClose(logits, whole.Run(1, kPromptRows), plan.dtype);
  RequireSameOnAllRanks(logits, peers);
}

class RanksTest : public testing::TestWithParam<Model> {
 protected:
  static void Check(const Parallelism& parallelism, DeviceKind kind) {
    if (parallelism.data_parallel && !GetParam().data_parallel) return;
    EXPECT_EQ(RunRanks(parallelism.ranks,
                       [&](Peers& peers) {
                         CheckRank(GetParam(), parallelism, kind, peers);
                       }),
              "")
        << parallelism.Describe();
  }

  // As many of four ranks as would hold the same KV head, but at most `team`.
  static void CheckContext(int32_t team, DeviceKind kind) {
    const ModelConfig config = PlanOf(GetParam(), {}).value().config;
    team = std::min(team, config.latent ? 4 : 4 / config.kv_heads);
    if (team > 1) Check({.ranks = 4, .context_ranks = team}, kind);
  }
};

TEST_P(RanksTest, MatchOneRankOnTheCpu) {
  Check({.ranks = 2}, DeviceKind::kCpu);
  Check({.ranks = 4}, DeviceKind::kCpu);
  Check({.ranks = 4, .data_parallel = true}, DeviceKind::kCpu);
  CheckContext(4, DeviceKind::kCpu);
}

TEST_P(RanksTest, MatchOneRankOnTheGpu) {
  // A process that has used CUDA cannot fork one that does.
  static const bool has_gpu = RunRanks(1, [](Peers&) {
                                Require(kernels::CountCudaDevices() > 0, "");
                              }).empty();
  if (!has_gpu) GTEST_SKIP() << "no GPU";
  Check({.ranks = 4}, DeviceKind::kCuda);
  Check({.ranks = 2, .data_parallel = true}, DeviceKind::kCuda);
  CheckContext(2, DeviceKind::kCuda);
}

INSTANTIATE_TEST_SUITE_P(Shard, RanksTest, testing::ValuesIn(Models()),
                         testing::PrintToStringParamName());

TEST(Shard, WidthsAreCutBetweenBlocks) {
  const auto cuts = [](int32_t width, int32_t ranks) {
    std::vector<int32_t> counts;
    int32_t end = 0;
    for (int32_t rank = 0; rank < ranks; ++rank) {
      const kernels::Range own = Shard{{ranks}, rank}.Width(width);
      EXPECT_EQ(own.first, end);
      end += counts.emplace_back(own.count);
    }
    return counts;
  };
  EXPECT_EQ(cuts(640, 4), std::vector({256, 128, 128, 128}));
  EXPECT_EQ(cuts(384, 4), std::vector({96, 96, 96, 96}));
  EXPECT_EQ(cuts(40, 4), std::vector({16, 8, 8, 8}));
  EXPECT_EQ(cuts(37, 2), std::vector({19, 18}));
}

TEST(Shard, SizesThatDoNotDivideAreNamed) {
  const auto why = [](const Model& model, const Parallelism& parallelism) {
    return std::string(PlanOf(model, parallelism).status().message());
  };
  EXPECT_EQ(why({"", "qwen3", "{}"}, {3}),
            "3 ranks cannot share num_attention_heads, which is 4");
  EXPECT_EQ(why({"", "llama", R"({"num_attention_heads": 6})"}, {2}),
            "2 ranks cannot share num_key_value_heads, which is 3");
  EXPECT_EQ(why({"", "qwen3", R"({"intermediate_size": 3})"}, {4}),
            "4 ranks cannot share the width of an MLP, which is 3");
  EXPECT_EQ(why({"", "qwen3_moe", "{}"}, {3}),
            "3 ranks cannot share the number of routed experts, which is 7");
  EXPECT_EQ(why({"", "deepseek_v3", "{}"}, {5, true}),
            "5 ranks cannot share the number of routed experts, which is 12");
  EXPECT_EQ(why({"", "drafts/target", R"({"num_attention_heads": 4})",
                 "drafts/eagle3", "{}"},
                {4}),
            "--draft: 4 ranks cannot share num_attention_heads, which is 2");
  EXPECT_EQ(why({"", "qwen3", "{}"}, {2, true}),
            "data-parallel attention is for models with latent attention, and "
            "this qwen3 model has none");
}

TEST(Shard, AShareThatDoesNotFitSaysByHowMuch) {
  constexpr size_t kMebibyte = 1 << 20;
  const std::string model = "tests/fixtures/qwen3";
  Plan plan = MakePlan(model, {.parallelism = {2}}, DeviceKind::kCuda).value();
  const auto [weights, work] = MeasureFootprint(plan, LimitsOf(plan));
  const size_t need = weights + work + kGpuOverheadBytes;
  const Checkpoints files = Checkpoints::Open(model, plan.draft).value();
  const auto why = [&](size_t total, size_t free) {
    return std::string(CheckFitsGpu(files, plan, {total, free}, 0.5).message());
  };
  EXPECT_EQ(why(2 * need, need), "");

  const std::string share = why(2 * (need - 7 * kMebibyte), need);
  EXPECT_TRUE(
      share.starts_with("the model does not fit, by 7 MiB on each of 2 ranks"))
      << share;
  EXPECT_NE(share.find("--memory-fraction"), share.npos) << share;
  const std::string taken = why(2 * need, need - 1);
  EXPECT_TRUE(taken.starts_with("the model does not fit, by 1 MiB")) << taken;
  EXPECT_NE(taken.find("free memory"), taken.npos) << taken;

  plan.pool_pages = 1;
  EXPECT_EQ(why(need, weights + work), "");
}

}  // namespace
}  // namespace baton
