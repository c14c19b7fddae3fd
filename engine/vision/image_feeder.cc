#include "engine/vision/image_feeder.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/vision_ops.h"

namespace baton {
namespace {

using kernels::Rows;
using kernels::Slice;

constexpr int32_t kBlockRows = ImageCache::kBlockRows;
constexpr int64_t kMostBlocks = 1 << 20;

Rows CacheRows(int32_t max_image_tokens, int32_t width, int64_t cache_bytes,
               ModelLoader& loader) {
  const int64_t stride = DeviceArena::StrideOf(width);
  const int64_t block_bytes =
      kBlockRows * stride * static_cast<int64_t>(SizeOf(loader.dtype()));
  const int64_t blocks =
      std::max<int64_t>(std::min(cache_bytes / block_bytes, kMostBlocks),
                        ImageCache::BlocksFor(max_image_tokens));
  return {loader.Workspace("encoded images", blocks * block_bytes),
          loader.dtype(), static_cast<int32_t>(blocks * kBlockRows), width,
          stride};
}

// Calls visit(image's row, cache's row, count) for each run of the image's rows
// [begin, end) that lie together in the cache.
template <typename Visit>
void ForEachRun(const ImageCache::Blocks& blocks, int32_t begin, int32_t end,
                const Visit& visit) {
  while (begin < end) {
    const int32_t first = begin / kBlockRows;
    int32_t next = first + 1;
    while (next * kBlockRows < end && blocks[next] == blocks[next - 1] + 1) {
      ++next;
    }
    const int32_t count = std::min(next * kBlockRows, end) - begin;
    visit(begin, blocks[first] * kBlockRows + begin % kBlockRows, count);
    begin += count;
  }
}

}  // namespace

ImageFeeder::ImageFeeder(std::unique_ptr<ImageEncoder> encoder,
                         int32_t max_image_tokens, int32_t width,
                         int64_t cache_bytes, ModelLoader& loader)
    : encoder_(std::move(encoder)),
      cached_(CacheRows(max_image_tokens, width, cache_bytes, loader)),
      cache_(cached_.rows / kBlockRows),
      step_rows_(loader.Activations("image rows", width)),
      spans_(static_cast<kernels::ImageSpan*>(loader.Workspace(
          "image spans", sizeof(kernels::ImageSpan) * loader.limits().rows))) {}

void ImageFeeder::Feed(kernels::Device& device,
                       std::span<const ImagePart> parts,
                       kernels::Batch& batch) {
  if (parts.empty()) return;
  std::vector<kernels::ImageSpan> spans;
  int32_t filled = 0;
  for (const ImagePart& part : parts) {
    spans.push_back({part.seat, part.begin, part.end, filled});
    // Copied at once, since the next image may take its place.
    ForEachRun(BlocksOf(device, part), part.begin - part.image->begin,
               part.end - part.image->begin,
               [&](int32_t, int32_t place, int32_t count) {
                 device.GatherRows(Slice(cached_, place, count), nullptr,
                                   Slice(step_rows_, filled, count));
                 filled += count;
               });
  }
  device.Upload(spans.data(), spans_, std::span(spans).size_bytes());
  batch.images = spans_;
  batch.num_images = static_cast<int32_t>(spans.size());
  batch.image_rows = step_rows_.First(filled);
}

const ImageCache::Blocks& ImageFeeder::BlocksOf(kernels::Device& device,
                                                const ImagePart& part) {
  const PromptImage& image = *part.image;
  if (const ImageCache::Blocks* blocks = cache_.Find(image.digest)) {
    if (part.begin == image.begin) ++reused_;
    return *blocks;
  }
  const Rows rows = encoder_->Encode(device, image);
  ++encoded_;
  const ImageCache::Blocks& blocks = cache_.Insert(image.digest, rows.rows);
  ForEachRun(blocks, 0, rows.rows,
             [&](int32_t row, int32_t place, int32_t count) {
               device.GatherRows(Slice(rows, row, count), nullptr,
                                 Slice(cached_, place, count));
             });
  return blocks;
}

}  // namespace baton
