// A router and its workers, and the ways to do them harm.
#ifndef BATON_TESTS_SIMULATION_CLUSTER_H_
#define BATON_TESTS_SIMULATION_CLUSTER_H_

#include <memory>
#include <vector>

#include "tests/simulation/router.h"
#include "tests/simulation/worker.h"

namespace baton::simulation {

class Cluster {
 public:
  explicit Cluster(Context& context);

  Router& router() { return router_; }

  // Runs the next event, and checks that every worker's pages add up.
  void RunNext();
  // No worker has a live request or a pinned page.
  bool idle() const;

  // Does one kind of harm, chosen at random, that passes by itself.
  void InjectFault();
  // When the last fault passes.
  Time faults_end() const { return faults_end_; }
  // Whether, since `time`, the worker has been dead, frozen or cut off from the
  // router, or the router may still have thought so.
  bool WasTroubled(int node, Time time) const {
    return troubled_until_[node] >= time;
  }

 private:
  void Start(int node);
  void Crash(int node, Duration length);
  void Freeze(int node, Duration length);
  void Partition(int node, Duration length);
  void BreakStream();
  void SilenceStream();
  void Trouble(int node, Duration length);
  int PickPeer(int node);

  Context& context_;
  Network network_;
  std::vector<std::unique_ptr<Worker>> workers_;  // Null while dead.
  Router router_;
  std::vector<Time> troubled_until_;
  Time faults_end_{};
};

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_CLUSTER_H_
