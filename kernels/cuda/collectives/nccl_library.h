// NCCL, loaded on first use so that programs start on machines without it.
#ifndef BATON_KERNELS_CUDA_COLLECTIVES_NCCL_LIBRARY_H_
#define BATON_KERNELS_CUDA_COLLECTIVES_NCCL_LIBRARY_H_

#include <nccl.h>

#include <string>

namespace baton::kernels::cuda {

struct NcclLibrary {
  std::string error;  // Unless it is empty, nothing else may be used.

  decltype(&ncclGetVersion) get_version = nullptr;
  decltype(&ncclGetErrorString) error_string = nullptr;
  decltype(&ncclGetUniqueId) get_unique_id = nullptr;
  decltype(&ncclCommInitRankConfig) init = nullptr;
  decltype(&ncclCommGetAsyncError) async_error = nullptr;
  decltype(&ncclCommAbort) abort = nullptr;
  decltype(&ncclGroupStart) group_start = nullptr;
  decltype(&ncclGroupEnd) group_end = nullptr;
  decltype(&ncclSend) send = nullptr;
  decltype(&ncclRecv) receive = nullptr;
};

// Any thread may call it. The library is never unloaded.
const NcclLibrary& Nccl();

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_COLLECTIVES_NCCL_LIBRARY_H_
