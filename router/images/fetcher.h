// Fetches files from the hosts that the operator lists, and from no others.
#ifndef BATON_ROUTER_IMAGES_FETCHER_H_
#define BATON_ROUTER_IMAGES_FETCHER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace baton::router {

// Immutable; any thread may call it.
class Fetcher {
 public:
  struct Bounds {
    size_t bytes = 0;
    absl::Time deadline;              // By SteadyNow().
    std::function<bool()> abandoned;  // Asked about once a second; may be null.
  };

  // `hosts` is the value of --image-hosts. An entry without a port allows the
  // default port of http and of https.
  static absl::StatusOr<Fetcher> Create(const std::vector<std::string>& hosts);

  // Blocks. Redirects are held to the list too. It uses no proxy, and sends no
  // credentials or cookies. A failure is InvalidArgument, and quotes no more of
  // a URL than its host: the rest may be a secret.
  absl::StatusOr<std::string> Fetch(const std::string& url,
                                    const Bounds& bounds) const;

 private:
  struct Rule {
    std::string host;  // With a leading dot, any name that ends so.
    std::string port;  // Empty for the scheme's own.
  };
  class Url;

  absl::Status Check(const Url& url) const;

  std::vector<Rule> rules_;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_IMAGES_FETCHER_H_
