// Where a router looks its workers up.
#ifndef BATON_ROUTER_DIRECTORY_H_
#define BATON_ROUTER_DIRECTORY_H_

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace baton::router {

// The workers of one role, each as HOST:PORT, or why that is not known.
struct Listing {
  bool prefill = false;
  absl::StatusOr<std::vector<std::string>> addresses;
};

// May block. It owns all that it uses.
using Directory = std::function<std::vector<Listing>()>;

// Every address of `name` is a worker on `port`.
struct ServiceName {
  bool prefill = false;
  std::string name;
  int port = 0;
};

// Asks the system's resolver. A name that does not exist has no workers.
Directory DnsDirectory(std::vector<ServiceName> names);

// Reads a directory again and again, on a thread of its own.
class DirectoryWatch {
 public:
  using Callback = std::function<void(const std::vector<Listing>&)>;

  DirectoryWatch(Directory directory, absl::Duration interval,
                 Callback callback);
  // There is no call afterwards. It does not wait for a lookup that hangs.
  ~DirectoryWatch();

 private:
  struct State;

  const std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_DIRECTORY_H_
