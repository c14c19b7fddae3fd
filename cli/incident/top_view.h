// One frame of `baton top`.
#ifndef BATON_CLI_INCIDENT_TOP_VIEW_H_
#define BATON_CLI_INCIDENT_TOP_VIEW_H_

#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "cli/router_client.h"

namespace baton::cli {

// What every router said at one moment. Copies share it.
class TopSample {
 public:
  struct Data;

  // Looks for the routers afresh, since they come and go. Blocks.
  static TopSample Take(const RouterOptions& options);

  // OK if a router answered.
  absl::Status status() const;

  // Rates are since `before`, and absent for a process that it lacks.
  std::string Text(const TopSample& before) const;
  std::string JsonLine(const TopSample& before) const;

 private:
  explicit TopSample(std::shared_ptr<const Data> data)
      : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

}  // namespace baton::cli

#endif  // BATON_CLI_INCIDENT_TOP_VIEW_H_
