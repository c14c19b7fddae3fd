#include "router/grpc/connection_limit.h"

#include <sys/stat.h>

namespace baton::router {
namespace {

// Counting takes a system call for each connection.
constexpr std::chrono::microseconds kRestPerCounted(5);

ino_t InodeOf(int socket) {
  struct stat info{};
  return fstat(socket, &info) == 0 && S_ISSOCK(info.st_mode) ? info.st_ino : 0;
}

}  // namespace

bool ConnectionLimit::Admit(int connection) {
  admitted_.erase(connection);
  const auto now = std::chrono::steady_clock::now();
  if (admitted_.size() >= limit_ && now >= next_count_) {
    std::erase_if(admitted_, [](const auto& entry) {
      return InodeOf(entry.first) != entry.second;
    });
    next_count_ = now + kRestPerCounted * std::ssize(admitted_);
  }
  if (admitted_.size() >= limit_) return false;
  admitted_[connection] = InodeOf(connection);
  return true;
}

}  // namespace baton::router
