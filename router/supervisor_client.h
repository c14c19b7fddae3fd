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

// Whether a router other than `id` is ready, and is to stay. Blocks briefly.
bool HasOtherRouter(const std::shared_ptr<grpc::Channel>& supervisor,
                    const std::string& id);

}  // namespace baton::router

#endif  // BATON_ROUTER_SUPERVISOR_CLIENT_H_
