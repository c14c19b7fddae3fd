// Messages in memory that a host's ranks share. It has no name in any file
// system, so nothing stays behind however they end.
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstring>
#include <filesystem>
#include <random>
#include <stdexcept>

#include "kernels/cpu/collectives/carrier.h"
#include "kernels/cpu/host_limits.h"
#include "kernels/cpu/stream.h"

namespace baton::kernels::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// About what sleeping and waking would cost.
constexpr std::chrono::microseconds kLongestSpin(30);
constexpr std::chrono::milliseconds kNap(20);

struct alignas(4096) Header {
  std::atomic<uint32_t> arrivals;  // Of all ranks in all rounds. It wraps.
  std::atomic<uint32_t> rounds[kMaxRanks];
};

size_t SegmentBytes(const Peers& peers, const LinkOptions& options) {
  return sizeof(Header) + options.slot_bytes * 2 * peers.size() * peers.size();
}

// Rounds use two sets of slots in turn. A rank that begins round n + 2 has seen
// every other arrive in round n + 1, and so finish reading round n.
class SharedMemory final : public Carrier {
 public:
  SharedMemory(void* memory, const Peers& peers, const LinkOptions& options,
               const Stream& stream)
      : header_(static_cast<Header*>(memory)),
        bytes_(SegmentBytes(peers, options)),
        rank_(peers.rank()),
        size_(peers.size()),
        options_(options),
        stream_(stream),
        spins_(size_ <= UsableCores()) {}
  ~SharedMemory() override { munmap(header_, bytes_); }

  std::string_view name() const override { return "shared memory"; }

  std::byte* Outbox(int32_t rank, size_t) override {
    return Slot(round_ + 1, rank_, rank);
  }
  const std::byte* Inbox(int32_t rank, size_t) override {
    return Slot(round_, rank, rank_);
  }

  void Deliver() override {
    header_->rounds[rank_] = ++round_;
    const uint32_t all = round_ * size_;
    if (++header_->arrivals == all) return Futex(FUTEX_WAKE, INT_MAX, nullptr);

    const Clock::time_point spin_until = Clock::now() + kLongestSpin;
    // Naps are counted, so that a pause of this process blames no other.
    for (std::chrono::milliseconds slept(0);;) {
      const uint32_t seen = header_->arrivals;
      if (static_cast<int32_t>(seen - all) >= 0) return;
      if (spins_ && Clock::now() < spin_until) continue;
      if (const std::string error = stream_.error(); !error.empty()) {
        throw std::runtime_error(error);
      }
      if (slept >= options_.timeout) {
        throw std::runtime_error(
            DescribeLateRank(LateRank(), options_.timeout));
      }
      const timespec nap{.tv_nsec = std::chrono::nanoseconds(kNap).count()};
      Futex(FUTEX_WAIT, seen, &nap);
      slept += kNap;
    }
  }

 private:
  std::byte* Slot(uint32_t round, int32_t from, int32_t to) const {
    const int64_t slot = (int64_t{round % 2} * size_ + from) * size_ + to;
    return reinterpret_cast<std::byte*>(header_ + 1) +
           slot * options_.slot_bytes;
  }

  void Futex(int operation, uint32_t value, const timespec* timeout) const {
    syscall(SYS_futex, &header_->arrivals, operation, value, timeout);
  }

  int32_t LateRank() const {
    for (int32_t rank = 0; rank < size_; ++rank) {
      if (header_->rounds[rank] != round_) return rank;
    }
    return -1;
  }

  Header* const header_;
  const size_t bytes_;
  const int32_t rank_;
  const int32_t size_;
  const LinkOptions options_;
  const Stream& stream_;
  const bool spins_;
  uint32_t round_ = 0;
};

// Returns a descriptor, or -1, and sets how the others find it: "PATH NAME".
int CreateSegment(size_t bytes, std::string& address) {
  std::random_device random;
  const std::string name =
      "baton-" + std::to_string(random()) + "-" + std::to_string(random());
  const int file = memfd_create(name.c_str(), MFD_CLOEXEC);
  if (file < 0) return -1;
  if (ftruncate(file, static_cast<off_t>(bytes)) != 0) {
    close(file);
    return -1;
  }
  address = "/proc/" + std::to_string(getpid()) + "/fd/" +
            std::to_string(file) + " " + name;
  return file;
}

// In another container that path would be some other file.
int OpenSegment(const std::string& address) {
  const size_t space = address.find(' ');
  const std::string path = address.substr(0, space);
  std::error_code ignored;
  if (std::filesystem::read_symlink(path, ignored)
          .string()
          .find(address.substr(space + 1)) == std::string::npos) {
    errno = ENOENT;
    return -1;
  }
  return open(path.c_str(), O_RDWR | O_CLOEXEC);
}

}  // namespace

std::unique_ptr<Carrier> ShareMemory(Peers& peers, const LinkOptions& options,
                                     const Stream& stream, std::string& error) {
  if (!ShareOneHost(peers, options, error)) return nullptr;
  const size_t bytes = SegmentBytes(peers, options);
  const auto fail = [&] {
    error = std::string("cannot share memory: ") + std::strerror(errno);
  };
  std::string address;
  int file = peers.rank() == 0 ? CreateSegment(bytes, address) : -1;
  if (peers.rank() == 0 && file < 0) fail();
  const std::vector<std::string> addresses =
      GatherAll(peers, address, options, error);
  if (peers.rank() > 0 && !addresses.empty()) {
    file = OpenSegment(addresses[0]);
    if (file < 0) fail();
  }
  std::unique_ptr<Carrier> carrier;
  if (file >= 0) {
    void* memory =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) {
      fail();
    } else {
      carrier = std::make_unique<SharedMemory>(memory, peers, options, stream);
    }
  }
  if (!NoRankFailed(peers, options, error)) carrier.reset();
  if (file >= 0) close(file);
  return carrier;
}

}  // namespace baton::kernels::cpu
