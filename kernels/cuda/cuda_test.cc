// Row invariance at real sizes, where the library's algorithms and split
// attention come into play. kernels/tests checks the values themselves.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "kernels/cuda/synthetic_model.h"
#include "kernels/device.h"

namespace baton::kernels::cuda {
namespace {

struct Model {
  const char* name;
  ModelShape shape;
};

void PrintTo(const Model& model, std::ostream* out) { *out << model.name; }

// With two layers, every row of the first reaches the last row's logits.
constexpr ModelShape TwoLayers(ModelShape shape) {
  shape.layers = 2;
  shape.max_rows = 5000;
  shape.pages = 4096;
  return shape;
}

constexpr Model kModels[] = {
    {"Qwen3_8B", TwoLayers({})},
    {"Qwen3_06B",
     TwoLayers({.hidden = 1024, .q_heads = 16, .intermediate = 3072})},
    {"Qwen2_05B", TwoLayers({.hidden = 896,
                             .q_heads = 14,
                             .kv_heads = 2,
                             .head_dim = 64,
                             .intermediate = 4864,
                             .biases = true})},
    {"Awkward", TwoLayers({.hidden = 584,
                           .q_heads = 3,
                           .kv_heads = 1,
                           .head_dim = 256,
                           .intermediate = 1544,
                           .vocab_size = 32003,
                           .page_size = 48})},
};

class CudaTest : public testing::TestWithParam<Model> {
 protected:
  void SetUp() override {
    if (CountCudaDevices() == 0) GTEST_SKIP() << "needs a GPU";
    Start(GetParam().shape);
  }

  void Start(const ModelShape& shape) {
    model_.reset();
    std::string error;
    device_ = OpenCudaDevice(0, error);
    ASSERT_NE(device_, nullptr) << error;
    model_ = std::make_unique<SyntheticModel>(*device_, shape);
    model_->Prepare();
  }

  // The logits of sequence `seq` after one step.
  std::vector<float> Step(const std::vector<Chunk>& chunks, int32_t seq = 0) {
    model_->SetStep(chunks);
    model_->Forward();
    return model_->ReadLogits(seq);
  }

  // The logits after `length` tokens, taken `rows` at a time.
  std::vector<float> Prefill(int32_t length, int32_t rows) {
    std::vector<float> logits;
    for (int32_t done = 0; done < length; done += rows) {
      logits = Step({{done, std::min(rows, length - done)}});
    }
    return logits;
  }

  std::unique_ptr<Device> device_;
  std::unique_ptr<SyntheticModel> model_;
};

testing::AssertionResult SameBits(const std::vector<float>& actual,
                                  const std::vector<float>& expected) {
  const auto [lowest, highest] = std::ranges::minmax(expected);
  if (!std::isfinite(highest - lowest) || highest - lowest < 1) {
    return testing::AssertionFailure() << "the logits are degenerate";
  }
  if (std::memcmp(actual.data(), expected.data(),
                  expected.size() * sizeof(float)) != 0) {
    return testing::AssertionFailure()
           << "the logits start " << actual[0] << ", not " << expected[0];
  }
  return testing::AssertionSuccess();
}

TEST_P(CudaTest, ChunkSizeChangesNoBit) {
  constexpr int32_t kLength = 5000;
  const std::vector<float> whole = Prefill(kLength, kLength);
  // One from each range of rows that has its own algorithm.
  for (const int32_t rows : {7, 16, 29, 64, 65, 127, 150, 256, 300, 512, 700,
                             1001, 1500, 2048, 2500, 4096, kLength - 1}) {
    EXPECT_TRUE(SameBits(Prefill(kLength, rows), whole)) << rows << " rows";
  }
}

TEST_P(CudaTest, BatchSizeChangesNoBit) {
  const std::vector<float> alone = Step({{0, 1}});
  for (const int32_t seqs : {2, 4, 8, 9, 17, 32, 33, 96, 100, 192, 255, 256}) {
    EXPECT_TRUE(SameBits(Step(std::vector(seqs, Chunk{0, 1}), seqs - 1), alone))
        << seqs << " sequences";
  }
}

TEST_P(CudaTest, SplittingALongContextChangesNoBit) {
  constexpr int32_t kLength = 40001;
  // Too many rows to split.
  const std::vector<float> whole = Step({{kLength - 2000, 2000}});
  for (const int32_t rows : {1, 5, 33}) {
    EXPECT_TRUE(SameBits(Step({{kLength - rows, rows}}), whole)) << rows;
  }
  EXPECT_TRUE(
      SameBits(Step({{kLength - 1, 1}, {0, 700}, {3000, 1}, {255, 2}}), whole));

  model_->SetStep({{{kLength - 1, 1}}});
  const auto graph = device_->Capture([&] { model_->Forward(); });
  ASSERT_NE(graph, nullptr) << device_->error();
  // The graph must follow the lengths on the device.
  const std::vector<float> early = Step({{100, 1}});
  const std::vector<float> late = Step({{kLength - 1, 1}});
  model_->SetStep({{{kLength - 1, 1}}});
  graph->Launch();
  EXPECT_TRUE(SameBits(model_->ReadLogits(0), late));
  model_->SetStep({{{100, 1}}});
  graph->Launch();
  EXPECT_TRUE(SameBits(model_->ReadLogits(0), early));
}

TEST_P(CudaTest, WorkersWithDifferentLimitsAgree) {
  const std::vector<float> expected = Prefill(600, 600);
  ModelShape small = GetParam().shape;
  small.max_rows = 40;
  small.max_seqs = 4;
  small.page_size = 32;
  ASSERT_NO_FATAL_FAILURE(Start(small));
  EXPECT_TRUE(SameBits(Prefill(600, small.max_rows), expected));
}

INSTANTIATE_TEST_SUITE_P(Shapes, CudaTest, testing::ValuesIn(kModels),
                         testing::PrintToStringParamName());

TEST(OpenCudaDeviceTest, SaysWhyThereIsNoSuchGpu) {
  std::string error;
  EXPECT_EQ(OpenCudaDevice(CountCudaDevices(), error), nullptr);
  EXPECT_NE(error.find("GPU"), std::string::npos) << error;
}

}  // namespace
}  // namespace baton::kernels::cuda
