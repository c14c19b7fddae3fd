#include "kernels/tests/rig.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string_view>

#ifdef BATON_HAS_CPU_BACKEND
#include <hwy/targets.h>
#endif

namespace baton::kernels::test {
namespace {

std::unique_ptr<Device> Open(DeviceKind kind, [[maybe_unused]] int threads) {
#ifdef BATON_HAS_CPU_BACKEND
  if (kind == DeviceKind::kCpu) {
    if (const char* simd = std::getenv("BATON_TEST_SIMD")) {
      // Better targets have lower bits.
      hwy::DisableTargets(
          (std::string_view(simd) == "AVX2" ? HWY_AVX2 : HWY_SSSE3) - 1);
    }
    return OpenCpuDevice(threads);
  }
#endif
  std::string error = "this build has no such back end";
  auto device = kind == DeviceKind::kCuda ? OpenCudaDevice(0, error) : nullptr;
  if (device == nullptr) throw std::runtime_error(error);
  return device;
}

// Exact for zero and for normal numbers of at most 11 significant bits.
uint16_t ToFloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude =
      value == 0 ? 0 : ((bits & 0x7fffffff) >> 13) - (112 << 10);
  return (bits >> 16 & 0x8000) | magnitude;
}

}  // namespace

std::vector<Backend> Backends() {
  return {
#ifdef BATON_HAS_CPU_BACKEND
      {DeviceKind::kCpu, DType::kFloat32},
      {DeviceKind::kCpu, DType::kBFloat16},
#endif
      {DeviceKind::kCuda, DType::kBFloat16}};
}

std::string NameOf(const Backend& backend) {
  return (backend.kind == DeviceKind::kCpu ? "cpu_" : "cuda_") +
         std::string(kernels::NameOf(backend.dtype));
}

std::string Heads::Name() const {
  return std::to_string(q) + " query and " + std::to_string(kv) +
         " key heads of size " + std::to_string(dim);
}

Rig::Scope::~Scope() {
  rig_.Drain();
  rig_.buffers_.resize(kept_);
}

Rig::Rig(const Backend& backend, int threads)
    : backend_(backend), device_(Open(backend.kind, threads)) {}

Rig::~Rig() { Drain(); }

Workload Rig::WorkloadFor(const Heads& heads, int32_t vocab_size) const {
  return {.dtype = dtype(),
          .heads = {{heads.q, heads.kv, heads.dim}},
          .max_rows = 1024,
          .max_seqs = 128,
          .vocab_size = vocab_size};
}

bool Rig::Supports(const Heads& heads, int32_t vocab_size) const {
  const std::string cause =
      device_->Unsupported(WorkloadFor(heads, vocab_size));
  const bool usual_head =
      heads.dim == 64 || heads.dim == 128 || heads.dim == 256;
  // A device must not get through the suite by refusing its cases.
  if (!cause.empty() && (on_cpu() || (usual_head && vocab_size % 8 == 0))) {
    throw std::runtime_error("refused a workload it must run: " + cause);
  }
  return cause.empty();
}

void Rig::Prepare(const Heads& heads, int32_t vocab_size) {
  if (!device_->Prepare(WorkloadFor(heads, vocab_size))) {
    throw std::runtime_error("Prepare failed: " + device_->error());
  }
}

const Matrix& Rig::Load(const Tensor& weights,
                        const std::vector<DType>& parts) {
  std::vector<HostMatrix> host;
  for (size_t i = 0; i < parts.size(); ++i) {
    const int first = weights.rows * i / parts.size();
    const int rows = weights.rows * (i + 1) / parts.size() - first;
    const size_t count = static_cast<size_t>(rows) * weights.cols;
    std::vector<uint16_t> narrow(count);
    std::transform(weights[first], weights[first] + count, narrow.begin(),
                   parts[i] == DType::kFloat16 ? ToFloat16 : FloatToBFloat16);
    const size_t bytes = count * SizeOf(parts[i]);
    uint8_t* data = matrix_parts_.emplace_back(bytes + 1).data() + 1;
    if (parts[i] == DType::kFloat32) {
      std::memcpy(data, weights[first], bytes);
    } else {
      std::memcpy(data, narrow.data(), bytes);
    }
    host.push_back({data, parts[i], rows, weights.cols});
  }
  matrices_.push_back(device_->LoadMatrix(host, dtype()));
  if (matrices_.back() == nullptr) {
    throw std::runtime_error("LoadMatrix failed: " + device_->error());
  }
  return *matrices_.back();
}

Rows Rig::Shape(int rows, int cols, DType dtype) const {
  return {nullptr, dtype, rows, cols,
          on_cpu() ? cols + 3 : (cols + 7) / 8 * 8 + 8};
}

Rows Rig::PoisonedRows(int rows, int cols, DType dtype) {
  Rows result = Shape(rows, cols, dtype);
  result.data = PutBytes(nullptr, (rows + 1) * result.stride * SizeOf(dtype));
  return result;
}

Rows Rig::Put(const Tensor& tensor, DType dtype) {
  Rows result = Shape(tensor.rows, tensor.cols, dtype);
  const size_t stride = result.stride * SizeOf(dtype);
  std::vector<uint8_t> image((tensor.rows + 1) * stride, kPoison);
  for (int row = 0; row < tensor.rows; ++row) {
    Convert(tensor[row], DType::kFloat32, &image[row * stride], dtype,
            tensor.cols);
  }
  result.data = Put(image);
  return result;
}

Tensor Rig::Get(const Rows& rows) {
  const size_t stride = rows.stride * SizeOf(rows.dtype);
  const std::vector<uint8_t> image =
      Get(static_cast<const uint8_t*>(rows.data), (rows.rows + 1) * stride);
  Tensor tensor(rows.rows, rows.cols);
  for (int row = 0; row <= rows.rows; ++row) {
    size_t used = 0;
    if (row < rows.rows) {
      Convert(&image[row * stride], rows.dtype, tensor[row], DType::kFloat32,
              rows.cols);
      used = rows.cols * SizeOf(rows.dtype);
    }
    for (size_t i = used; i < stride; ++i) {
      if (image[row * stride + i] == kPoison) continue;
      throw std::runtime_error("a write at [" + std::to_string(row) + ", " +
                               std::to_string(i / SizeOf(rows.dtype)) +
                               "] is outside " + std::to_string(rows.rows) +
                               " x " + std::to_string(rows.cols));
    }
  }
  return tensor;
}

void* Rig::PutBytes(const void* from, size_t bytes) {
  void* data =
      buffers_.emplace_back(device_->Allocate(std::max<size_t>(bytes, 1)))
          .get();
  if (data == nullptr) {
    throw std::runtime_error("Allocate failed: " + device_->error());
  }
  if (bytes == 0) return data;
  const std::vector<uint8_t> poison(from == nullptr ? bytes : 0, kPoison);
  device_->Upload(from == nullptr ? poison.data() : from, data, bytes);
  return data;
}

void Rig::GetBytes(const void* from, void* to, size_t bytes) {
  const Scope scope(*this);
  void* host = buffers_.emplace_back(device_->AllocateHost(bytes)).get();
  if (host == nullptr) {
    throw std::runtime_error("AllocateHost failed: " + device_->error());
  }
  device_->Download(from, host, bytes);
  Sync();
  std::memcpy(to, host, bytes);
}

bool Rig::Drain() {
  return device_->Record()->Wait(std::chrono::seconds(120)) ==
         Event::State::kDone;
}

void Rig::Sync() {
  if (Drain()) return;
  const std::string error = device_->error();
  throw std::runtime_error(error.empty() ? "the device hangs" : error);
}

}  // namespace baton::kernels::test
