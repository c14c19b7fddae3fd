// What a router asks of the `baton up` that runs it.
#ifndef BATON_ROUTER_SUPERVISOR_CLIENT_H_
#define BATON_ROUTER_SUPERVISOR_CLIENT_H_

#include <memory>
#include <string>

#include "router/directory.h"

namespace grpc {
class Channel;
}

namespace baton::router {

// Lists every worker that has not exited for good.
Directory SupervisorDirectory(std::shared_ptr<grpc::Channel> supervisor);

// The routers of a server but one.
struct Siblings {
  bool staying = false;  // One is ready.
  bool leaving = false;  // One has been removed, and has yet to exit.
};

// Blocks briefly. There are none if `supervisor` is null, or does not answer.
Siblings SiblingsOf(const std::string& id,
                    const std::shared_ptr<grpc::Channel>& supervisor);
// The same, after this process has stopped counting as ready. So of two routers
// that stop at once, at most one leaves the clients to the other.
Siblings AnnounceStop(const std::string& id,
                      const std::shared_ptr<grpc::Channel>& supervisor);

}  // namespace baton::router

#endif  // BATON_ROUTER_SUPERVISOR_CLIENT_H_
