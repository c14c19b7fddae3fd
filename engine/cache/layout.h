// Rule 1: the one description of what a cache page holds. Allocation,
// attention, the handshake and `baton plan` read it; nothing else decides
// which layer has what.
//
// A page holds every region for its tokens, back to back, so that a page, or a
// run of neighbouring pages, moves in one operation.
//
// Sliding layers keep only their last positions, so they cannot share a page
// with the others. They are dealt into groups that each fit a page of the same
// size, and each group has a block table of its own. One pool serves them all.
//
// A worker's ranks have pages of one layout, in which each holds its share of
// every region. Regions, their order and their tables do not depend on how many
// ranks there are.
#ifndef BATON_ENGINE_CACHE_LAYOUT_H_
#define BATON_ENGINE_CACHE_LAYOUT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model/config.h"
#include "engine/model/shard.h"
#include "kernels/dtype.h"

namespace baton {

enum class RegionKind : uint8_t { kKv, kLatent, kIndexK };
enum class RegionOwner : uint8_t { kTarget, kDraft };

// As `baton plan` spells them.
std::string_view NameOf(RegionKind kind);
std::string_view NameOf(RegionOwner owner);
// As --kv-dtype spells it; `dtype` if nothing is quantised.
std::string_view NameOf(kernels::Quantization quantization,
                        kernels::DType dtype);

struct CacheRegion {
  RegionKind kind = RegionKind::kKv;
  RegionOwner owner = RegionOwner::kTarget;
  int32_t layer = 0;  // A drafter's follows the target's last.
  kernels::DType dtype = kernels::DType::kFloat32;  // Of the activations.
  kernels::Quantization quantization = kernels::Quantization::kNone;
  int32_t heads = 1;     // That a rank holds.
  int32_t head_dim = 0;  // Or the latent's rank.
  int32_t rope_dim = 0;  // The rotated key that follows a latent.
  // Keys, values and scales together, for a slot that the rank holds.
  int64_t bytes_per_token = 0;
  int64_t offset = 0;  // In bytes, from the start of a page.
  int32_t window = 0;  // The keys that a query sees; 0 for all.
  int32_t table = 0;   // Whose pages hold it. 0 unless it slides.
  // Of the model. Ranks have equal runs of them, or copies of one.
  int32_t whole_heads = 1;
  // So many consecutive ranks each hold a run of a page's slots
  // (kernels/dealt_slots.h). An indexer's keys are never dealt.
  int32_t context_ranks = 1;

  std::string Name() const;  // "target.kv.3"
  // Of the whole region: "bfloat16[2,8,128]", "fp8[512+64]".
  std::string Format() const;
  // What a rank holds of a page of `page_size` tokens.
  int64_t BytesPerPage(int32_t page_size) const {
    return bytes_per_token * (page_size / context_ranks);
  }
};

struct CacheLayout {
  int32_t page_size = 0;             // In tokens.
  int64_t page_bytes = 0;            // On each rank.
  std::vector<CacheRegion> regions;  // Layer by layer.
  int32_t window = 0;                // Of the sliding layers, if there are any.
  int32_t window_tables = 0;         // Theirs are numbered from 1.

  int32_t tables() const { return 1 + window_tables; }
  // In one table.
  int64_t bytes_per_token() const { return page_bytes / page_size; }

  int32_t PagesFor(int64_t slots) const {
    return static_cast<int32_t>((slots + page_size - 1) / page_size);
  }

  // The first page of a window table that is read in going on from `length`
  // positions. That includes running the last of them again.
  int32_t FirstPageRead(int64_t length) const;
  // The first that a sequence of `length` positions keeps, and hands over. It
  // allows for a later prompt that departs from it just before its end.
  int32_t FirstPageKept(int64_t length) const;
  // The most pages from that one on, once `slots` more are held.
  int32_t WindowPagesFor(int64_t slots) const;

  // In all tables: what a prompt's hand-off moves if none of it is cached.
  int64_t PagesOfPrompt(int64_t tokens) const;

  // The leading bytes of every page that are final once the target's first
  // `layers` layers have run.
  int64_t BytesBefore(int32_t layers) const;
};

// A drafter's layer: layer `index` of `config`, or none if that is null.
struct DraftLayer {
  const ModelConfig* config = nullptr;
  int32_t index = 0;
};

// NVFP4 applies to the keys and values of the target's block-sparse layers, and
// means FP8 for every other region.
CacheLayout MakeCacheLayout(
    const ModelConfig& target, kernels::DType dtype, int32_t page_size,
    const DraftLayer& draft = {},
    kernels::Quantization quantization = kernels::Quantization::kNone,
    const Shard& shard = {});

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_LAYOUT_H_
