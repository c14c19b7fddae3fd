// Stands in for the CUDA back end in a build without it.
#include <memory>
#include <string>

#include "kernels/device.h"

namespace baton::kernels {

int CountCudaDevices() { return 0; }

std::unique_ptr<Device> OpenCudaDevice(int /*index*/, std::string& error) {
  error =
      "this build has no CUDA support: configure it with -DBATON_CUDA=ON on a "
      "machine that has nvcc";
  return nullptr;
}

}  // namespace baton::kernels
