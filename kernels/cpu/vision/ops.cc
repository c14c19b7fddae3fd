#include <cstring>
#include <string>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/vision/kernels.h"

namespace baton::kernels::cpu {
namespace {

class Vision final : public VisionOps {
 public:
  explicit Vision(Backend& backend) : backend_(backend) {}

  std::string Unsupported(int32_t, int32_t) const override { return ""; }

  void CutPatches(const Pixels& pixels, const PatchFormat& format,
                  const PatchGrid& grid, int32_t first, Rows out) override {
    Queue(vision::CutPatches, pixels, format, grid, first, out);
  }

  void AddPositions(const PositionTable& table, const PatchGrid& grid,
                    int32_t first, Rows rows) override {
    Queue(vision::AddPositions, table, grid, first, rows);
  }

  void AddNorm(const Sums& delta, const Norm& delta_norm, Rows residual,
               const Norm& norm, const Clip& clip, Rows out) override {
    Queue(vision::AddNorm, delta, delta_norm, residual, norm, clip, out);
  }

  void Activate(const Sums& x, Gelu gelu, const Sums& up, const Clip& clip,
                Rows out) override {
    Queue(vision::Activate, x, gelu, up, clip, out);
  }

  void StoreHeads(const StoreHeadsArgs& args, int32_t first,
                  const PatchHeads& heads) override {
    Queue(vision::StoreHeads, args, first, heads);
  }

  void Attend(const PatchHeads& heads, float scale, const Clip& clip,
              Rows out) override {
    Queue(vision::Attend, heads, scale, clip, out);
  }

  void Pool(Rows rows, const Pooling& pooling, Rows out) override {
    Queue(vision::Pool, rows, pooling, out);
  }

  void PlaceImages(const Batch& batch, Rows embeddings) override {
    backend_.Queue([=] {
      for (int32_t row = 0; row < batch.num_rows; ++row) {
        const ImageSpan* image = ImageOf(batch, row);
        if (image == nullptr) continue;
        const int32_t from =
            image->first_row + batch.row_positions[row] - image->begin;
        std::memcpy(BytesOf(embeddings, row), BytesOf(batch.image_rows, from),
                    embeddings.cols * SizeOf(embeddings.dtype));
      }
    });
  }

 private:
  template <typename Kernel, typename... Args>
  void Queue(Kernel kernel, const Args&... args) {
    backend_.Queue([&context = backend_.context, kernel, args...] {
      kernel(context, args...);
    });
  }

  Backend& backend_;
};

}  // namespace

std::unique_ptr<VisionOps> MakeVisionOps(Backend& backend) {
  return std::make_unique<Vision>(backend);
}

}  // namespace baton::kernels::cpu
