#include "kvtransfer/ucx/worker.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <chrono>
#include <future>
#include <utility>

#include "common/status.h"
#include "kvtransfer/ucx/port_range.h"

namespace baton::kvtransfer {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollAfterWork(2);
// Not every transport can wake a sleeper; these bound what that costs.
constexpr int kBusySleepMs = 1;
constexpr int kIdleSleepMs = 200;

}  // namespace

absl::StatusOr<std::unique_ptr<UcxWorker>> UcxWorker::Open(
    UcxContext& context) {
  const int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (wake_fd < 0) return Unavailable("no file descriptor is left for a link");
  std::unique_ptr<UcxWorker> worker(new UcxWorker(context, wake_fd));
  worker->thread_ = std::thread([self = worker.get(), &context] {
    context.device().BindThread();
    self->Progress();
  });
  absl::Status status;
  worker->Run([&] { status = worker->Create(context.handle()); });
  BATON_RETURN_IF_ERROR(status);
  return worker;
}

UcxWorker::~UcxWorker() {
  Run([&] {
    Destroy();
    stopping_ = true;
  });
  thread_.join();
  close(wake_fd_);
}

absl::Status UcxWorker::Create(ucp_context_h context) {
  // Or two could count on the same port.
  static absl::Mutex one_at_a_time(absl::kConstInit);
  const absl::MutexLock lock(&one_at_a_time);
  BATON_RETURN_IF_ERROR(CheckForFreePort());
  // Replies to a dead peer are freed with the worker; UCX would warn of each.
  const ucp_worker_params_t params{
      .field_mask =
          UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_FLAGS,
      .thread_mode = UCS_THREAD_MODE_SINGLE,
      .flags = UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK};
  BATON_RETURN_IF_ERROR(FromUcx(ucp_worker_create(context, &params, &handle_),
                                "creating a worker"));
  BATON_RETURN_IF_ERROR(
      FromUcx(ucp_worker_get_efd(handle_, &events_fd_), "asking for wake-ups"));
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  BATON_RETURN_IF_ERROR(FromUcx(ucp_worker_query(handle_, &attributes),
                                "asking for our address"));
  address_.assign(reinterpret_cast<const char*>(attributes.address),
                  attributes.address_length);
  ucp_worker_release_address(handle_, attributes.address);
  return absl::OkStatus();
}

void UcxWorker::Destroy() {
  const absl::ReaderMutexLock lock(&context_.mappings());
  if (handle_ != nullptr) ucp_worker_destroy(std::exchange(handle_, nullptr));
}

void UcxWorker::Run(const std::function<void()>& task) {
  const auto packaged =
      std::make_shared<std::packaged_task<void()>>(std::cref(task));
  std::future<void> done = packaged->get_future();
  {
    const absl::MutexLock lock(&mutex_);
    tasks_.emplace_back([packaged] { (*packaged)(); });
  }
  eventfd_write(wake_fd_, 1);
  done.get();
}

void UcxWorker::Progress() {
  Clock::time_point last_work;
  while (!stopping_) {
    std::vector<std::function<void()>> tasks;
    {
      const absl::MutexLock lock(&mutex_);
      tasks.swap(tasks_);
    }
    for (const auto& task : tasks) task();
    const bool open = handle_ != nullptr;
    if ((open && ProgressOnce()) || !tasks.empty()) {
      last_work = Clock::now();
      continue;
    }
    const bool recent = Clock::now() - last_work < kPollAfterWork;
    if (!open) {
      Sleep(kIdleSleepMs, /*armed=*/false);
    } else if (!(reading_ && recent) && ucp_worker_arm(handle_) == UCS_OK) {
      Sleep(reading_ ? kBusySleepMs : kIdleSleepMs, /*armed=*/true);
    } else if (recent) {
      std::this_thread::yield();
    } else {
      // Arming fails for as long as a send waits on a frozen peer.
      Sleep(kBusySleepMs, /*armed=*/false);
    }
  }
}

bool UcxWorker::ProgressOnce() {
  const absl::ReaderMutexLock lock(&context_.mappings());
  return ucp_worker_progress(handle_) != 0;
}

void UcxWorker::Sleep(int milliseconds, bool armed) {
  pollfd events[] = {{.fd = wake_fd_, .events = POLLIN},
                     {.fd = events_fd_, .events = POLLIN}};
  poll(events, armed ? 2 : 1, milliseconds);
  eventfd_t count = 0;
  if (events[0].revents != 0) eventfd_read(wake_fd_, &count);
}

}  // namespace baton::kvtransfer
