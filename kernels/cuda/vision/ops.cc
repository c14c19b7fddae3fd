#include "kernels/cuda/backend.h"
#include "kernels/cuda/vision/kernels.h"

namespace baton::kernels::cuda {
namespace {

class Vision final : public VisionOps {
 public:
  explicit Vision(Backend& backend) : backend_(backend) {}

  void PlaceImages(const Batch& batch, Rows embeddings) override {
    backend_.Run(
        "PlaceImages", IsChunked(embeddings) && IsChunked(batch.image_rows),
        [&] { return LaunchPlaceImages(backend_.queue, batch, embeddings); });
  }

 private:
  Backend& backend_;
};

}  // namespace

std::unique_ptr<VisionOps> MakeVisionOps(Backend& backend) {
  return std::make_unique<Vision>(backend);
}

}  // namespace baton::kernels::cuda
