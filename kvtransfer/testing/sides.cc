#include "kvtransfer/testing/sides.h"

#include <grpcpp/channel.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "common/grpc.h"
#include "common/status.h"
#include "kernels/portable.h"
#include "kvtransfer/nccl/transport.h"
#include "kvtransfer/rpc_service.h"
#include "kvtransfer/ucx/transport.h"

namespace baton::kvtransfer::testing {
namespace {

// The child reports its port here; UCX and NCCL log to standard output.
constexpr int kPortFd = 3;

void Await(kernels::Device& device) {
  BATON_CHECK(device.Record()->Wait(std::chrono::minutes(1)) ==
              kernels::Event::State::kDone);
}

}  // namespace

std::vector<uint64_t> PageContents(const Setup& setup, uint64_t seed,
                                   int32_t page) {
  std::vector<uint64_t> words(setup.page_bytes / sizeof(uint64_t));
  const uint64_t first = kernels::Mix64(seed << 32 | page);
  for (size_t i = 0; i < words.size(); ++i)
    words[i] = first + i * kernels::kGoldenGamma;
  return words;
}

Side::Side(const Setup& setup, uint64_t seed, ServiceOptions options) {
  setenv("UCX_TLS", setup.ucx_tls.c_str(), 1);
  // NCCL takes two processes on one GPU only if they seem to be on two hosts.
  setenv("NCCL_HOSTID", std::to_string(getpid()).c_str(), 0);
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  // UCX insists that all the contexts of a process, on any device, agree on
  // this.
  if (kernels::CountCudaDevices() > 0) setenv("UCX_CUDA_IPC_CACHE", "n", 0);
  std::string error;
  device_ = setup.device == "cuda" ? kernels::OpenCudaDevice(0, error)
                                   : kernels::OpenCpuDevice(1);
  BATON_CHECK(device_ != nullptr);

  Pool pool{.pages = setup.pages, .page_bytes = setup.page_bytes};
  memory_ = device_->Allocate(pool.bytes());
  pool.base = memory_.get();
  for (int32_t page = 0; page < pool.pages; ++page) {
    device_->Upload(PageContents(setup, seed, page).data(),
                    static_cast<char*>(pool.base) + page * pool.page_bytes,
                    pool.page_bytes);
    Await(*device_);
  }
  auto transport =
      setup.transport == "nccl"
          ? OpenNcclTransport(pool, *device_)
          : OpenUcxTransport(pool, *device_,
                             {.always_stage = setup.transport == "staged"});
  options.incarnation = seed;
  service_ =
      TransferService::Create({.regions = {{"all", "bytes", pool.base,
                                            pool.page_bytes, pool.page_bytes}}},
                              pool, *device_, std::move(transport).value(),
                              std::move(options))
          .value();
}

std::vector<uint64_t> Side::Download(int32_t page) {
  const Pool& pool = service_->pool();
  const kernels::Buffer host = device_->AllocateHost(pool.page_bytes);
  device_->Download(static_cast<char*>(pool.base) + page * pool.page_bytes,
                    host.get(), pool.page_bytes);
  Await(*device_);
  const auto* words = static_cast<const uint64_t*>(host.get());
  return {words, words + pool.page_bytes / sizeof(uint64_t)};
}

Peer::Peer(Setup setup, uint64_t seed) : setup_(std::move(setup)), seed_(seed) {
  std::string arguments[] = {std::filesystem::read_symlink("/proc/self/exe")
                                 .replace_filename("transfer_peer"),
                             setup_.device,
                             setup_.transport,
                             setup_.ucx_tls,
                             std::to_string(setup_.pages),
                             std::to_string(setup_.page_bytes),
                             std::to_string(seed)};
  std::vector<char*> argv;
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  int ends[2];
  BATON_CHECK(pipe(ends) == 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], kPortFd);
  BATON_CHECK(posix_spawn(&pid_, argv[0], &actions, nullptr, argv.data(),
                          environ) == 0);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  BATON_CHECK(read(ends[0], &port_, sizeof(port_)) == sizeof(port_));
  close(ends[0]);
}

std::string Peer::address() const { return JoinHostPort("127.0.0.1", port_); }

std::shared_ptr<grpc::ChannelInterface> Peer::channel() const {
  return OpenChannel(address());
}

absl::StatusOr<std::unique_ptr<Link>> Peer::LinkFrom(Side& side) const {
  return side.service().Connect(address(), seed_);
}

v1::PrefillNotice Peer::Announce(std::span<const int32_t> pages,
                                 Slice slice) const {
  v1::PrefillNotice notice;
  notice.set_offset(slice.offset);
  notice.set_bytes(slice.bytes);
  for (const int32_t page : pages) {
    const std::vector<uint64_t> words = PageContents(setup_, seed_, page);
    uint64_t sum = 0;
    for (int64_t i = 0; i < slice.bytes / 8; ++i) {
      sum += kernels::ChecksumTerm(words[slice.offset / 8 + i], i);
    }
    notice.add_pages(page);
    notice.add_checksums(sum);
  }
  return notice;
}

void Peer::Freeze() const {
  kill(pid_, SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void Peer::Thaw() const { kill(pid_, SIGCONT); }

void Peer::Kill() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

int ServeAsPeer(std::span<char* const> arguments) {
  BATON_CHECK(arguments.size() == 7);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGPIPE, SIG_IGN);
  unsetenv("NCCL_HOSTID");  // The parent's.
  Side side({arguments[1], arguments[2], arguments[3], std::stoi(arguments[4]),
             std::stoll(arguments[5])},
            std::stoull(arguments[6]));
  RpcService rpc([&] { return &side.service(); });
  const GrpcServer server = StartGrpcServer("127.0.0.1", 0, {&rpc}).value();
  BATON_CHECK(write(kPortFd, &server.port, sizeof(server.port)) > 0);
  for (;;) pause();
}

}  // namespace baton::kvtransfer::testing
