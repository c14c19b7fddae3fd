// The bandwidth of a hand-off: 4,096 tokens of the Qwen3-8B shape, in scattered
// pages, checksummed at both ends. Beside it, one plain UCX read of as many
// contiguous bytes.
#include <fmt/core.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <random>

#include "absl/time/clock.h"
#include "baton/v1/transfer.grpc.pb.h"
#include "common/status.h"
#include "kvtransfer/session.h"
#include "kvtransfer/testing/sides.h"
#include "kvtransfer/ucx/endpoint.h"

namespace baton::kvtransfer::testing {
namespace {

constexpr int32_t kPromptPages = 256;
constexpr int32_t kPoolPages = 384;
constexpr int64_t kPageBytes = int64_t{16} * 36 * 2 * 8 * 128 * 2;
constexpr int64_t kBytes = kPromptPages * kPageBytes;

// The median of a few runs, after one to warm up.
double GigabytesPerSecond(const std::function<absl::Status()>& transfer) {
  std::vector<double> seconds;
  for (int run = 0; run < 6; ++run) {
    const absl::Time start = absl::Now();
    BATON_CHECK(transfer().ok());
    if (run > 0) seconds.push_back(absl::ToDoubleSeconds(absl::Now() - start));
  }
  std::ranges::sort(seconds);
  return kBytes / seconds[seconds.size() / 2] / 1e9;
}

std::vector<int32_t> ScatteredPages(uint32_t seed) {
  std::vector<int32_t> pages(kPoolPages);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, std::mt19937(seed));
  pages.resize(kPromptPages);
  return pages;
}

double HandOff(const Peer& peer, Side& side) {
  const std::unique_ptr<Link> link = peer.LinkFrom(side).value();
  const Slice whole{0, kPageBytes};
  const v1::PrefillNotice notice = peer.Announce(ScatteredPages(1), whole);
  const std::vector<int32_t> destinations = ScatteredPages(2);
  const Route route = side.service().RouteFor({}).value();
  return GigabytesPerSecond([&] {
    // Prefill's checksums cost what this does, on a like device.
    BATON_RETURN_IF_ERROR(
        side.service().Announce(route, {destinations, whole}).status());
    return link->Pull(notice, destinations).status();
  });
}

double PlainRead(const Peer& peer, Side& side, bool on_gpu) {
  grpc::ClientContext call;
  v1::HandshakeRequest request;
  *request.mutable_manifest() = side.service().manifest();
  v1::HandshakeResponse remote;
  BATON_CHECK(v1::Transfer::NewStub(peer.channel())
                  ->Handshake(&call, request, &remote)
                  .ok());

  const auto context =
      UcxContext::Open(side.device(), /*loopback_only=*/true).value();
  const auto local =
      context->Register(side.service().pool().base, kBytes, on_gpu).value();
  Session session(*v1::Transfer::NewStub(peer.channel()));
  v1::SessionRequest::Open open;
  open.set_incarnation(remote.incarnation());
  const auto endpoint =
      UcxEndpoint::Open(*context, session, open, absl::Now() + absl::Minutes(1))
          .value();
  // Where UCX can map the pool, this keeps each read from doing so anew.
  endpoint
      ->UseMapped(remote.pool().ucx_pool(),
                  [](void*) { return absl::OkStatus(); })
      .IgnoreError();
  const ByteRun all{.bytes = kBytes};
  return GigabytesPerSecond([&] {
    return endpoint->Read(remote.pool().ucx_pool(), local, {&all, 1},
                          absl::Now() + absl::Minutes(1));
  });
}

void Measure(const char* name, Setup setup, bool plain_too = true) {
  if (setup.device == "cuda" && kernels::CountCudaDevices() == 0) return;
  setup.pages = kPoolPages;
  setup.page_bytes = kPageBytes;
  const Peer peer(setup, 2);
  Side side(setup, 1);
  const double hand_off = HandOff(peer, side);
  const std::string plain =
      plain_too ? fmt::format("{:.2f} GB/s",
                              PlainRead(peer, side, setup.device == "cuda"))
                : "";
  fmt::print("| {} | {:.2f} GB/s | {} |\n", name, hand_off, plain);
  std::fflush(stdout);
}

}  // namespace
}  // namespace baton::kvtransfer::testing

int main() {
  using baton::kvtransfer::testing::Measure;
  fmt::print(
      "| Pools and link | Hand-off | One plain UCX read |\n| --- | --- | --- "
      "|\n");
  Measure("GPU, CUDA IPC", {"cuda", "ucx", "sm,tcp,cuda"});
  // TCP carries host memory, so the next row's plain read is this one's
  // ceiling.
  Measure("GPU, TCP", {"cuda", "ucx", "tcp,cuda_copy"}, /*plain_too=*/false);
  Measure("Host, TCP", {"cpu", "ucx", "tcp"});
  Measure("Host, shared memory", {"cpu", "ucx", "sm,tcp"});
  Measure("GPU, NCCL over sockets", {"cuda", "nccl"}, /*plain_too=*/false);
}
