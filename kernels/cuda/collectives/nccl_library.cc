#include "kernels/cuda/collectives/nccl_library.h"

#include <dlfcn.h>

namespace baton::kernels::cuda {
namespace {

NcclLibrary Load() {
  void* handle = dlopen("libnccl.so.2", RTLD_NOW);
  if (handle == nullptr) {
    return {.error =
                dlerror() + std::string("; install NCCL, or add its folder to "
                                        "LD_LIBRARY_PATH")};
  }
  NcclLibrary library;
  const auto find = [&]<typename Function>(Function& function,
                                           const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    if (function == nullptr) {
      library.error = std::string("this NCCL is too old: it lacks ") + name;
    }
  };
  find(library.get_version, "ncclGetVersion");
  find(library.error_string, "ncclGetErrorString");
  find(library.get_unique_id, "ncclGetUniqueId");
  find(library.init, "ncclCommInitRankConfig");
  find(library.async_error, "ncclCommGetAsyncError");
  find(library.abort, "ncclCommAbort");
  find(library.group_start, "ncclGroupStart");
  find(library.group_end, "ncclGroupEnd");
  find(library.send, "ncclSend");
  find(library.receive, "ncclRecv");
  return library;
}

}  // namespace

const NcclLibrary& Nccl() {
  static const auto* const library = new NcclLibrary(Load());
  return *library;
}

}  // namespace baton::kernels::cuda
