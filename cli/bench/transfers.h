#ifndef BATON_CLI_BENCH_TRANSFERS_H_
#define BATON_CLI_BENCH_TRANSFERS_H_

#include <curl/curl.h>

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "cli/descriptor.h"

namespace baton::bench {

// Many libcurl transfers on one thread. It uses epoll, because
// curl_multi_perform visits every stream whenever one has a token.
class Transfers {
 public:
  using Clock = std::chrono::steady_clock;

  struct Ended {
    CURL* handle = nullptr;
    CURLcode code = CURLE_OK;
  };

  // Raises the process's limit on descriptors as far as it may.
  Transfers();
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;

  // A handle must be removed before it, or this object, is destroyed.
  void Add(CURL* handle);
  void Remove(CURL* handle);

  // Sleeps until there is work for Advance, or else until `deadline`.
  void Wait(Clock::time_point deadline) const;

  // Does some of the work that is ready, which runs the handles' callbacks.
  std::vector<Ended> Advance();

 private:
  static int OnSocket(CURL*, curl_socket_t socket, int what, void* self, void*);
  static int OnTimer(CURLM*, long milliseconds, void* self);

  const cli::Descriptor epoll_;
  std::optional<Clock::time_point> timer_;
  // Last, since its clean-up calls back.
  const std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_;
};

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_TRANSFERS_H_
