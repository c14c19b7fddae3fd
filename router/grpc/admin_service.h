// baton.v1.Admin.
#ifndef BATON_ROUTER_GRPC_ADMIN_SERVICE_H_
#define BATON_ROUTER_GRPC_ADMIN_SERVICE_H_

#include <memory>

namespace grpc {
class Channel;
class Service;
}  // namespace grpc

namespace baton::router {

class Router;

// `router` must outlive it. `supervisor` leads to the `baton up` that runs this
// router, and is null if none does.
std::unique_ptr<grpc::Service> MakeAdminService(
    Router& router, std::shared_ptr<grpc::Channel> supervisor);

}  // namespace baton::router

#endif  // BATON_ROUTER_GRPC_ADMIN_SERVICE_H_
