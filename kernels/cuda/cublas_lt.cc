#include "kernels/cuda/cublas_lt.h"

#include <dlfcn.h>

#include <cstdint>
#include <string>

namespace baton::kernels::cuda {
namespace {

// Algorithms that do not split sums use it only to schedule their tiles.
constexpr size_t kWorkspaceBytes = size_t{4} << 20;
constexpr size_t kSplitWorkspaceBytes = size_t{128} << 20;

size_t WorkspaceBytes(bool splits) {
  return splits ? kSplitWorkspaceBytes : kWorkspaceBytes;
}

}  // namespace

// Declares a member for cublasLt<name>.
#define BATON_ENTRY(name) \
  decltype(&cublasLt##name) name = Find<decltype(name)>("cublasLt" #name)

// The library is never unloaded.
struct CublasLt::Api {
  std::string error;  // Empty if every entry was found.
  void* library = Load();
  BATON_ENTRY(Create);
  BATON_ENTRY(Destroy);
  BATON_ENTRY(Matmul);
  BATON_ENTRY(MatmulAlgoConfigGetAttribute);
  BATON_ENTRY(MatmulAlgoGetHeuristic);
  BATON_ENTRY(MatmulDescInit_internal);
  BATON_ENTRY(MatmulDescSetAttribute);
  BATON_ENTRY(MatmulPreferenceInit_internal);
  BATON_ENTRY(MatmulPreferenceSetAttribute);
  BATON_ENTRY(MatrixLayoutInit_internal);

  void* Load() {
    const std::string name =
        "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR);
    std::string causes;
    for (const std::string& path : {name, BATON_CUDA_LIBRARY_DIR "/" + name}) {
      if (void* found = dlopen(path.c_str(), RTLD_NOW)) return found;
      causes += std::string("; ") + dlerror();
    }
    error = "cannot load " + name +
            ": install cuBLAS or add its folder to LD_LIBRARY_PATH" + causes;
    return nullptr;
  }

  template <typename Function>
  Function Find(const char* name) {
    if (library == nullptr) return nullptr;
    void* found = dlsym(library, name);
    if (found == nullptr) error = std::string("libcublasLt has no ") + name;
    return reinterpret_cast<Function>(found);
  }
};

#undef BATON_ENTRY

// The library is column-major, so it computes out^T = weights * x^T.
class CublasLt::Description {
 public:
  Description(const Api& api, const Product& product) {
    const auto lay_out = [&](cublasLtMatrixLayoutOpaque_t& layout,
                             const Rows& rows) {
      return api.MatrixLayoutInit_internal(
                 &layout, sizeof(layout),
                 rows.dtype == DType::kFloat32 ? CUDA_R_32F : CUDA_R_16BF,
                 rows.cols, rows.rows, rows.stride) == CUBLAS_STATUS_SUCCESS;
    };
    const cublasOperation_t transpose = CUBLAS_OP_T;
    valid = lay_out(weights, product.weights) && lay_out(x, product.x) &&
            lay_out(out, product.out.First(product.x.rows)) &&
            api.MatmulDescInit_internal(&operation, sizeof(operation),
                                        CUBLAS_COMPUTE_32F,
                                        CUDA_R_32F) == CUBLAS_STATUS_SUCCESS &&
            api.MatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_TRANSA,
                                       &transpose, sizeof(transpose)) ==
                CUBLAS_STATUS_SUCCESS;
  }

  cublasLtMatmulDescOpaque_t operation = {};
  cublasLtMatrixLayoutOpaque_t weights = {};
  cublasLtMatrixLayoutOpaque_t x = {};
  cublasLtMatrixLayoutOpaque_t out = {};
  bool valid = false;
};

std::unique_ptr<CublasLt> CublasLt::Open(Failure& failure) {
  static const Api api;
  if (!api.error.empty()) {
    failure.Set(api.error);
    return nullptr;
  }
  std::unique_ptr<CublasLt> library(new CublasLt(api));
  library->workspace_ = AllocateOnDevice(kWorkspaceBytes);
  const cublasStatus_t status = library->workspace_ == nullptr
                                    ? CUBLAS_STATUS_ALLOC_FAILED
                                    : api.Create(&library->handle_);
  if (status == CUBLAS_STATUS_SUCCESS) return library;
  failure.Set(status == CUBLAS_STATUS_ALLOC_FAILED
                  ? "out of GPU memory for cuBLASLt"
                  : "cublasLtCreate failed with status " +
                        std::to_string(status));
  return nullptr;
}

CublasLt::~CublasLt() {
  if (handle_ != nullptr) api_.Destroy(handle_);
}

void CublasLt::AllowSplits(Failure& failure) {
  if (splits_) return;
  splits_ = true;
  workspace_ = AllocateOnDevice(kSplitWorkspaceBytes);
  if (workspace_ == nullptr) failure.Set("out of GPU memory for cuBLASLt");
}

std::vector<Algorithm> CublasLt::Suggest(const Product& product,
                                         int count) const {
  Description what(api_, product);
  cublasLtMatmulPreferenceOpaque_t preference = {};
  bool valid = what.valid &&
               api_.MatmulPreferenceInit_internal(
                   &preference, sizeof(preference)) == CUBLAS_STATUS_SUCCESS;
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name,
                          auto value) {
    valid = valid && api_.MatmulPreferenceSetAttribute(&preference, name,
                                                       &value, sizeof(value)) ==
                         CUBLAS_STATUS_SUCCESS;
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
         uint64_t{WorkspaceBytes(splits_)});
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         splits_ ? CUBLASLT_REDUCTION_SCHEME_MASK
                 : CUBLASLT_REDUCTION_SCHEME_NONE);
  for (const auto alignment : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                               CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                               CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                               CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(alignment, uint32_t{kChunkBytes});
  }

  std::vector<cublasLtMatmulHeuristicResult_t> results(count);
  int found = 0;
  if (!valid || api_.MatmulAlgoGetHeuristic(
                    handle_, &what.operation, &what.weights, &what.x, &what.out,
                    &what.out, &preference, count, results.data(),
                    &found) != CUBLAS_STATUS_SUCCESS) {
    return {};
  }
  results.resize(found);

  std::vector<Algorithm> algorithms;
  for (const cublasLtMatmulHeuristicResult_t& result : results) {
    int32_t splits = -1;
    size_t written = 0;
    api_.MatmulAlgoConfigGetAttribute(&result.algo,
                                      CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits,
                                      sizeof(splits), &written);
    if (result.state == CUBLAS_STATUS_SUCCESS &&
        (splits_ || splits == 0 || splits == 1)) {
      algorithms.push_back(result.algo);
    }
  }
  return algorithms;
}

bool CublasLt::Run(const Algorithm& algorithm, const Product& product,
                   cudaStream_t stream) const {
  Description what(api_, product);
  const float one = 1;
  const float zero = 0;
  return what.valid &&
         api_.Matmul(handle_, &what.operation, &one, product.weights.data,
                     &what.weights, product.x.data, &what.x, &zero,
                     product.out.data, &what.out, product.out.data, &what.out,
                     &algorithm, workspace_.get(), WorkspaceBytes(splits_),
                     stream) == CUBLAS_STATUS_SUCCESS;
}

}  // namespace baton::kernels::cuda
