// Checks the arguments of latent attention, and picks its kernels.
#include <string>
#include <utility>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/latent/kernels.h"
#include "kernels/cuda/matrix_store.h"
#include "kernels/latent_format.h"
#include "kernels/latent_ops.h"

namespace baton::kernels::cuda {
namespace {

std::string Refusal(const LatentShape& shape, Quantization quantization) {
  if (std::string cause = InvalidLatentShape(shape, quantization);
      !cause.empty()) {
    return cause;
  }
  struct Size {
    const char* key;
    int32_t value;
    int32_t limit;
  };
  for (const Size& size :
       {Size{"kv_lora_rank", shape.rank, kMaxLatentRank},
        {"qk_nope_head_dim", shape.nope_dim, INT32_MAX},
        {"qk_rope_head_dim", shape.rope_dim, kMaxLatentRopeDim},
        {"v_head_dim", shape.value_dim, INT32_MAX}}) {
    if (size.value % kChunk == 0 && size.value <= size.limit) continue;
    return std::string("on CUDA, ") + size.key + " must be " +
           (size.value > size.limit ? "at most " + std::to_string(size.limit)
                                    : "a multiple of 8") +
           ", not " + std::to_string(size.value);
  }
  return "";
}

bool Supports(const LatentCache& cache) {
  return cache.dtype == DType::kBFloat16 && IsAligned(cache.data) &&
         cache.page_stride_bytes % kChunkBytes == 0 &&
         Refusal({1, cache.rank, kChunk, cache.rope_dim, kChunk},
                 cache.quantization)
             .empty();
}

bool Supports(const LatentShape& shape, const Matrix& up) {
  return Refusal(shape, Quantization::kNone).empty() &&
         up.rows() == shape.heads * (shape.nope_dim + shape.value_dim) &&
         up.cols() == shape.rank;
}

bool Holds(const Rows& rows, int32_t count, int32_t cols) {
  return IsChunked(rows) && rows.rows >= count && rows.cols == cols;
}

class CudaLatentOps final : public LatentOps {
 public:
  explicit CudaLatentOps(Backend& backend) : backend_(backend) {}

  std::string Unsupported(const LatentShape& shape,
                          Quantization quantization) const override {
    return Refusal(shape, quantization);
  }

  size_t WorkspaceBytes(const LatentShape& shape,
                        int32_t max_rows) const override {
    return backend_.Ready() && IsTuned(shape.rank, shape.rope_dim)
               ? WarpgroupLatentWorkspaceBytes(backend_.queue, shape.heads,
                                               max_rows)
               : 0;
  }

  void Store(const Batch& batch, const LatentStoreArgs& args,
             const LatentCache& cache) override {
    const bool well_formed =
        Supports(cache) && IsAligned(args.norm) &&
        Holds(args.latents, batch.num_rows, cache.rank + cache.rope_dim);
    backend_.Run("Storing latents", well_formed, [&] {
      return LaunchStoreLatents(backend_.queue, batch, args, cache);
    });
  }

  void AbsorbQueries(const Batch& batch, const LatentShape& shape, Rows q,
                     const Matrix& up, const LatentRope& rope,
                     Rows out) override {
    const int32_t rows = batch.num_rows;
    const bool well_formed =
        Supports(shape, up) &&
        Holds(q, rows, shape.heads * (shape.nope_dim + shape.rope_dim)) &&
        Holds(out, rows, shape.heads * (shape.rank + shape.rope_dim));
    backend_.Run("AbsorbQueries", well_formed, [&] {
      const cudaError_t status =
          LaunchRotateLatentQueries(backend_.queue, batch, shape, q, rope, out);
      if (status != cudaSuccess) return status;
      return LaunchAbsorbQueries(backend_.queue, shape, q.First(rows),
                                 WeightsOf(up), out);
    });
  }

  void KeepOwnKeys(int32_t rows, const DealtSlots& dealt, int32_t* selection,
                   int32_t top_k, int32_t* counts) override {
    backend_.Run("KeepOwnKeys", true, [&] {
      return LaunchKeepOwnKeys(backend_.queue, rows, dealt, selection, top_k,
                               counts);
    });
  }

  void Attend(const Batch& batch, const LatentAttendArgs& args,
              const LatentCache& cache) override {
    const int32_t heads = Supports(cache) ? args.out.cols / cache.rank : 0;
    const bool well_formed =
        heads > 0 && args.scale > 0 &&
        (args.selection == nullptr || args.top_k > 0) &&
        Holds(args.q, batch.num_rows, heads * (cache.rank + cache.rope_dim)) &&
        Holds(args.out, batch.num_rows, heads * cache.rank);
    backend_.Run("Latent attention", well_formed, [&] {
      const Queue& queue = backend_.queue;
      if (batch.num_rows == 0) return cudaSuccess;
      const Batch own = InOwnSlots(batch, cache);
      if (!IsTuned(cache.rank, cache.rope_dim)) {
        return LaunchGeneralLatentAttention(queue, own, args, cache);
      }
      const size_t needed =
          WarpgroupLatentWorkspaceBytes(queue, heads, batch.num_rows);
      if (args.workspace_bytes < needed) {
        backend_.failure.Set("latent attention needs a workspace of " +
                             std::to_string(needed) + " bytes, not " +
                             std::to_string(args.workspace_bytes));
        return cudaErrorInvalidValue;
      }
      return LaunchWarpgroupLatentAttention(queue, own, args, cache);
    });
  }

  void ExpandValues(const LatentShape& shape, Rows x, const Matrix& up,
                    Rows out) override {
    const bool well_formed = Supports(shape, up) &&
                             Holds(x, x.rows, shape.heads * shape.rank) &&
                             Holds(out, x.rows, shape.heads * shape.value_dim);
    backend_.Run("ExpandValues", well_formed, [&] {
      return LaunchExpandValues(backend_.queue, shape, x, WeightsOf(up), out);
    });
  }

 private:
  bool IsTuned(int32_t rank, int32_t rope_dim) const {
    return backend_.queue.warpgroups && rank == kTunedRank &&
           rope_dim == kTunedRopeDim;
  }

  Backend& backend_;
};

}  // namespace

std::unique_ptr<LatentOps> MakeLatentOps(Backend& backend) {
  return std::make_unique<CudaLatentOps>(backend);
}

}  // namespace baton::kernels::cuda
