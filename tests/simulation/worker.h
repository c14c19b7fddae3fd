// What both roles of a simulated worker share.
#ifndef BATON_TESTS_SIMULATION_WORKER_H_
#define BATON_TESTS_SIMULATION_WORKER_H_

#include <cstdint>
#include <list>
#include <memory>

#include "absl/status/status.h"
#include "tests/simulation/engine.h"
#include "tests/simulation/network.h"

namespace baton::simulation {

// One incarnation. Destroying it is a kill -9.
class Worker : public Server {
 public:
  // Serves one call.
  class Handler {
   public:
    Handler(Worker& worker, Stream stream);
    virtual ~Handler() = default;

   protected:
    // Does all that can be done without waiting.
    virtual void Advance() = 0;
    // Has Advance run.
    Action Wake() const { return wake_; }
    // Ends the call. The handler is destroyed soon, and does no more.
    void Return(const absl::Status& status);

    Worker& worker_;
    Context& context_;
    Thread thread_;
    Stream stream_;

   private:
    const Action wake_;
  };

  Worker(Context& context, Network& network, int node,
         const SchedulerOptions& options);
  ~Worker() override;

  bool frozen() const final { return process_->frozen(); }
  void Accept(Method method, Stream stream) final;

  virtual v1::WorkerStatus Status() const;

  Context& context() const { return context_; }
  Network& network() const { return network_; }
  int node() const { return node_; }
  uint64_t incarnation() const { return incarnation_; }
  const std::shared_ptr<Process>& process() const { return process_; }
  Engine& engine() { return engine_; }

 protected:
  virtual std::unique_ptr<Handler> Serve(Method method, Stream stream) = 0;

 private:
  Context& context_;
  Network& network_;
  const int node_;
  const uint64_t incarnation_;
  const std::shared_ptr<Process> process_;
  Thread thread_;
  Engine engine_;
  std::list<std::unique_ptr<Handler>> handlers_;
};

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_WORKER_H_
