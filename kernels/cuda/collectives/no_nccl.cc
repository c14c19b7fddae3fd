// In place of nccl_links.cc when NCCL's header is missing.
#include "kernels/cuda/collectives/links.h"

namespace baton::kernels::cuda {

std::unique_ptr<Links> OpenNcclLinks(Backend&, Peers&, const LinkOptions&,
                                     std::string& error) {
  error = "this build has no NCCL";
  return nullptr;
}

}  // namespace baton::kernels::cuda
