// Writing an exchange's messages and reading them. A message is the exchange's
// rows, back to back. A rank sends none to itself.
#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/cpu/collectives/carrier.h"

namespace baton::kernels::cpu {
namespace {

// The bytes of a member's row that take part.
int64_t BytesOf(const Exchange& exchange, const Blocks& blocks, int32_t member,
                int64_t row) {
  return blocks.Has(member, row, 0)
             ? std::min<int64_t>(exchange.width, blocks.LimitOf(member))
             : 0;
}

void AddScaled(const std::byte* from, DType dtype, float weight, float* sums,
               int64_t count) {
  if (dtype == DType::kFloat32) {
    const auto* terms = reinterpret_cast<const float*>(from);
    for (int64_t i = 0; i < count; ++i) sums[i] += weight * terms[i];
    return;
  }
  const auto* terms = reinterpret_cast<const uint16_t*>(from);
  for (int64_t i = 0; i < count; ++i) {
    sums[i] += weight * BFloat16ToFloat(terms[i]);
  }
}

// The rows that each member has given this one.
struct Arrived {
  const std::byte* first = nullptr;
  int64_t stride = 0;

  const std::byte* Row(int32_t index) const { return first + index * stride; }
};

void Store(const Exchange& exchange, const std::vector<Arrived>& arrived) {
  for (int32_t member = 0; member < exchange.team; ++member) {
    for (int32_t i = 0; i < exchange.rows; ++i) {
      const int64_t row = exchange.first_row + i;
      const int64_t bytes = BytesOf(exchange, exchange.to, member, row);
      if (bytes == 0) continue;
      std::memmove(exchange.to.At(member, row), arrived[member].Row(i), bytes);
    }
  }
}

void Sum(const Exchange& exchange, const std::vector<Arrived>& arrived) {
  const DType dtype = exchange.dtype;
  const auto size = static_cast<int64_t>(SizeOf(dtype));
  const int64_t bytes = std::min<int64_t>(exchange.width, exchange.to.limit);
  const MergeWeights& weights = exchange.weights;
  const int64_t run = weights.log_sums != nullptr ? weights.head_bytes : bytes;
  std::vector<float> sums(bytes / size);
  for (int32_t i = 0; i < exchange.rows && bytes > 0; ++i) {
    const int64_t row = exchange.first_row + i;
    std::ranges::fill(sums, kEmptySum);
    for (int32_t member = 0; member < exchange.team; ++member) {
      if (!exchange.to.filter.Passes(member, row)) continue;
      for (int64_t at = 0; at < bytes; at += run) {
        const float weight = weights.Of(member, exchange.team, row, at);
        if (weight == 0) continue;
        AddScaled(arrived[member].Row(i) + at, dtype, weight, &sums[at / size],
                  run / size);
      }
    }
    if (const Rows& plus = exchange.plus; plus.data != nullptr) {
      AddScaled(static_cast<std::byte*>(plus.data) + row * plus.stride * size,
                dtype, 1, sums.data(), bytes / size);
    }
    Convert(sums.data(), DType::kFloat32, exchange.to.At(0, row), dtype,
            sums.size());
  }
}

}  // namespace

void RunExchange(const Exchange& exchange, int32_t rank, Carrier& carrier) {
  const int32_t self = rank % exchange.team;
  const int32_t first = rank - self;
  const int64_t width = exchange.width;
  const auto message_bytes = static_cast<size_t>(width * exchange.rows);
  for (int32_t member = 0; member < exchange.team; ++member) {
    if (member == self) continue;
    std::byte* message = carrier.Outbox(first + member, message_bytes);
    for (int32_t i = 0; i < exchange.rows; ++i) {
      const int64_t row = exchange.first_row + i;
      const int64_t bytes = BytesOf(exchange, exchange.from, member, row);
      if (bytes == 0) continue;
      std::memcpy(message + i * width, exchange.from.At(member, row), bytes);
    }
  }
  carrier.Deliver();
  std::vector<Arrived> arrived(exchange.team);
  for (int32_t member = 0; member < exchange.team; ++member) {
    arrived[member] =
        member == self
            ? Arrived{exchange.from.At(self, exchange.first_row),
                      exchange.from.stride}
            : Arrived{carrier.Inbox(first + member, message_bytes), width};
  }
  exchange.sums ? Sum(exchange, arrived) : Store(exchange, arrived);
}

}  // namespace baton::kernels::cpu
