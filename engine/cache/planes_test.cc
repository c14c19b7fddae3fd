#include "engine/cache/planes.h"

#include <gtest/gtest.h>

#include <set>

namespace baton {
namespace {

using kernels::Quantization;

TEST(Planes, AreWhereTheKernelsKeepEachHeadAndSlot) {
  constexpr int32_t kHeads = 3;
  constexpr int32_t kSlots = 32;
  constexpr int32_t kHead = 2;
  constexpr int32_t kSlot = 17;
  std::vector<uint8_t> page(1 << 16);
  for (const RegionKind kind : {RegionKind::kKv, RegionKind::kIndexK}) {
    for (const Quantization quantization :
         {Quantization::kNone, Quantization::kFp8, Quantization::kNvFp4}) {
      const kernels::KvCache cache{.data = page.data(),
                                   .page_size = kSlots,
                                   .kv_heads = kHeads,
                                   .head_dim = 64,
                                   .quantization = quantization,
                                   .keys_only = kind == RegionKind::kIndexK};
      const kernels::VectorBytes bytes = cache.vector_bytes();
      std::set<const void*> stored;
      for (int32_t vector = kHead; vector < cache.vectors(); vector += kHeads) {
        const kernels::StoredVector at =
            VectorInPage(cache, bytes, 0, vector, kSlot);
        stored.insert(at.elements);
        if (bytes.group_scales > 0) stored.insert(at.group_scales);
        if (bytes.scale > 0) stored.insert(at.scale);
      }

      std::set<const void*> planned;
      size_t start = 0;
      for (const size_t plane : PlanesOf(
               {.kind = kind, .quantization = quantization, .head_dim = 64})) {
        planned.insert(&page.at(start + (kHead * kSlots + kSlot) * plane));
        start += plane * kHeads * kSlots;
      }
      EXPECT_EQ(planned, stored);
    }
  }
}

}  // namespace
}  // namespace baton
