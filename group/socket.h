// Messages over a TCP connection.
#ifndef BATON_GROUP_SOCKET_H_
#define BATON_GROUP_SOCKET_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "cli/descriptor.h"

namespace baton::group {

struct Message {
  uint64_t lane = 0;
  std::string bytes;
};

// One thread may read while another writes. Either fails once nothing has moved
// for `patience`, not counting time for which this process was paused, and the
// connection is then of no further use.
class Socket {
 public:
  // Takes over a non-blocking connection.
  Socket(int descriptor, std::chrono::milliseconds patience)
      : descriptor_(descriptor), patience_(patience) {}

  static absl::StatusOr<Socket> Connect(const std::string& host, int port,
                                        std::chrono::milliseconds patience);

  absl::Status Write(uint64_t lane, std::string_view bytes) const;
  absl::StatusOr<Message> Read(uint64_t most_bytes) const;

  // The peer reads what has been written, and then an end.
  void FinishWriting() const;
  // Makes reads and writes fail, those under way included.
  void Interrupt() const;

 private:
  absl::Status Await(int16_t events) const;
  absl::Status WriteAll(std::string_view bytes, int flags) const;
  absl::Status ReadAll(void* data, size_t size) const;

  cli::Descriptor descriptor_;
  std::chrono::milliseconds patience_;
};

// A status as bytes, and back.
std::string EncodeStatus(const absl::Status& status);
absl::Status DecodeStatus(std::string_view bytes);

}  // namespace baton::group

#endif  // BATON_GROUP_SOCKET_H_
