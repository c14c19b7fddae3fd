#include "kernels/tests/collectives/forked_ranks.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <exception>
#include <stdexcept>
#include <string_view>

namespace baton::kernels::test {
namespace {

constexpr unsigned kLongestLifeSeconds = 120;
constexpr size_t kReportBytes = 1024;

bool Send(int socket, const std::string& part) {
  const size_t size = part.size();
  const std::string message =
      std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + part;
  return send(socket, message.data(), message.size(), MSG_NOSIGNAL) ==
         std::ssize(message);
}

bool Receive(int socket, std::string& part) {
  size_t size = 0;
  if (recv(socket, &size, sizeof(size), MSG_WAITALL) != sizeof(size)) {
    return false;
  }
  part.resize(size);
  return size == 0 ||
         recv(socket, part.data(), size, MSG_WAITALL) == std::ssize(part);
}

}  // namespace

// Pairs take their turns in one order on all ranks, so none waits in a circle.
std::string ForkedPeers::Swap(std::vector<std::string>& parts,
                              std::chrono::milliseconds timeout) {
  const timeval limit{timeout.count() / 1000, timeout.count() % 1000 * 1000};
  for (int32_t other = 0; other < size(); ++other) {
    if (other == rank_) continue;
    const int socket = sockets_[other];
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
    const std::string mine = parts[other];
    if (!(rank_ < other
              ? Send(socket, mine) && Receive(socket, parts[other])
              : Receive(socket, parts[other]) && Send(socket, mine))) {
      return DescribeLateRank(other, timeout);
    }
  }
  return "";
}

void ForkedPeers::Outlive(int32_t rank) {
  for (char unread = 0; recv(sockets_[rank], &unread, 1, 0) > 0;) {
  }
}

std::string RunRanks(int32_t size,
                     const std::function<void(ForkedPeers&)>& body) {
  std::vector sockets(size, std::vector<int>(size, -1));
  for (int32_t a = 0; a < size; ++a) {
    for (int32_t b = 0; b < a; ++b) {
      int ends[2];
      if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) return "no sockets";
      sockets[a][b] = ends[0];
      sockets[b][a] = ends[1];
    }
  }
  const auto close_all_but = [&](int32_t rank) {
    for (int32_t a = 0; a < size; ++a) {
      for (const int socket : sockets[a]) {
        if (a != rank && socket >= 0) close(socket);
      }
    }
  };
  auto* reports = static_cast<char*>(mmap(nullptr, size * kReportBytes,
                                          PROT_READ | PROT_WRITE,
                                          MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::vector<pid_t> children;
  for (int32_t rank = 0; rank < size; ++rank) {
    children.push_back(fork());
    if (children.back() != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(kLongestLifeSeconds);
    close_all_but(rank);
    // NCCL refuses two ranks on one GPU unless they claim different hosts.
    setenv("NCCL_HOSTID", ("rank-" + std::to_string(rank)).c_str(), 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    try {
      ForkedPeers peers(rank, sockets[rank]);
      body(peers);
    } catch (const std::exception& failure) {
      std::string_view(failure.what())
          .copy(reports + rank * kReportBytes, kReportBytes - 1);
      _exit(1);
    }
    _exit(0);
  }
  close_all_but(-1);

  std::string failures;
  for (int32_t rank = 0; rank < size; ++rank) {
    int status = -1;
    if (children[rank] > 0) waitpid(children[rank], &status, 0);
    if (status == 0) continue;
    failures += "rank " + std::to_string(rank) + " (wait status " +
                std::to_string(status) +
                "): " + (reports + rank * kReportBytes) + "\n";
  }
  munmap(reports, size * kReportBytes);
  return failures;
}

}  // namespace baton::kernels::test
