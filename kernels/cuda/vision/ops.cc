#include <string>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/vision/kernels.h"

namespace baton::kernels::cuda {
namespace vision {
namespace {

bool Fits(const Sums& sums) {
  return sums.rows.data == nullptr ||
         (IsChunked(sums.rows) && IsAligned(sums.bias));
}

bool Fits(const Norm& norm) {
  return IsAligned(norm.weight) && IsAligned(norm.bias);
}

bool Fits(const PatchHeads& heads) {
  return IsAligned(heads.data) && heads.head_dim % 2 == 0 &&
         heads.head_dim <= kMaxHeadDim;
}

bool IsNarrow(const Rows& rows) {
  return IsChunked(rows) && rows.cols <= kMaxWidth;
}

class Vision final : public VisionOps {
 public:
  explicit Vision(Backend& backend) : backend_(backend) {}

  std::string Unsupported(int32_t width, int32_t head_dim) const override {
    if (width % kChunk != 0 || width > kMaxWidth) {
      return "its width, " + std::to_string(width) +
             ", is not a multiple of 8 up to " + std::to_string(kMaxWidth);
    }
    if (head_dim % 2 != 0 || head_dim > kMaxHeadDim) {
      return "its head size, " + std::to_string(head_dim) +
             ", is not an even number up to " + std::to_string(kMaxHeadDim);
    }
    return "";
  }

  void CutPatches(const Pixels& pixels, const PatchFormat& format,
                  const PatchGrid& grid, int32_t first, Rows out) override {
    backend_.Run("CutPatches", IsChunked(out), [&] {
      return LaunchCutPatches(backend_.queue, pixels, format, grid, first, out);
    });
  }

  void AddPositions(const PositionTable& table, const PatchGrid& grid,
                    int32_t first, Rows rows) override {
    backend_.Run("AddPositions", IsChunked(rows) && IsAligned(table.rows), [&] {
      return LaunchAddPositions(backend_.queue, table, grid, first, rows);
    });
  }

  void AddNorm(const Sums& delta, const Norm& delta_norm, Rows residual,
               const Norm& norm, const Clip& clip, Rows out) override {
    const bool well_formed = Fits(delta) && Fits(delta_norm) &&
                             IsNarrow(residual) && Fits(norm) && IsChunked(out);
    backend_.Run("AddNorm", well_formed, [&] {
      return LaunchAddNorm(backend_.queue, delta, delta_norm, residual, norm,
                           clip, out);
    });
  }

  void Activate(const Sums& x, Gelu gelu, const Sums& up, const Clip& clip,
                Rows out) override {
    backend_.Run("Activate", Fits(x) && Fits(up) && IsChunked(out), [&] {
      return LaunchActivate(backend_.queue, x, gelu, up, clip, out);
    });
  }

  void StoreHeads(const StoreHeadsArgs& args, int32_t first,
                  const PatchHeads& heads) override {
    const bool well_formed = IsChunked(args.qkv) && IsAligned(args.bias) &&
                             Fits(args.norms[0]) && Fits(args.norms[1]) &&
                             Fits(args.norms[2]) && Fits(heads) &&
                             first % PatchHeads::kSliceStep == 0;
    backend_.Run("StoreHeads", well_formed, [&] {
      return LaunchStoreHeads(backend_.queue, args, first, heads);
    });
  }

  void Attend(const PatchHeads& heads, float scale, const Clip& clip,
              Rows out) override {
    backend_.Run("Attend", Fits(heads) && IsChunked(out), [&] {
      const auto launch =
          backend_.queue.warpgroups && heads.head_dim <= kMaxWarpgroupHeadDim
              ? LaunchWarpgroupAttention
              : LaunchWarpAttention;
      return launch(backend_.queue, heads, scale, clip, out);
    });
  }

  void Pool(Rows rows, const Pooling& pooling, Rows out) override {
    backend_.Run("Pool", IsChunked(rows) && IsNarrow(out), [&] {
      return LaunchPool(backend_.queue, rows, pooling, out);
    });
  }

  void PlaceImages(const Batch& batch, Rows embeddings) override {
    backend_.Run(
        "PlaceImages", IsChunked(embeddings) && IsChunked(batch.image_rows),
        [&] { return LaunchPlaceImages(backend_.queue, batch, embeddings); });
  }

 private:
  Backend& backend_;
};

}  // namespace
}  // namespace vision

std::unique_ptr<VisionOps> MakeVisionOps(Backend& backend) {
  return std::make_unique<vision::Vision>(backend);
}

}  // namespace baton::kernels::cuda
