// The CUDA Device: checks each call's arguments and passes it on.
#include "kernels/device.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "kernels/block_sparse_ops.h"
#include "kernels/collective_ops.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_decode.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/cublas_lt.h"
#include "kernels/cuda/gemm_few_rows.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/matrix_store.h"
#include "kernels/cuda/page_mover.h"
#include "kernels/cuda/runtime.h"
#include "kernels/cuda/stream_objects.h"
#include "kernels/cuda/upload_ring.h"
#include "kernels/expert_ops.h"
#include "kernels/indexer_ops.h"
#include "kernels/latent_ops.h"
#include "kernels/rowwise_ops.h"
#include "kernels/speculation_ops.h"
#include "kernels/vision_ops.h"

namespace baton::kernels {
namespace cuda {
namespace {

// Shared by split attention, biased products and penalised logits.
constexpr size_t kScratchBytes = size_t{96} << 20;
// The scratch memory must hold a row of logits.
constexpr int32_t kMaxVocabulary = 1 << 23;
constexpr int kUploadSlabs = 8;

bool IsWellFormed(const RopeArgs& args, const KvCache& cache) {
  return IsChunked(args.qkv) && PagedAttention::Supports(cache) &&
         IsAligned(args.q_norm) && IsAligned(args.k_norm) &&
         IsAligned(args.rotations) &&
         SupportsRotaryDim(args.rotary_dim, cache.head_dim);
}

class CudaDevice final : public Device {
 public:
  // Check error() before any other call.
  explicit CudaDevice(int index) {
    queue_.device = index;
    if (!backend_.Ready() || !Describe()) return;
    stream_ = CreateStream(/*urgent=*/false, failure_);
    queue_.stream = stream_.get();
    multiplier_ = std::make_unique<Multiplier>(CublasLt::Open(failure_));
    uploads_ =
        std::make_unique<UploadRing>(queue_.stream, kUploadSlabs, failure_);
    mover_ = std::make_unique<PageMover>(queue_, failure_);
  }

  ~CudaDevice() override {
    if (stream_ != nullptr) cudaStreamSynchronize(queue_.stream);
  }

  const DeviceInfo& info() const override { return info_; }
  std::string error() const override { return failure_.message(); }
  void BindThread() override { backend_.Ready(); }

  MemoryInfo memory() const override {
    MemoryInfo memory;
    if (backend_.Ready()) {
      Check(cudaMemGetInfo(&memory.free, &memory.total), "measuring memory");
    }
    return memory;
  }

  Buffer Allocate(size_t bytes) override {
    BindThread();
    return AllocateOnDevice(bytes);
  }

  Buffer AllocateHost(size_t bytes) override {
    BindThread();
    return AllocatePinned(bytes);
  }

  std::unique_ptr<Matrix> LoadMatrix(std::span<const HostMatrix> parts,
                                     DType dtype) override {
    return backend_.Ready() ? backend_.matrices.Load(parts, dtype) : nullptr;
  }

  std::string Unsupported(const Workload& workload) const override {
    const std::string needs = "the CUDA back end needs ";
    if (workload.dtype != DType::kBFloat16) {
      return needs + "dtype bfloat16, not " +
             std::string(NameOf(workload.dtype));
    }
    for (const HeadShape& heads : workload.heads) {
      if (!PagedAttention::SupportsHeadDim(heads.head_dim)) {
        return needs + "a head size of 64, 128, 256 or 512, not " +
               std::to_string(heads.head_dim);
      }
      if (PartsOfHead(heads.head_dim) > 1 &&
          queue_.max_shared_bytes < kWideHeadSharedBytes) {
        return needs + std::to_string(kWideHeadSharedBytes >> 10) +
               " KiB of shared memory for heads of " +
               std::to_string(heads.head_dim) + ", and " + info_.name +
               " has " + std::to_string(queue_.max_shared_bytes >> 10);
      }
      if (!SupportsRotaryDim(heads.rotary_dim, heads.head_dim)) {
        return needs +
               "the rotated part of a head to be a multiple of 16 and at "
               "most " +
               std::to_string(heads.head_dim) + ", not " +
               std::to_string(heads.rotary_dim);
      }
      if (heads.kv_heads <= 0 || heads.q_heads <= 0 ||
          heads.q_heads % heads.kv_heads != 0) {
        return needs + "query heads that are a multiple of the " +
               std::to_string(heads.kv_heads) + " KV heads, not " +
               std::to_string(heads.q_heads);
      }
    }
    if (workload.vocab_size > kMaxVocabulary) {
      return needs + "a vocabulary of at most " +
             std::to_string(kMaxVocabulary) + ", not " +
             std::to_string(workload.vocab_size);
    }
    return "";
  }

  bool Prepare(const Workload& workload) override {
    if (!backend_.Ready()) return false;
    if (std::string why = Unsupported(workload); !why.empty()) {
      return failure_.Set(std::move(why));
    }
    if (scratch_ == nullptr) scratch_ = AllocateOnDevice(kScratchBytes);
    if (norm_counters_ == nullptr) {
      norm_counters_ = AllocateOnDevice(sizeof(NormCounters));
    }
    if (scratch_ == nullptr || norm_counters_ == nullptr) {
      return failure_.Set("out of GPU memory for the kernels' workspace");
    }
    Check(cudaMemsetAsync(norm_counters_.get(), 0, sizeof(NormCounters),
                          queue_.stream),
          "clearing the norm's counters");
    backend_.scratch = {scratch_.get(), kScratchBytes};
    Check(attention_.Prepare(workload, backend_.scratch),
          "preparing attention");
    Check(decode_attention_.Prepare(queue_, workload, backend_.scratch),
          "preparing attention");
    multiplier_->Prepare(queue_, backend_.matrices.FinishLoading(), workload,
                         backend_.scratch, failure_);
    return failure_.ok();
  }

  void Upload(const void* from, void* to, size_t bytes) override {
    if (ReadyOutsideGraph("Upload")) uploads_->Upload(from, to, bytes);
  }

  void Download(const void* from, void* to, size_t bytes) override {
    if (!ReadyOutsideGraph("Download")) return;
    Check(
        cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, queue_.stream),
        "copying from the GPU");
  }

  std::unique_ptr<Event> Record() override {
    return std::make_unique<CudaEvent>(
        RecordEvent("Record", cudaEventDisableTiming), failure_);
  }

  std::unique_ptr<Timestamp> Stamp() override {
    return std::make_unique<CudaTimestamp>(
        RecordEvent("Stamp", cudaEventDefault));
  }

  std::unique_ptr<Graph> Capture(const std::function<void()>& body) override {
    if (!backend_.Ready()) return nullptr;
    OwnedExecutable executable = CaptureStream(queue_.stream, failure_, [&] {
      ++backend_.batches;
      capturing_ = true;
      body();
      capturing_ = false;
      ++backend_.batches;
    });
    // Or the first launch would pay for the upload.
    if (executable == nullptr ||
        !Check(cudaGraphUpload(executable.get(), queue_.stream),
               "uploading a graph")) {
      return nullptr;
    }
    return std::make_unique<CudaGraph>(
        executable.release(), [this](cudaGraphExec_t ready) {
          if (!backend_.Ready()) return;
          ++backend_.batches;
          Check(cudaGraphLaunch(ready, queue_.stream), "launching a graph");
        });
  }

  bool ChecksumPages(const PageSlices& slices,
                     std::span<uint64_t> sums) override {
    return backend_.Ready() && mover_->Checksum(slices, sums);
  }

  bool CopyPages(const PageSlices& from, const PageSlices& to) override {
    return backend_.Ready() && mover_->Copy(from, to);
  }

  ExpertOps& experts() override { return *experts_; }
  LatentOps& latent() override { return *latent_; }
  IndexerOps& indexer() override { return *indexer_; }
  BlockSparseOps& block_sparse() override { return *block_sparse_; }
  RowwiseOps& rowwise() override { return *rowwise_; }
  SpeculationOps& speculation() override { return *speculation_; }
  VisionOps& vision() override { return *vision_; }
  CollectiveOps& collectives() override { return *collectives_; }

  void Scatter(const Patch* patches, int32_t count, int32_t* target) override {
    backend_.Run("Scatter", true,
                 [&] { return LaunchScatter(queue_, patches, count, target); });
  }

  void BeginStep(const Batch& batch) override {
    ++backend_.batches;
    backend_.Run("BeginStep", true,
                 [&] { return LaunchBeginStep(queue_, batch); });
  }

  void Embed(const Batch& batch, const Matrix& embeddings, Rows out) override {
    backend_.Run("Embed", IsChunked(out), [&] {
      return LaunchEmbed(queue_, batch, WeightsOf(embeddings), out);
    });
  }

  void AddRmsNorm(Rows delta, Rows residual, const float* weight, float eps,
                  Rows out) override {
    if (residual.cols > kMaxNormWidth) {
      failure_.Set("the CUDA back end norms a hidden size of at most " +
                   std::to_string(kMaxNormWidth) + ", not " +
                   std::to_string(residual.cols));
    }
    backend_.Run("AddRmsNorm",
                 (delta.data == nullptr || IsChunked(delta)) &&
                     IsChunked(residual) && IsAligned(weight) && IsChunked(out),
                 [&] {
                   return LaunchAddRmsNorm(queue_, delta, residual, weight, eps,
                                           out);
                 });
  }

  void MatMul(Rows x, const Matrix& weights, const float* bias,
              Rows out) override {
    backend_.Run("MatMul", IsChunked(x), [&] {
      return multiplier_->Run(queue_, weights, {x, {}, out, bias}, {});
    });
  }

  void GatedMatMul(Rows x, const Matrix& weights, const float* bias,
                   Rows scratch, Rows out, const Gating& gating) override {
    backend_.Run("GatedMatMul", IsChunked(x), [&] {
      return multiplier_->Run(
          queue_, weights, {x, {}, out, bias, /*gated=*/true, gating}, scratch);
    });
  }

  void NormAndMatMul(const NormArgs& norm, const Matrix& weights,
                     const float* bias, Rows out) override {
    if (!NormInProduct(norm, weights, {norm.residual, {}, out, bias})) {
      Device::NormAndMatMul(norm, weights, bias, out);
    }
  }

  void NormAndGatedMatMul(const NormArgs& norm, const Matrix& weights,
                          const float* bias, Rows scratch, Rows out,
                          const Gating& gating) override {
    if (!NormInProduct(
            norm, weights,
            {norm.residual, {}, out, bias, /*gated=*/true, gating})) {
      Device::NormAndGatedMatMul(norm, weights, bias, scratch, out, gating);
    }
  }

  void RopeAndStore(const Batch& batch, const RopeArgs& args,
                    const KvCache& cache) override {
    backend_.Run("RopeAndStore", IsWellFormed(args, cache), [&] {
      return LaunchRopeAndStore(queue_, batch, args, cache);
    });
  }

  void Attention(const Batch& batch, Rows q, const KvCache& cache, float scale,
                 Rows out, Rows log_sums) override {
    backend_.Run(
        "Attention",
        IsChunked(q) && PagedAttention::Supports(cache) && IsChunked(out), [&] {
          if (IsDecoding(batch, q.cols / cache.head_dim, cache, log_sums)) {
            return decode_attention_.Run(backend_, batch, q, cache, scale, out);
          }
          return attention_.Run(backend_, batch, q, cache, scale, out,
                                log_sums);
        });
  }

  void RopeAndAttend(const Batch& batch, const RopeArgs& args,
                     const KvCache& cache, float scale, Rows out,
                     Rows log_sums) override {
    if (args.projected == Projected::kNothing ||
        !IsDecoding(batch, args.q_heads, cache, log_sums)) {
      Device::RopeAndAttend(batch, args, cache, scale, out, log_sums);
      return;
    }
    backend_.Run("RopeAndAttend", IsWellFormed(args, cache) && IsChunked(out),
                 [&] {
                   return decode_attention_.Run(backend_, batch, args, cache,
                                                scale, out);
                 });
  }

  void GatherRows(Rows from, const int32_t* indices, Rows out) override {
    backend_.Run("GatherRows", IsChunked(from) && IsChunked(out),
                 [&] { return LaunchGatherRows(queue_, from, indices, out); });
  }

  void Sample(const Batch& batch, const SampleArgs& args) override {
    backend_.Run("Sample", IsAligned(args.logits), [&] {
      return LaunchSample(queue_, batch, args, backend_.scratch);
    });
  }

 private:
  bool Check(cudaError_t status, std::string_view what) const {
    return failure_.Check(status, what);
  }

  bool IsDecoding(const Batch& batch, int q_heads, const KvCache& cache,
                  Rows log_sums) const {
    const int most = DecodeAttention::MaxRows(queue_, cache, q_heads, log_sums);
    return most > 0 && batch.max_seq_rows <= most;
  }

  // False, with nothing queued, unless one kernel can do both.
  bool NormInProduct(const NormArgs& norm, const Matrix& weights,
                     Product product) {
    const std::span<const Band> bands = BandsOf(weights);
    if (bands.size() != 1 || bands[0].is_quantized()) return false;
    product.weights = bands[0].plain;
    if (norm_counters_ == nullptr ||
        !SuitsNormAndFewRows(queue_, norm, product))
      return false;
    backend_.Run("NormAndMatMul", true, [&] {
      return LaunchNormAndFewRows(
          queue_, norm, product,
          static_cast<NormCounters*>(norm_counters_.get()));
    });
    return true;
  }

  // A captured upload would replay whatever the ring then held.
  bool ReadyOutsideGraph(std::string_view call) const {
    if (capturing_) failure_.Set(std::string(call) + " cannot be captured");
    return backend_.Ready();
  }

  // Null after a failure.
  OwnedEvent RecordEvent(std::string_view call, unsigned flags) {
    OwnedEvent event;
    if (ReadyOutsideGraph(call)) event = CreateEvent(flags, failure_);
    if (event != nullptr) {
      Check(cudaEventRecord(event.get(), queue_.stream), "recording an event");
    }
    return event;
  }

  bool Describe() {
    cudaDeviceProp properties = {};
    if (!Check(cudaGetDeviceProperties(&properties, queue_.device),
               "reading the GPU's properties")) {
      return false;
    }
    const std::string capability =
        std::to_string(properties.major * 10 + properties.minor);
    info_ = {.kind = DeviceKind::kCuda,
             .name = "cuda:" + std::to_string(queue_.device) + " (" +
                     properties.name + ")",
             .numerics = "cuda/sm_" + capability};
    if (properties.major < 8) {
      return failure_.Set(info_.name + " is sm_" + capability +
                          "; the CUDA back end needs sm_80 or later");
    }
    if (!Check(FindKernelImage(queue_),
               "loading kernels built with "
               "BATON_CUDA_ARCHITECTURES=" BATON_CUDA_ARCHITECTURES " on " +
                   info_.name + ", which is sm_" + capability)) {
      return false;
    }
    queue_.multiprocessors = properties.multiProcessorCount;
    queue_.max_shared_bytes =
        static_cast<int>(properties.sharedMemPerBlockOptin);
    return true;
  }

  Backend backend_;
  Failure& failure_ = backend_.failure;
  Queue& queue_ = backend_.queue;
  DeviceInfo& info_ = backend_.info;
  OwnedStream stream_;
  bool capturing_ = false;
  Buffer scratch_;
  Buffer norm_counters_;
  PagedAttention attention_;
  DecodeAttention decode_attention_;
  std::unique_ptr<Multiplier> multiplier_;
  std::unique_ptr<UploadRing> uploads_;
  std::unique_ptr<PageMover> mover_;
  const std::unique_ptr<ExpertOps> experts_ = MakeExpertOps(backend_);
  const std::unique_ptr<LatentOps> latent_ = MakeLatentOps(backend_);
  const std::unique_ptr<IndexerOps> indexer_ = MakeIndexerOps(backend_);
  const std::unique_ptr<BlockSparseOps> block_sparse_ =
      MakeBlockSparseOps(backend_);
  const std::unique_ptr<RowwiseOps> rowwise_ = MakeRowwiseOps(backend_);
  const std::unique_ptr<SpeculationOps> speculation_ =
      MakeSpeculationOps(backend_);
  const std::unique_ptr<VisionOps> vision_ = MakeVisionOps(backend_);
  const std::unique_ptr<CollectiveOps> collectives_ =
      MakeCollectiveOps(backend_);
};

}  // namespace
}  // namespace cuda

int CountCudaDevices() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::unique_ptr<Device> OpenCudaDevice(int index, std::string& error) {
  cuda::Failure failure;
  int count = 0;
  if (!failure.Check(cudaGetDeviceCount(&count),
                     "no usable NVIDIA driver or GPU")) {
    error = failure.message();
    return nullptr;
  }
  if (index < 0 || index >= count) {
    error = "there is no GPU " + std::to_string(index) + " among the " +
            std::to_string(count) + " visible";
    return nullptr;
  }
  auto device = std::make_unique<cuda::CudaDevice>(index);
  error = device->error();
  return error.empty() ? std::move(device) : nullptr;
}

}  // namespace baton::kernels
