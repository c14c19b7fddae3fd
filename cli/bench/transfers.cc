#include "cli/bench/transfers.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include <algorithm>

#include "cli/bench/endpoint.h"
#include "common/status.h"

namespace baton::bench {
namespace {

// Few enough that an arrival does not wait long behind them.
constexpr int kSocketsAtOnce = 64;
constexpr CurlLong kIdleConnections = 1 << 16;

}  // namespace

Transfers::Transfers()
    : epoll_(epoll_create1(EPOLL_CLOEXEC)),
      multi_(curl_multi_init(), curl_multi_cleanup) {
  BATON_CHECK(epoll_.valid() && multi_);
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, OnSocket);
  curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, this);
  curl_multi_setopt(multi_.get(), CURLMOPT_TIMERFUNCTION, OnTimer);
  curl_multi_setopt(multi_.get(), CURLMOPT_TIMERDATA, this);
  curl_multi_setopt(multi_.get(), CURLMOPT_MAXCONNECTS, kIdleConnections);
}

void Transfers::Add(CURL* handle) {
  BATON_CHECK(curl_multi_add_handle(multi_.get(), handle) == CURLM_OK);
}

void Transfers::Remove(CURL* handle) {
  curl_multi_remove_handle(multi_.get(), handle);
}

void Transfers::Wait(Clock::time_point deadline) const {
  const std::chrono::nanoseconds left =
      std::min(deadline, timer_.value_or(deadline)) - Clock::now();
  if (left.count() <= 0) return;
  // epoll_wait would round to milliseconds.
  const timespec timeout{.tv_sec = left.count() / 1'000'000'000,
                         .tv_nsec = left.count() % 1'000'000'000};
  pollfd any{.fd = epoll_.get(), .events = POLLIN};
  ppoll(&any, 1, &timeout, nullptr);
}

std::vector<Transfers::Ended> Transfers::Advance() {
  int running = 0;
  if (timer_ && *timer_ <= Clock::now()) {
    timer_.reset();
    curl_multi_socket_action(multi_.get(), CURL_SOCKET_TIMEOUT, 0, &running);
    // libcurl does not repeat a time that it has told us, even one that it
    // rounded down and has yet to reach.
    CurlLong next = -1;
    curl_multi_timeout(multi_.get(), &next);
    OnTimer(multi_.get(), next, this);
  }
  epoll_event events[kSocketsAtOnce];
  const int count = epoll_wait(epoll_.get(), events, kSocketsAtOnce, 0);
  for (int i = 0; i < count; ++i) {
    const uint32_t ready = events[i].events;
    // After a reset, reading still yields what came before it, and the cause.
    const int action =
        (ready & (EPOLLIN | EPOLLHUP | EPOLLERR) ? CURL_CSELECT_IN : 0) |
        (ready & EPOLLOUT ? CURL_CSELECT_OUT : 0);
    curl_multi_socket_action(multi_.get(), events[i].data.fd, action, &running);
  }
  std::vector<Ended> ended;
  int queued = 0;
  while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &queued)) {
    ended.push_back({message->easy_handle, message->data.result});
  }
  return ended;
}

int Transfers::OnSocket(CURL*, curl_socket_t socket, int what, void* self,
                        void*) {
  const int epoll = static_cast<Transfers*>(self)->epoll_.get();
  epoll_event event{.data = {.fd = socket}};
  if (what == CURL_POLL_REMOVE) {
    epoll_ctl(epoll, EPOLL_CTL_DEL, socket, &event);
    return 0;
  }
  if (what & CURL_POLL_IN) event.events |= EPOLLIN;
  if (what & CURL_POLL_OUT) event.events |= EPOLLOUT;
  if (epoll_ctl(epoll, EPOLL_CTL_MOD, socket, &event) != 0) {
    epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event);
  }
  return 0;
}

int Transfers::OnTimer(CURLM*, CurlLong milliseconds, void* self) {
  auto& timer = static_cast<Transfers*>(self)->timer_;
  timer.reset();
  if (milliseconds >= 0) {
    timer = Clock::now() + std::chrono::milliseconds(milliseconds);
  }
  return 0;
}

}  // namespace baton::bench
