#include "kernels/tests/collectives/checks.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

namespace baton::kernels::test {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Magnitudes vary so widely that the order of a float32 sum shows, even in
// bfloat16's terms.
Tensor InputOf(int32_t rank, int rows, int cols, DType dtype, int seed = 0) {
  Random random(1000 * seed + rank + 1);
  Tensor input(rows, cols);
  for (float& value : input.values) {
    const uint64_t bits = random.Bits();
    value = static_cast<float>(static_cast<int32_t>(bits)) /
            static_cast<float>(1 << (bits >> 60));
  }
  // These cancel only when taken from left to right.
  input.values[0] = rank == 0 ? 0x1p30f : rank == 2 ? -0x1p30f : 1;
  input.values.back() = -0.0f;
  return input.RoundedTo(dtype);
}

void ExpectSameBits(const Tensor& actual, const Tensor& expected,
                    const std::string& what) {
  for (size_t i = 0; i < expected.values.size(); ++i) {
    if (std::bit_cast<uint32_t>(actual.values[i]) ==
        std::bit_cast<uint32_t>(expected.values[i])) {
      continue;
    }
    throw std::runtime_error(what + " of " + std::to_string(expected.rows) +
                             " x " + std::to_string(expected.cols) +
                             ": element " + std::to_string(i) + " is " +
                             std::to_string(actual.values[i]) + ", not " +
                             std::to_string(expected.values[i]));
  }
}

Tensor SumOfInputs(int32_t ranks, const Rows& like, int seed) {
  Tensor sum = InputOf(0, like.rows, like.cols, like.dtype, seed);
  for (int32_t rank = 1; rank < ranks; ++rank) {
    const Tensor term = InputOf(rank, like.rows, like.cols, like.dtype, seed);
    for (size_t i = 0; i < sum.values.size(); ++i) {
      sum.values[i] += term.values[i];
    }
  }
  return sum.RoundedTo(like.dtype);
}

void Overwrite(Rig& rig, const Rows& rows, const Tensor& values) {
  const size_t size = SizeOf(rows.dtype);
  // All ones is the rig's poison.
  std::vector<uint8_t> bytes(size * rows.rows * rows.stride, kPoison);
  for (int row = 0; row < rows.rows; ++row) {
    Convert(values[row], DType::kFloat32, &bytes[size * row * rows.stride],
            rows.dtype, rows.cols);
  }
  rig.device().Upload(bytes.data(), rows.data, bytes.size());
}

std::vector<int32_t> TeamsOf(const Communicator& ranks) {
  if (ranks.size() > 2 && ranks.size() % 2 == 0) return {ranks.size(), 2};
  return {ranks.size()};
}

}  // namespace

void CheckAllReduce(Rig& rig, Communicator& ranks) {
  struct Case {
    int rows;
    int cols;
    DType dtype;
  };
  const Rig::Scope scope(rig);
  std::vector<Rows> all;
  // From 16 bytes, which leave ranks without a shard, to several slots.
  for (const auto& [rows, cols, dtype] : {Case{1, 8, DType::kBFloat16},
                                          {1, 7168, DType::kBFloat16},
                                          {7, 200, DType::kFloat32},
                                          {64, 1032, DType::kFloat32},
                                          {301, 4096, DType::kBFloat16}}) {
    all.push_back(rig.PoisonedRows(rows, cols, dtype));
  }
  const auto reduce_all = [&] {
    for (const Rows& rows : all) ranks.AllReduce(rows);
    ranks.Barrier();
  };
  const std::unique_ptr<Graph> graph = rig.device().Capture(reduce_all);
  if (!graph) throw std::runtime_error(rig.device().error());
  for (int seed = 0; seed < 4; ++seed) {
    const bool eager = seed % 3 == 0;
    for (const Rows& x : all) {
      Overwrite(rig, x, InputOf(ranks.rank(), x.rows, x.cols, x.dtype, seed));
    }
    eager ? reduce_all() : graph->Launch();
    for (const Rows& x : all) {
      ExpectSameBits(rig.Get(x), SumOfInputs(ranks.size(), x, seed),
                     eager ? "AllReduce" : "AllReduce in a graph");
    }
  }
}

void CheckAllGather(Rig& rig, Communicator& ranks) {
  constexpr int kRows = 5;
  constexpr int kWidth = 264;
  const Rig::Scope scope(rig);
  for (const int32_t team : TeamsOf(ranks)) {
    for (const int lacking : {0, 13}) {
      const int cols = team * kWidth - lacking;
      const Tensor whole =
          InputOf(ranks.rank() / team, kRows, cols, DType::kFloat32);
      Tensor own = whole;
      for (size_t i = 0; i < own.values.size(); ++i) {
        const auto member = static_cast<int32_t>(i % cols / kWidth);
        if (member != ranks.rank() % team) own.values[i] = kNan;
      }
      const Rows x = rig.Put(own, DType::kFloat32);
      ranks.AllGather(x, kWidth, team);
      ExpectSameBits(rig.Get(x), whole, "AllGather");
    }
  }
}

void CheckAllToAll(Rig& rig, Communicator& ranks) {
  constexpr int kRows = 9;
  const Rig::Scope scope(rig);
  for (const int32_t team : TeamsOf(ranks)) {
    for (const int width : {6, 128}) {
      const int cols = team * width;
      const int32_t self = ranks.rank() % team;
      const Rows to = rig.PoisonedRows(kRows, cols);
      ranks.AllToAll(rig.Put(InputOf(ranks.rank(), kRows, cols, rig.dtype())),
                     to, team);
      const Tensor actual = rig.Get(to);
      for (int32_t member = 0; member < team; ++member) {
        ExpectSameBits(
            actual.ColumnRange(member * width, width),
            InputOf(ranks.rank() - self + member, kRows, cols, rig.dtype())
                .ColumnRange(self * width, width),
            "AllToAll");
      }
    }
  }
}

void CheckMergeAttention(Rig& rig, Communicator& ranks) {
  constexpr int kRows = 6;
  constexpr int kHeads = 3;
  constexpr int kDim = 16;
  const Rig::Scope scope(rig);
  for (const int32_t team : TeamsOf(ranks)) {
    const int32_t self = ranks.rank() % team;
    std::vector<Tensor> values;
    std::vector<Tensor> logs;
    for (int32_t member = 0; member < team; ++member) {
      Random random(ranks.rank() - self + member);
      values.push_back(random.Normal(kRows, team * kHeads * kDim, rig.dtype()));
      logs.push_back(random.Normal(kRows, team * kHeads, DType::kFloat32));
      // Too large to raise e to.
      for (float& log : logs.back().values) log += 200;
      if (member == 0) continue;
      // Row 0 has keys on the first member alone.
      std::fill_n(values.back()[0], values.back().cols, kNan);
      std::fill_n(logs.back()[0], logs.back().cols, -INFINITY);
    }
    const Rows out = rig.PoisonedRows(kRows, kHeads * kDim);
    ranks.MergeAttention(
        {.values = rig.Put(values[self]),
         .log_sums = rig.Put(logs[self], DType::kFloat32),
         .scratch = rig.PoisonedRows(kRows, team * kHeads, DType::kFloat32)},
        team, out);
    const Tensor actual = rig.Get(out);
    for (int i = 0; i < kRows * out.cols; ++i) {
      const int row = i / out.cols;
      const int col = self * out.cols + i % out.cols;
      double sum = 0;
      double weights = 0;
      for (int32_t member = 0; member < (row == 0 ? 1 : team); ++member) {
        const double weight = std::exp(double{logs[member][row][col / kDim]});
        sum += weight * values[member][row][col];
        weights += weight;
      }
      const double expected = sum / weights;
      if (!(std::abs(actual.values[i] - expected) <=
            RoundingError(rig.dtype()) * std::abs(expected) + 1e-5)) {
        throw std::runtime_error("MergeAttention: element " +
                                 std::to_string(i) + " is off");
      }
    }
  }
}

void CheckDispatchAndCombine(Rig& rig, Communicator& ranks) {
  constexpr int kRows = 300;  // More than a slot.
  constexpr int kCols = 1024;
  constexpr int kTopK = 3;
  constexpr int kHeld = 2;
  constexpr int kIdle = 1;
  const Rig::Scope scope(rig);
  const int32_t self = ranks.rank();
  const int all_rows = ranks.size() * kRows;
  Random random(7);
  std::vector<int32_t> experts =
      random.Ints(all_rows * kTopK, ranks.size() * kHeld);
  std::fill_n(experts.begin() + int64_t{kIdle} * kRows * kTopK, kRows * kTopK,
              -1);
  const Tensor weights = random.Normal(all_rows, kTopK, DType::kFloat32);
  const auto goes_to = [&](int32_t rank, int64_t row) {
    return std::ranges::any_of(
        std::span(experts).subspan(row * kTopK, kTopK),
        [&](int32_t expert) { return expert >= 0 && expert / kHeld == rank; });
  };
  const int64_t first_pair = int64_t{self} * kRows * kTopK;
  const ExpertTraffic traffic{
      .top_k = kTopK,
      .held = kHeld,
      .routes = {rig.Put(experts) + first_pair,
                 rig.Put(weights.values) + first_pair},
      .received = {rig.Poisoned<int32_t>(experts.size()),
                   rig.Poisoned<float>(experts.size())}};

  const Tensor x = InputOf(0, all_rows, kCols, rig.dtype());
  const Rows received = rig.Put(Tensor(all_rows, kCols));
  ranks.Dispatch(traffic, rig.Put(x.RowRange(self * kRows, kRows)), received);
  if (rig.Get(traffic.received.experts, experts.size()) != experts ||
      rig.Get(traffic.received.weights, experts.size()) != weights.values) {
    throw std::runtime_error("Dispatch gave wrong routes");
  }
  const Tensor actual = rig.Get(received);
  // What no row of any rank is to get: it would spoil a sum.
  Tensor results = InputOf(self, all_rows, kCols, rig.dtype(), /*seed=*/1);
  for (int row = 0; row < all_rows; ++row) {
    if (goes_to(self, row)) {
      ExpectSameBits(actual.RowRange(row, 1), x.RowRange(row, 1), "Dispatch");
    } else {
      std::fill_n(results[row], kCols, kNan);
    }
  }

  const Tensor plus = InputOf(self, kRows, kCols, rig.dtype(), /*seed=*/2);
  const Rows out = rig.Put(plus);
  ranks.Combine(traffic, rig.Put(results), out, out);
  Tensor expected(kRows, kCols, -0.0f);
  for (int32_t rank = 0; rank <= ranks.size(); ++rank) {
    const bool last = rank == ranks.size();
    const Tensor terms =
        last ? plus
             : InputOf(rank, all_rows, kCols, rig.dtype(), /*seed=*/1)
                   .RowRange(self * kRows, kRows);
    for (int row = 0; row < kRows; ++row) {
      if (!last && !goes_to(rank, self * kRows + row)) continue;
      for (int col = 0; col < kCols; ++col) {
        expected[row][col] += terms[row][col];
      }
    }
  }
  ExpectSameBits(rig.Get(out), expected.RoundedTo(rig.dtype()), "Combine");
}

}  // namespace baton::kernels::test
