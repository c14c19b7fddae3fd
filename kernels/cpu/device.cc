// The CPU as a Device: every call becomes work on a Stream.
#include "kernels/device.h"

#include <cstring>
#include <utility>
#include <vector>

#include "kernels/block_sparse_ops.h"
#include "kernels/collective_ops.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/host_limits.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/stream.h"
#include "kernels/expert_ops.h"
#include "kernels/indexer_ops.h"
#include "kernels/latent_ops.h"
#include "kernels/portable.h"
#include "kernels/rowwise_ops.h"
#include "kernels/speculation_ops.h"
#include "kernels/vision_ops.h"

namespace baton::kernels {
namespace cpu {
namespace {

class CpuEvent final : public Event {
 public:
  explicit CpuEvent(Stream& stream) : stream_(stream), mark_(stream.Mark()) {}

  State Wait(std::chrono::microseconds timeout) override {
    return stream_.Wait(mark_, timeout);
  }

 private:
  Stream& stream_;
  uint64_t mark_;
};

class CpuTimestamp final : public Timestamp {
 public:
  explicit CpuTimestamp(Stream& stream) {
    stream.Push([time = time_] { *time = Clock::now(); });
  }

  double SecondsSince(const Timestamp& earlier) const override {
    return std::chrono::duration<double>(
               *time_ - *static_cast<const CpuTimestamp&>(earlier).time_)
        .count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  // The stream may get there after this has gone.
  std::shared_ptr<Clock::time_point> time_ =
      std::make_shared<Clock::time_point>();
};

class CpuGraph final : public Graph {
 public:
  CpuGraph(Stream& stream, std::shared_ptr<const Recording> recording)
      : stream_(stream), recording_(std::move(recording)) {}

  void Launch() override {
    stream_.Push([recording = recording_] {
      for (const Stream::Work& work : *recording) work();
    });
  }

 private:
  Stream& stream_;
  // Shared with queued launches, which may outlive the graph.
  std::shared_ptr<const Recording> recording_;
};

const CpuMatrix& Own(const Matrix& matrix) {
  return static_cast<const CpuMatrix&>(matrix);
}

std::byte* SliceAt(const PageSlices& slices, size_t index) {
  return static_cast<std::byte*>(slices.base) +
         slices.pages[index] * slices.stride;
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : backend_(threads) {
    const std::string simd = SimdName();
    const int started = backend_.context.pool.threads();
    info_ = {.kind = DeviceKind::kCpu,
             .name = "cpu (" + simd + ", " + std::to_string(started) +
                     (started == 1 ? " thread)" : " threads)"),
             .numerics = "cpu/" + simd};
  }

  const DeviceInfo& info() const override { return info_; }
  MemoryInfo memory() const override { return UsableMemory(); }
  std::string error() const override { return backend_.stream.error(); }
  void BindThread() override {}

  Buffer Allocate(size_t bytes) override {
    // The system might promise it, and kill the process once it is used.
    return bytes > total_memory_ ? nullptr : AllocateLazily(bytes);
  }
  Buffer AllocateHost(size_t bytes) override { return Allocate(bytes); }

  std::unique_ptr<Matrix> LoadMatrix(std::span<const HostMatrix> parts,
                                     DType dtype) override {
    std::string error;
    std::unique_ptr<Matrix> matrix = CpuMatrix::Load(parts, dtype, error);
    if (matrix == nullptr) backend_.stream.Fail(error);
    return matrix;
  }

  std::string Unsupported(const Workload& workload) const override {
    if (workload.dtype == DType::kFloat16) {
      return "the CPU computes in float32 or bfloat16, not float16";
    }
    for (const HeadShape& heads : workload.heads) {
      if (heads.head_dim <= 0 || heads.head_dim % 2 != 0) {
        return "the head size must be even and positive, not " +
               std::to_string(heads.head_dim);
      }
      if (heads.rotary_dim % 2 != 0 || heads.rotary_dim > heads.head_dim) {
        return "the rotated part of a head must be even and at most " +
               std::to_string(heads.head_dim) + ", not " +
               std::to_string(heads.rotary_dim);
      }
      if (heads.kv_heads <= 0 || heads.q_heads <= 0 ||
          heads.q_heads % heads.kv_heads != 0) {
        return std::to_string(heads.q_heads) +
               " query heads cannot be shared equally among " +
               std::to_string(heads.kv_heads) + " key heads";
      }
    }
    return "";
  }

  bool Prepare(const Workload& workload) override {
    const std::string cause = Unsupported(workload);
    if (!cause.empty()) backend_.stream.Fail(cause);
    return error().empty();
  }

  void Upload(const void* from, void* to, size_t bytes) override {
    if (bytes == 0 || !OutsideCapture("Upload")) return;
    const auto* first = static_cast<const std::byte*>(from);
    backend_.stream.Push([copy = std::vector(first, first + bytes), to] {
      std::memcpy(to, copy.data(), copy.size());
    });
  }

  void Download(const void* from, void* to, size_t bytes) override {
    if (bytes == 0 || !OutsideCapture("Download")) return;
    backend_.stream.Push([=] { std::memcpy(to, from, bytes); });
  }

  std::unique_ptr<Event> Record() override {
    OutsideCapture("Record");
    return std::make_unique<CpuEvent>(backend_.stream);
  }

  std::unique_ptr<Timestamp> Stamp() override {
    OutsideCapture("Stamp");
    return std::make_unique<CpuTimestamp>(backend_.stream);
  }

  std::unique_ptr<Graph> Capture(const std::function<void()>& body) override {
    if (!OutsideCapture("Capture")) return nullptr;
    backend_.recording = std::make_shared<Recording>();
    body();
    auto graph = std::make_unique<CpuGraph>(
        backend_.stream, std::exchange(backend_.recording, nullptr));
    return error().empty() ? std::move(graph) : nullptr;
  }

  bool ChecksumPages(const PageSlices& slices,
                     std::span<uint64_t> sums) override {
    for (size_t i = 0; i < slices.pages.size(); ++i) {
      const std::byte* slice = SliceAt(slices, i);
      uint64_t sum = 0;
      for (size_t index = 0; index < slices.bytes / sizeof(sum); ++index) {
        uint64_t word;
        std::memcpy(&word, slice + index * sizeof(word), sizeof(word));
        sum += ChecksumTerm(word, index);
      }
      sums[i] = sum;
    }
    return error().empty();
  }

  bool CopyPages(const PageSlices& from, const PageSlices& to) override {
    for (size_t i = 0; i < from.pages.size(); ++i) {
      std::memcpy(SliceAt(to, i), SliceAt(from, i), from.bytes);
    }
    return error().empty();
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
    backend_.Queue([=] {
      for (const Patch& patch : std::span(patches, count)) {
        target[patch.index] = patch.value;
      }
    });
  }

  void BeginStep(const Batch& batch) override {
    backend_.Queue([=] { cpu::BeginStep(batch); });
  }

  void Embed(const Batch& batch, const Matrix& embeddings, Rows out) override {
    backend_.Queue(
        [=, &embeddings] { cpu::Embed(batch, Own(embeddings), out); });
  }

  void AddRmsNorm(Rows delta, Rows residual, const float* weight, float eps,
                  Rows out) override {
    backend_.Queue([=, this] {
      cpu::AddRmsNorm(backend_.context, delta, residual, weight, eps, out);
    });
  }

  void MatMul(Rows x, const Matrix& weights, const float* bias,
              Rows out) override {
    backend_.Queue([=, this, &weights] {
      cpu::MatMul(backend_.context, x, Own(weights), bias, out);
    });
  }

  void GatedMatMul(Rows x, const Matrix& weights, const float* bias,
                   Rows /*scratch*/, Rows out, const Gating& gating) override {
    backend_.Queue([=, this, &weights] {
      cpu::GatedMatMul(backend_.context, x, Own(weights), bias, gating, out);
    });
  }

  void RopeAndStore(const Batch& batch, const RopeArgs& args,
                    const KvCache& cache) override {
    backend_.Queue(
        [=, this] { cpu::RopeAndStore(backend_.context, batch, args, cache); });
  }

  void Attention(const Batch& batch, Rows q, const KvCache& cache, float scale,
                 Rows out, Rows log_sums) override {
    backend_.Queue([=, this] {
      cpu::Attention(backend_.context, batch, q, cache, scale, out, log_sums);
    });
  }

  void GatherRows(Rows from, const int32_t* indices, Rows out) override {
    backend_.Queue([=] { cpu::GatherRows(from, indices, out); });
  }

  void Sample(const Batch& batch, const SampleArgs& args) override {
    backend_.Queue([=, this] { cpu::Sample(backend_.context, batch, args); });
  }

 private:
  // A graph holds only ops. Anything else would not replay on a GPU either.
  bool OutsideCapture(const char* call) {
    if (backend_.recording == nullptr) return true;
    backend_.stream.Fail(std::string(call) +
                         " was called while capturing a graph");
    return false;
  }

  DeviceInfo info_;
  const size_t total_memory_ = UsableMemory().total;
  Backend backend_;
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
}  // namespace cpu

std::unique_ptr<Device> OpenCpuDevice(int threads) {
  return std::make_unique<cpu::CpuDevice>(threads > 0 ? threads
                                                      : cpu::UsableCores());
}

}  // namespace baton::kernels
