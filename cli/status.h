// `baton status`, and the parts of its report that other commands share.
#ifndef BATON_CLI_STATUS_H_
#define BATON_CLI_STATUS_H_

#include <string>

#include "absl/status/status.h"
#include "baton/v1/admin.pb.h"
#include "cli/router_client.h"
#include "common/json.h"

namespace baton::cli {

// Such as "ready".
std::string StateOf(const v1::WorkerStatus& status);
std::string StateOf(const v1::GetStatusResponse::Link& link);

// Its id, or its address if it has never been reached.
std::string NameOf(const v1::GetStatusResponse::Worker& worker);
std::string NameOf(const v1::GetStatusResponse::Link& link);
std::string NameOf(const v1::LinkPath& path);

// A worker's fields, without its counters.
OrderedJson IdentityJson(const v1::GetStatusResponse::Worker& worker);
OrderedJson LinkJson(const v1::GetStatusResponse::Link& link);
OrderedJson RouterJson(const v1::RouterStatus& router);
// In ASCII, so that it cannot steer a terminal. A negative `indent` gives one
// line.
std::string FormatJson(const OrderedJson& json, int indent = 2);

// `scale` is null unless a `baton up` runs the router.
std::string StatusTable(const v1::GetStatusResponse& report,
                        const v1::Scale* scale = nullptr);
std::string StatusJson(const v1::GetStatusResponse& report,
                       const v1::Scale* scale = nullptr);

// Succeeds if the router answered, whether or not it is healthy.
absl::Status RunStatus(const RouterOptions& router, bool json);

}  // namespace baton::cli

#endif  // BATON_CLI_STATUS_H_
