#ifndef BATON_ROUTER_CALLER_H_
#define BATON_ROUTER_CALLER_H_

#include <memory>
#include <string>

namespace baton::router {

// Who sent a request, as a front end found out.
struct Caller {
  std::string key_name;  // For logs and metrics; empty without API keys.
  // Goes before the request's own salt, so that keys share no cached prefix.
  std::string cache_salt;
  std::string traceparent;  // A valid W3C header, or empty.
  // Its place within the key's limits, which it holds until the request ends.
  std::shared_ptr<void> permit;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_CALLER_H_
