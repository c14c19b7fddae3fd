#include <stdexcept>
#include <utility>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/collectives/carrier.h"

namespace baton::kernels::cpu {
namespace {

// Messages go the way that the ranks' hosts talk.
class Relay final : public Carrier {
 public:
  Relay(Peers& peers, std::chrono::milliseconds timeout)
      : peers_(peers), timeout_(timeout), outgoing_(peers.size()) {}

  std::string_view name() const override { return "sockets"; }

  std::byte* Outbox(int32_t rank, size_t bytes) override {
    outgoing_[rank].resize(bytes);
    return reinterpret_cast<std::byte*>(outgoing_[rank].data());
  }

  void Deliver() override {
    incoming_ = std::exchange(outgoing_, {});
    outgoing_.resize(incoming_.size());
    const std::string error = peers_.Swap(incoming_, timeout_);
    if (!error.empty()) throw std::runtime_error(error);
  }

  const std::byte* Inbox(int32_t rank, size_t bytes) override {
    if (incoming_[rank].size() != bytes) {
      throw std::runtime_error("rank " + std::to_string(rank) +
                               " is running another collective");
    }
    return reinterpret_cast<const std::byte*>(incoming_[rank].data());
  }

 private:
  Peers& peers_;
  const std::chrono::milliseconds timeout_;
  std::vector<std::string> outgoing_;
  std::vector<std::string> incoming_;
};

class CpuLinks final : public Links {
 public:
  CpuLinks(Backend& backend, int32_t rank, std::shared_ptr<Carrier> carrier)
      : backend_(backend), rank_(rank), carrier_(std::move(carrier)) {}

  std::string_view name() const override { return carrier_->name(); }

  void Run(const Exchange& exchange) override {
    backend_.Queue([exchange, rank = rank_, carrier = carrier_] {
      RunExchange(exchange, rank, *carrier);
    });
  }

  void Abort(const std::string& cause) override { backend_.stream.Fail(cause); }

 private:
  Backend& backend_;
  const int32_t rank_;
  const std::shared_ptr<Carrier> carrier_;  // Shared with queued work.
};

class CpuCollectiveOps final : public CollectiveOps {
 public:
  explicit CpuCollectiveOps(Backend& backend) : backend_(backend) {}

  std::unique_ptr<Links> MapMemory(Peers& peers, const LinkOptions& options,
                                   std::string& error) override {
    std::unique_ptr<Carrier> carrier =
        ShareMemory(peers, options, backend_.stream, error);
    if (!carrier) return nullptr;
    return std::make_unique<CpuLinks>(backend_, peers.rank(),
                                      std::move(carrier));
  }

  std::unique_ptr<Links> OpenFallback(Peers& peers, const LinkOptions& options,
                                      std::string&) override {
    return std::make_unique<CpuLinks>(
        backend_, peers.rank(),
        std::make_shared<Relay>(peers, options.timeout));
  }

 private:
  Backend& backend_;
};

}  // namespace

std::unique_ptr<CollectiveOps> MakeCollectiveOps(Backend& backend) {
  return std::make_unique<CpuCollectiveOps>(backend);
}

}  // namespace baton::kernels::cpu
