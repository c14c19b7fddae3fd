#include "router/grpc/admin_service.h"

#include <atomic>

#include "baton/v1/admin.grpc.pb.h"
#include "common/grpc.h"
#include "common/status.h"
#include "router/diagnosis.h"
#include "router/router.h"

namespace baton::router {
namespace {

// Synchronous, because it blocks.
class AdminService final : public v1::Admin::Service {
 public:
  explicit AdminService(Router& router) : router_(router) {}

  grpc::Status GetStatus(grpc::ServerContext* /*context*/,
                         const v1::GetStatusRequest* /*request*/,
                         v1::GetStatusResponse* response) override {
    *response = router_.GetStatus();
    return grpc::Status::OK;
  }

  grpc::Status Diagnose(grpc::ServerContext* context,
                        const v1::DiagnoseRequest* /*request*/,
                        v1::DiagnoseResponse* response) override {
    const absl::StatusOr<Survey> survey = router_.TakeSurvey();
    if (!survey.ok()) return ToGrpc(survey.status());
    // Two at once would spoil each other's figures.
    if (diagnosing_.exchange(true)) {
      return ToGrpc(ResourceExhausted(
          "the router is already timing its links; try again shortly"));
    }
    *response = router::Diagnose(*survey, context);
    diagnosing_ = false;
    return grpc::Status::OK;
  }

 private:
  Router& router_;
  std::atomic<bool> diagnosing_ = false;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeAdminService(
    Router& router, std::shared_ptr<grpc::Channel> /*supervisor*/) {
  return std::make_unique<AdminService>(router);
}

}  // namespace baton::router
