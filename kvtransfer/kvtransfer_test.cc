// The service over real UCX. The peer that freezes and dies is a child process.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <numeric>

#include "common/status.h"
#include "kvtransfer/manifest.h"
#include "kvtransfer/service.h"
#include "kvtransfer/ucx/transport.h"

namespace baton::kvtransfer {
namespace {

constexpr int32_t kPages = 12;
constexpr int64_t kPageBytes = 64 << 10;

v1::Manifest TestManifest() {
  v1::Manifest manifest;
  manifest.set_protocol_version(kProtocolVersion);
  manifest.set_page_bytes(kPageBytes);
  v1::Manifest::Region& region = *manifest.add_regions();
  region.set_name("target.kv.0");
  region.set_format("bfloat16[2,8,128]");
  region.set_bytes(kPageBytes);
  return manifest;
}

// A pool in which page p is filled with the byte first_byte + p.
struct Side {
  explicit Side(char first_byte)
      : device(kernels::OpenCpuDevice(1)),
        memory(device->Allocate((kPages + 1) * kPageBytes)),
        pool{memory.get(), kPages, kPageBytes},
        service(TestManifest(), pool,
                OpenUcxTransport(pool, *device, true).value(), *device,
                std::chrono::seconds(2)) {
    for (int32_t page = 0; page < kPages; ++page) {
      std::memset(Page(page), first_byte + page, kPageBytes);
    }
  }

  char* Page(int32_t page) const {
    return static_cast<char*>(memory.get()) + page * kPageBytes;
  }

  std::string LastBytes() const {
    std::string bytes;
    for (int32_t page = 0; page < kPages; ++page)
      bytes += Page(page)[kPageBytes - 1];
    return bytes;
  }

  v1::HandshakeResponse Handshake() const {
    v1::HandshakeRequest request;
    *request.mutable_manifest() = TestManifest();
    return service.Accept(request).value();
  }

  v1::PrefillNotice Announce(const std::vector<int32_t>& pages) const {
    v1::PrefillNotice notice;
    notice.mutable_pages()->Add(pages.begin(), pages.end());
    const std::vector<uint64_t> sums = service.Checksum(pages).value();
    notice.mutable_checksums()->Add(sums.begin(), sums.end());
    return notice;
  }

  std::unique_ptr<kernels::Device> device;
  kernels::Buffer memory;
  Pool pool;
  TransferService service;
};

// A Side('A') in a child process. Make it before any thread is started.
class ChildPeer {
 public:
  ChildPeer() {
    int pipe_fds[2];
    BATON_CHECK(pipe(pipe_fds) == 0);
    pid_ = fork();
    if (pid_ == 0) {
      alarm(60);
      const Side side('A');
      side.Handshake().SerializeToFileDescriptor(pipe_fds[1]);
      close(pipe_fds[1]);
      for (;;) pause();
    }
    close(pipe_fds[1]);
    BATON_CHECK(handshake.ParseFromFileDescriptor(pipe_fds[0]));
    close(pipe_fds[0]);
  }
  ~ChildPeer() { Kill(); }

  void Signal(int signal, int wait_for) const {
    kill(pid_, signal);
    waitpid(pid_, nullptr, wait_for);
  }
  void Kill() {
    if (pid_ > 0) Signal(SIGKILL, 0);
    pid_ = 0;
  }

  v1::HandshakeResponse handshake;

 private:
  pid_t pid_;
};

TEST(PlanRuns, MergesPagesThatAreNeighboursOnBothSides) {
  EXPECT_EQ(PlanRuns(std::vector{4, 5, 6, 7, 9}, std::vector{0, 1, 2, 8, 9}),
            (std::vector<PageRun>{{4, 0, 3}, {7, 8, 1}, {9, 9, 1}}));
  EXPECT_EQ(PlanRuns(std::vector{6, 5, 4}, std::vector{2, 1, 0}),
            (std::vector<PageRun>{{4, 0, 3}}));
}

TEST(CompareManifests, NamesARegionThatDiffersOrIsAbsent) {
  v1::Manifest other = TestManifest();
  EXPECT_TRUE(CompareManifests(TestManifest(), other).ok());
  other.mutable_regions(0)->set_format("bfloat16[2,16,64]");  // The same size.
  EXPECT_EQ(MessageOf(CompareManifests(TestManifest(), other)),
            "the workers differ in region target.kv.0: prefill has "
            "bfloat16[2,8,128] in 65536 bytes at 0, decode has "
            "bfloat16[2,16,64] in 65536 bytes at 0");
  other.clear_regions();
  EXPECT_TRUE(MessageOf(CompareManifests(TestManifest(), other))
                  .ends_with("decode has absent"));
}

TEST(TransferService, PullsScatteredPagesAndNoOthers) {
  const Side prefill('A');
  const Side decode('a');
  const Peer peer = decode.service.Link(prefill.Handshake()).value();
  ASSERT_TRUE(decode.service
                  .Pull(peer, prefill.Announce({11, 2, 3, 4}),
                        std::vector{0, 9, 10, 11})
                  .ok());
  EXPECT_EQ(decode.LastBytes(), "LbcdefghiCDE");
}

TEST(TransferService, CatchesAPageThatChangedAfterItWasAnnounced) {
  const Side prefill('A');
  const Side decode('a');
  const Peer peer = decode.service.Link(prefill.Handshake()).value();
  v1::PrefillNotice notice = prefill.Announce({1, 2});
  prefill.Page(2)[777] ^= 1;
  EXPECT_EQ(MessageOf(decode.service.Pull(peer, notice, std::vector{0, 1})),
            "prefill's page 2 failed its checksum");
  notice.set_pages(0, kPages);
  EXPECT_EQ(MessageOf(decode.service.Pull(peer, notice, std::vector{0, 1})),
            "prefill announced page 12 of a pool of 12");
}

// Over TCP a read needs the peer's help, so a frozen peer stalls it.
class OverTcp : public testing::Test {
 protected:
  OverTcp() { setenv("UCX_TLS", "tcp", 1); }
  ~OverTcp() override { unsetenv("UCX_TLS"); }
};

TEST_F(OverTcp, AReadThatTimedOutNeverLandsAndTheLinkRecovers) {
  ChildPeer child;
  const Side decode('a');
  const Peer peer = decode.service.Link(child.handshake).value();
  const PageRun stalled{.source = 0, .destination = 0, .count = 4};
  child.Signal(SIGSTOP, WUNTRACED);
  EXPECT_EQ(peer.connection->Read({&stalled, 1}, std::chrono::milliseconds(200))
                .code(),
            absl::StatusCode::kDeadlineExceeded);
  child.Signal(SIGCONT, WCONTINUED);
  const PageRun next{.source = 5, .destination = 5, .count = 2};
  EXPECT_TRUE(peer.connection->Read({&next, 1}, std::chrono::seconds(20)).ok());
  EXPECT_EQ(decode.LastBytes(), "abcdeFGhijkl");
}

void ExpectErrorFromDeadPeer() {
  ChildPeer child;
  const Side decode('a');
  const Peer peer = decode.service.Link(child.handshake).value();
  child.Kill();
  const PageRun run{.count = 4};
  for (int i = 0; i < 2; ++i) {
    EXPECT_FALSE(
        peer.connection->Read({&run, 1}, std::chrono::seconds(2)).ok());
  }
}

TEST_F(OverTcp, ADeadPeerGivesAnError) { ExpectErrorFromDeadPeer(); }
TEST(OverSharedMemory, ADeadPeerGivesAnError) { ExpectErrorFromDeadPeer(); }

}  // namespace
}  // namespace baton::kvtransfer
