#include "kernels/cuda/collectives/links.h"

namespace baton::kernels::cuda {
namespace {

class CudaCollectiveOps final : public CollectiveOps {
 public:
  explicit CudaCollectiveOps(Backend& backend) : backend_(backend) {}

  std::unique_ptr<Links> MapMemory(Peers& peers, const LinkOptions& options,
                                   std::string& error) override {
    return OpenMappedLinks(backend_, peers, options, error);
  }

  std::unique_ptr<Links> OpenFallback(Peers& peers, const LinkOptions& options,
                                      std::string& error) override {
    return OpenNcclLinks(backend_, peers, options, error);
  }

 private:
  Backend& backend_;
};

}  // namespace

std::unique_ptr<CollectiveOps> MakeCollectiveOps(Backend& backend) {
  return std::make_unique<CudaCollectiveOps>(backend);
}

}  // namespace baton::kernels::cuda
