// gRPC's streams in simulated time. Each keeps its own order; between streams
// there is none.
#ifndef BATON_TESTS_SIMULATION_NETWORK_H_
#define BATON_TESTS_SIMULATION_NETWORK_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "baton/v1/transfer.pb.h"
#include "baton/v1/worker.pb.h"
#include "tests/simulation/context.h"
#include "tests/simulation/model_device.h"

namespace baton::simulation {

enum class Method : uint8_t {
  kWatchStatus,
  kLink,
  kGenerate,
  kSession,
  kCompute
};

// Accepts a session, and stands for the keys to the sender's pool.
struct PoolKeys {
  std::shared_ptr<ModelDevice> pool;
  std::weak_ptr<const Process> owner;
};

using Message =
    std::variant<v1::WorkerStatus, v1::LinkRequest, v1::DecodeRequest,
                 v1::DecodeEvent, v1::SessionRequest, PoolKeys,
                 v1::PrefillControl, v1::PrefillNotice>;

class Network;
struct Pipe;

// One end of a call. Destroying it unfinished resets the call, as the kernel
// does for a process that dies.
class Stream {
 public:
  Stream(Stream&&) = default;
  ~Stream();

  // `wake` is called whenever there is a message or an end to see.
  void OnNews(Action wake);

  void Write(Message message);
  // Closes this side, behind what it has written.
  void Finish(const absl::Status& status);
  // Ends the call here at once, with no more to read, and tells the peer.
  void Cancel();

  template <typename T>
  std::optional<T> Read() {
    std::optional<Message> message = Next();
    if (!message) return std::nullopt;
    return std::get<T>(*std::move(message));
  }
  // How the peer's side ended, once it has. Messages may still be unread.
  const std::optional<absl::Status>& end() const;
  bool cancelled() const { return end() && !end()->ok(); }

 private:
  friend class Network;
  Stream(Network& network, std::shared_ptr<Pipe> pipe, int side)
      : network_(network), pipe_(std::move(pipe)), side_(side) {}
  std::optional<Message> Next();

  Network& network_;
  std::shared_ptr<Pipe> pipe_;
  const int side_;
};

// What listens at a node.
class Server {
 public:
  virtual ~Server() = default;
  virtual bool frozen() const = 0;
  // Comes even while it is frozen, so it must leave the work to a Thread.
  virtual void Accept(Method method, Stream stream) = 0;
};

// Outlives its streams.
class Network {
 public:
  struct Ends {
    Method method;
    int client;
    int server;
  };

  explicit Network(Context& context);

  // Null when nothing listens there any more.
  void Listen(int node, Server* server) { servers_[node] = server; }
  Stream Call(const Ends& ends);

  // What holds between two nodes, in both directions, until the time given.
  struct Route {
    Time cut_until{};    // Traffic waits, and pings go unanswered.
    Time slow_until{};   // Messages and reads may take much longer.
    Time noisy_until{};  // Reads of pages may arrive with a bit flipped.
  };
  Route& Between(int a, int b) { return routes_[std::minmax(a, b)]; }
  bool IsCut(int a, int b) {
    return context_.clock.now() < Between(a, b).cut_until;
  }
  // A time of up to `usual`, unless the route is slow.
  Duration Delay(int a, int b, Duration usual);

  // Each picks an open call of `method`, if there is one. A broken call loses
  // what is under way, and both ends are told. A silent one delivers nothing
  // ever again, while its connection goes on answering pings.
  std::optional<Ends> Break(Method method);
  std::optional<Ends> Silence(Method method);

 private:
  friend class Stream;

  void Send(const std::shared_ptr<Pipe>& pipe, int from,
            std::variant<Message, absl::Status> content);
  void Deliver(const std::shared_ptr<Pipe>& pipe, int from);
  void End(Pipe& pipe, int side, const absl::Status& status);
  void Ping();
  std::shared_ptr<Pipe> Pick(Method method);

  Context& context_;
  std::vector<Server*> servers_;
  std::map<std::pair<int, int>, Route> routes_;
  std::vector<std::weak_ptr<Pipe>> pipes_;
};

}  // namespace baton::simulation

#endif  // BATON_TESTS_SIMULATION_NETWORK_H_
