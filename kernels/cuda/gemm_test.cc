// Every tiling of the warpgroup product against LaunchGemm, whichever of them
// timing would choose on this card.
#include "kernels/cuda/gemm.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "kernels/cuda/gemm_warpgroup.h"
#include "kernels/cuda/kernels.h"
#include "kernels/portable.h"

namespace baton::kernels::cuda {
namespace {

struct Case {
  const char* name;
  int32_t rows;
  int32_t weight_rows;
  int32_t cols;
  bool biased = false;
  bool gated = false;
  Gating gating;
  DType out_dtype = DType::kBFloat16;
};

void PrintTo(const Case& test, std::ostream* out) { *out << test.name; }

// The larger ones give each block several tiles, in two bands, and leave a last
// round whose tiles are halved.
constexpr Case kCases[] = {
    {"OnePartTile", 17, 24, 8},
    {"FewerStepsThanPieces", 2100, 4104, 200, true},
    {"ManySteps", 2100, 2056, 2312},
    {"Gated", 2100, 4112, 584, false, true},
    {"GatedWithLimit", 600, 9232, 584, true, true, {1.702f, 0.5f, 1}},
    {"Gelu", 77, 1552, 72, true, true, {.gelu = true}},
    {"Floats", 1500, 6001, 264, true, false, {}, DType::kFloat32},
};

class WarpgroupGemmTest : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    if (CountCudaDevices() == 0) GTEST_SKIP() << "needs a GPU";
    ASSERT_EQ(FindKernelImage(queue_), cudaSuccess);
    if (!queue_.warpgroups) GTEST_SKIP() << "needs sm_90a";
    cudaDeviceGetAttribute(&queue_.multiprocessors,
                           cudaDevAttrMultiProcessorCount, 0);
    cudaDeviceGetAttribute(&queue_.max_shared_bytes,
                           cudaDevAttrMaxSharedMemoryPerBlockOptin, 0);
  }

  static size_t BytesOf(const Rows& rows) {
    return rows.rows * rows.stride * SizeOf(rows.dtype);
  }

  // Values of either sign from 2^-9 to 1/2, also between the rows.
  Rows Random(int32_t rows, int32_t cols, DType dtype = DType::kBFloat16) {
    Rows result = {nullptr, dtype, rows, cols, RoundUp(cols, kChunk) + kChunk};
    std::vector<uint64_t> words(BytesOf(result) / sizeof(uint64_t));
    for (uint64_t& word : words) {
      word = (Mix64(++draws_) & 0x83ff83ff83ff83ff) + 0x3b003b003b003b00;
    }
    result.data =
        buffers_.emplace_back(AllocateOnDevice(BytesOf(result))).get();
    EXPECT_EQ(cudaMemcpy(result.data, words.data(), BytesOf(result),
                         cudaMemcpyHostToDevice),
              cudaSuccess);
    // Kernels read their weights early.
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    return result;
  }

  // All of `out` after `launch`, which shows what it should not have written.
  template <typename Launcher>
  static std::span<const uint64_t> After(const Rows& out, const Buffer& host,
                                         const Launcher& launch) {
    EXPECT_EQ(cudaMemset(out.data, 0xff, BytesOf(out)), cudaSuccess);
    EXPECT_EQ(launch(), cudaSuccess);
    EXPECT_EQ(
        cudaMemcpy(host.get(), out.data, BytesOf(out), cudaMemcpyDeviceToHost),
        cudaSuccess);
    return {static_cast<const uint64_t*>(host.get()),
            BytesOf(out) / sizeof(uint64_t)};
  }

  Queue queue_;
  std::vector<Buffer> buffers_;
  uint64_t draws_ = 0;
};

TEST_P(WarpgroupGemmTest, EveryTilingGivesTheSameBits) {
  const Case& test = GetParam();
  const Rows bias = Random(1, test.weight_rows, DType::kFloat32);
  const Product product = {
      Random(test.rows, test.cols),
      Random(test.weight_rows, test.cols),
      Random(test.rows + 1, test.weight_rows / (test.gated ? 2 : 1),
             test.out_dtype),
      test.biased ? static_cast<const float*>(bias.data) : nullptr,
      test.gated,
      test.gating};
  ASSERT_TRUE(SuitsWarpgroups(queue_, product));
  const Buffer first = AllocatePinned(BytesOf(product.out));
  const Buffer second = AllocatePinned(BytesOf(product.out));
  const auto expected =
      After(product.out, first, [&] { return LaunchGemm(queue_, product); });
  ASSERT_NE(expected[0], expected[1]);

  for (const Tiling& tiling : AllTilings()) {
    const auto actual = After(product.out, second, [&] {
      return LaunchWarpgroupGemm(queue_, product, tiling);
    });
    EXPECT_EQ(std::memcmp(actual.data(), expected.data(), actual.size_bytes()),
              0)
        << "tiles of " << tiling.weight_rows << " x " << tiling.input_rows
        << " in clusters of " << tiling.weight_blocks << " x "
        << tiling.input_blocks;
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, WarpgroupGemmTest, testing::ValuesIn(kCases),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace baton::kernels::cuda
