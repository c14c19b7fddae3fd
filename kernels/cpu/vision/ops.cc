#include <cstring>

#include "kernels/cpu/backend.h"
#include "kernels/vision_ops.h"

namespace baton::kernels::cpu {
namespace {

class Vision final : public VisionOps {
 public:
  explicit Vision(Backend& backend) : backend_(backend) {}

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
  Backend& backend_;
};

}  // namespace

std::unique_ptr<VisionOps> MakeVisionOps(Backend& backend) {
  return std::make_unique<Vision>(backend);
}

}  // namespace baton::kernels::cpu
