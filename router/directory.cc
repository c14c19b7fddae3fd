#include "router/directory.h"

#include <utility>

#include "absl/synchronization/mutex.h"
#include "common/addresses.h"

namespace baton::router {
namespace {

constexpr absl::Duration kStopPatience = absl::Milliseconds(500);

}  // namespace

Directory DnsDirectory(std::vector<ServiceName> names) {
  return [names = std::move(names)] {
    std::vector<Listing> listings;
    for (const ServiceName& service : names) {
      listings.push_back(
          {service.prefill, LookUpAddresses(service.name, service.port)});
    }
    return listings;
  };
}

struct DirectoryWatch::State {
  absl::Mutex mutex;
  bool stopping ABSL_GUARDED_BY(mutex) = false;
  bool stopped ABSL_GUARDED_BY(mutex) = false;
};

DirectoryWatch::DirectoryWatch(Directory directory, absl::Duration interval,
                               Callback callback)
    : state_(std::make_shared<State>()),
      thread_([state = state_, directory = std::move(directory), interval,
               callback = std::move(callback)] {
        for (bool stopped = false; !stopped;) {
          const std::vector<Listing> listings = directory();
          const absl::MutexLock lock(&state->mutex);
          if (!state->stopping) callback(listings);
          stopped = state->mutex.AwaitWithTimeout(
              absl::Condition(&state->stopping), interval);
          state->stopped = stopped;
        }
      }) {}

DirectoryWatch::~DirectoryWatch() {
  bool stopped = false;
  {
    const absl::MutexLock lock(&state_->mutex);
    state_->stopping = true;
    stopped = state_->mutex.AwaitWithTimeout(absl::Condition(&state_->stopped),
                                             kStopPatience);
  }
  // getaddrinfo cannot be interrupted, and a dead server holds it for long.
  stopped ? thread_.join() : thread_.detach();
}

}  // namespace baton::router
