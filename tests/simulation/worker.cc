#include "tests/simulation/worker.h"

#include <utility>

namespace baton::simulation {
namespace {

constexpr Duration kStatusInterval = 250ms;

class WatchHandler final : public Worker::Handler {
 public:
  WatchHandler(Worker& worker, Stream stream)
      : Handler(worker, std::move(stream)) {
    thread_.Every(kStatusInterval, [this] { stream_.Write(worker_.Status()); });
  }

 private:
  void Advance() override {
    if (stream_.cancelled()) Return(*stream_.end());
  }
};

}  // namespace

Worker::Handler::Handler(Worker& worker, Stream stream)
    : worker_(worker),
      context_(worker.context_),
      thread_(*worker.process_),
      stream_(std::move(stream)),
      wake_(thread_.Bind([this] { Advance(); })) {
  stream_.OnNews(wake_);
}

void Worker::Handler::Return(const absl::Status& status) {
  stream_.Finish(status);
  thread_.Stop();
  worker_.thread_.After(0us, [this] {
    const Handler* const self = this;
    worker_.handlers_.remove_if(
        [self](const auto& handler) { return handler.get() == self; });
  });
}

Worker::Worker(Context& context, Network& network, int node,
               const SchedulerOptions& options)
    : context_(context),
      network_(network),
      node_(node),
      incarnation_(context.random.Bits()),
      process_(std::make_shared<Process>(context.clock)),
      thread_(*process_),
      engine_(context, node, *process_, options) {
  network_.Listen(node_, this);
}

Worker::~Worker() { network_.Listen(node_, nullptr); }

void Worker::Accept(Method method, Stream stream) {
  if (method == Method::kWatchStatus) {
    handlers_.push_back(
        std::make_unique<WatchHandler>(*this, std::move(stream)));
  } else {
    handlers_.push_back(Serve(method, std::move(stream)));
  }
}

v1::WorkerStatus Worker::Status() const {
  const Deployment& deployment = context_.deployment;
  v1::WorkerStatus status;
  status.set_id(deployment.NameOf(node_));
  status.set_role(deployment.IsPrefill(node_) ? v1::WORKER_ROLE_PREFILL
                                              : v1::WORKER_ROLE_DECODE);
  status.set_state(v1::WORKER_STATE_READY);
  status.set_incarnation(incarnation_);
  status.mutable_model()->set_max_context(deployment.max_context);
  status.set_requests(engine_.stats().requests);
  return status;
}

}  // namespace baton::simulation
