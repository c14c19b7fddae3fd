// A CPU or a GPU: memory, one in-order stream of work, and the ops.
//
// One thread at a time may use a Device, except where noted. It outlives
// everything it returns. A failure is sticky: later work is dropped, events
// report kFailed, and error() says why. This folder does not use absl::Status
// so that it builds with a compiler alone.
#ifndef BATON_KERNELS_DEVICE_H_
#define BATON_KERNELS_DEVICE_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/dtype.h"
#include "kernels/host_matrix.h"
#include "kernels/ops.h"

namespace baton::kernels {

enum class DeviceKind : uint8_t { kCpu, kCuda };

struct DeviceInfo {
  DeviceKind kind = DeviceKind::kCpu;
  std::string name;  // For people: "cuda:0 (NVIDIA H200)".
  // Devices that agree on this give the same bits: "cuda/sm_90", "cpu/AVX2".
  std::string numerics;
};

struct MemoryInfo {
  size_t total = 0;
  size_t free = 0;
};

// Owns an allocation, aligned to at least 256 bytes; null if it failed. Work
// that uses it must have finished before it is destroyed.
using Buffer = std::unique_ptr<void, std::function<void(void*)>>;

// The same `bytes` bytes of several pages: slice i starts at
// base + pages[i] * stride. Addresses and sizes are multiples of 16. `base` is
// device memory, a peer's that is mapped here, or from AllocateHost; `pages` is
// ordinary host memory.
struct PageSlices {
  void* base = nullptr;
  size_t stride = 0;
  size_t bytes = 0;
  std::span<const int32_t> pages;
};

// A point in the stream.
class Event {
 public:
  enum class State : uint8_t { kPending, kDone, kFailed };
  virtual ~Event() = default;
  // Returns kPending if the stream has not got there within `timeout`.
  virtual State Wait(std::chrono::microseconds timeout) = 0;
};

// The device's own time at a point in the stream.
class Timestamp {
 public:
  virtual ~Timestamp() = default;
  // Both are from one device, and an Event after both is done.
  virtual double SecondsSince(const Timestamp& earlier) const = 0;
};

// A recorded series of ops, replayed with the same pointers and sizes.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void Launch() = 0;
};

// The heads of one grouped-query attention.
struct HeadShape {
  int32_t q_heads = 0;
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  int32_t rotary_dim = 0;  // As in RopeArgs.
};

// The sizes that a device must be able to run.
struct Workload {
  DType dtype = DType::kFloat32;
  std::vector<HeadShape> heads;  // Of the model and its drafter; may be empty.
  int32_t max_rows = 0;          // In a batch.
  int32_t max_seqs = 0;          // In a batch.
  int32_t vocab_size = 0;
  // Only a benchmark clears this, to learn what row invariance costs: products
  // may then sum in whichever order is fastest.
  bool row_invariant = true;
};

class Device : public Ops {
 public:
  virtual const DeviceInfo& info() const = 0;
  virtual MemoryInfo memory() const = 0;
  // The first failure, or empty. Any thread may call it.
  virtual std::string error() const = 0;

  // Makes this device the calling thread's current one, for libraries such as
  // UCX that use its memory. Any thread may call it.
  virtual void BindThread() = 0;

  // Contents are unspecified. Running out of memory is not a sticky failure.
  virtual Buffer Allocate(size_t bytes) = 0;
  // Host memory that Download can write to. Any thread may call it.
  virtual Buffer AllocateHost(size_t bytes) = 0;

  // Stacks `parts`, which have equal widths, into one matrix for activations
  // of type `dtype`. The device may go on reading the parts in place, so they
  // must outlive the result, unless they own their memory. Each IsLoadable,
  // and only MatMul and GatedMatMul take a matrix with a quantised one. Null,
  // with error() set, on failure.
  virtual std::unique_ptr<Matrix> LoadMatrix(std::span<const HostMatrix> parts,
                                             DType dtype) = 0;

  // Why this device cannot run `workload`, naming the value; or empty.
  virtual std::string Unsupported(const Workload& workload) const = 0;
  // Allocates workspace and chooses algorithms for the matrices loaded so
  // far. Comes after loading and before any op. False, with error() set, on
  // failure.
  virtual bool Prepare(const Workload& workload) = 0;

  // In stream order. `from` may be reused as soon as Upload returns.
  virtual void Upload(const void* from, void* to, size_t bytes) = 0;
  // In stream order. `to` is from AllocateHost, and valid after a later event.
  virtual void Download(const void* from, void* to, size_t bytes) = 0;
  virtual std::unique_ptr<Event> Record() = 0;
  virtual std::unique_ptr<Timestamp> Stamp() = 0;

  // Records, without running them, the Ops calls that `body` makes. Null, with
  // error() set, on failure.
  virtual std::unique_ptr<Graph> Capture(const std::function<void()>& body) = 0;

  // These two block, run beside the stream, and may be called from any thread.
  // False on failure.
  //
  // Sets sums[i] to the checksum (portable.h) of slice i.
  virtual bool ChecksumPages(const PageSlices& slices,
                             std::span<uint64_t> sums) = 0;
  // Copies each slice of `from` to the matching one of `to`, in one operation.
  virtual bool CopyPages(const PageSlices& from, const PageSlices& to) = 0;
};

// `threads` of 0 means one for each core that the process may use.
std::unique_ptr<Device> OpenCpuDevice(int threads);

// 0 without a driver, without a GPU, or in a build without CUDA.
int CountCudaDevices();
// Null, with the cause in `error`, on failure.
std::unique_ptr<Device> OpenCudaDevice(int index, std::string& error);

}  // namespace baton::kernels

#endif  // BATON_KERNELS_DEVICE_H_
