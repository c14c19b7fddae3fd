#include "common/http_server.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/write.hpp>
#include <deque>
#include <optional>
#include <thread>

#include "common/http_reader.h"
#include "common/listener.h"
#include "common/live_set.h"
#include "common/status.h"
#include "common/tls.h"

namespace baton {
namespace {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
using Strand = asio::strand<asio::io_context::executor_type>;
using Tcp = asio::ip::tcp;

constexpr size_t kReadBytes = 16 << 10;
// Closing a socket with unread input resets it, which can destroy the response
// on its way. So the client gets this long to close first.
constexpr std::chrono::seconds kLinger(5);
// A client that has only just connected is about to send something.
constexpr std::chrono::seconds kFirstRequestGrace(10);
constexpr absl::Duration kShutdownGrace = absl::Seconds(1);

struct Token {};

// What connections share. It outlives them.
struct Shared {
  HttpService& service;
  const HttpLimits limits;
  const TlsIdentity* const tls;
  LiveSet<Token> busy;     // Requests that await the end of their response.
  LiveSet<Token> welcome;  // Connections from before WindDown.
  std::atomic<bool> keeping_alive = true;
  std::atomic<bool> winding_down = false;
};

// One client. Everything runs on its strand. A read is always outstanding, even
// while a response is awaited: that is how a disconnect is noticed at once.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Shared& shared, Strand strand, Tcp::socket socket)
      : shared_(shared),
        welcome_(shared.winding_down
                     ? nullptr
                     : shared.welcome.Add(std::make_unique<Token>())),
        strand_(std::move(strand)),
        socket_(std::move(socket)),
        timer_(strand_),
        reader_(shared.limits) {}

  // Runs `task` on the strand. Any thread may call this, and only this.
  void Post(std::function<void(Connection&)> task) {
    asio::post(strand_, [self = shared_from_this(), task = std::move(task)] {
      task(*self);
    });
  }

  void Start(bool admitted) {
    AwaitRequest();
    if (!admitted) {
      // Saying why would take a handshake, which is the costly part.
      if (shared_.tls != nullptr) return Close();
      Refuse(503, fmt::format("too many connections; the limit is {}",
                              shared_.limits.connections));
    }
    Read();
  }

  void Close() {
    ErrorCode ignored;
    socket_.close(ignored);
    timer_.cancel();
    EndExchange();
  }

  void HurryIfIdle() {
    if (!shared_.winding_down || busy_ || discarding_ || reader_.begun())
      return;
    CloseAfter(serial_ == 0 ? kFirstRequestGrace : HttpServer::kIdleGrace);
  }

  // Whether request number `serial` still awaits the end of its response.
  bool Answering(uint64_t serial) const { return busy_ && serial == serial_; }

  void SetOnEnd(std::function<void()> callback) {
    on_end_ = std::move(callback);
  }

  void Respond(const HttpResponse& response) {
    std::string fields =
        fmt::format("Content-Type: {}\r\nContent-Length: {}\r\n",
                    response.content_type, response.body.size());
    for (const auto& [name, value] : response.headers) {
      fields += fmt::format("{}: {}\r\n", name, value);
    }
    std::string bytes = Head(response.status, fields);
    if (!reader_.manner().head_only) bytes += response.body;
    Write(std::move(bytes), [this] { FinishResponse(); });
  }

  void Stream(const std::string& events, std::function<void()> then) {
    const bool chunked = reader_.manner().chunked;
    std::string bytes;
    if (!std::exchange(streaming_, true)) {
      // HTTP/1.0 has no chunks: closing the connection ends the body.
      keep_alive_ = keep_alive_ && chunked;
      bytes = Head(
          200, fmt::format("Content-Type: text/event-stream\r\n"
                           "Cache-Control: no-cache\r\n"
                           "X-Accel-Buffering: no\r\n{}",
                           chunked ? "Transfer-Encoding: chunked\r\n" : ""));
    }
    bytes += chunked && !events.empty()
                 ? fmt::format("{:x}\r\n{}\r\n", events.size(), events)
                 : events;
    if (!then) {
      if (chunked) bytes += "0\r\n\r\n";
      then = [this] { FinishResponse(); };
    }
    Write(std::move(bytes), std::move(then));
  }

 private:
  struct Output {
    std::string bytes;
    std::function<void()> then;
  };

  void AwaitRequest() {
    reader_.Reset();
    streaming_ = false;
    CloseAfter(shared_.limits.timeout);
    HurryIfIdle();
  }

  void Read() {
    // Not into the reader itself, which is used while this is outstanding.
    socket_.async_read_some(
        asio::buffer(block_),
        [self = shared_from_this()](const ErrorCode& error, size_t count) {
          if (error || !self->socket_.is_open()) return self->Close();
          self->OnBytes({self->block_.data(), count});
          self->Read();
        });
  }

  void OnBytes(std::string_view bytes) {
    if (discarding_) return;
    if (shared_.tls == nullptr) return OnInput(bytes);
    if (!tls_) {
      if (!TlsSession::Opens(bytes.front())) {
        return Refuse(400, "this port speaks TLS: use https://");
      }
      tls_.emplace(*shared_.tls);
    }
    std::string plain;
    const bool open = tls_->Receive(bytes, plain);
    std::string reply = tls_->TakeOutput();
    if (open) {
      if (!reply.empty()) Enqueue(std::move(reply), nullptr);
      return OnInput(plain);
    }
    if (busy_ || reply.empty()) return Close();
    StopListening();
    Enqueue(std::move(reply), [this] { Close(); });  // An alert that says why.
  }

  void OnInput(std::string_view bytes) {
    reader_.Append(bytes);
    Parse();
    if (reader_.buffered() <= shared_.limits.header_bytes + kReadBytes) return;
    if (!busy_) return Refuse(400, "malformed HTTP: a line is too long");
    // Too much is pipelined. The client must send it again, as after any close.
    StopListening();
  }

  void Parse() {
    using enum HttpReader::Step;
    while (!busy_) {
      const bool begun = reader_.begun();
      const HttpReader::Step step = reader_.Advance();
      // The idle time does not count.
      if (!begun && reader_.begun()) CloseAfter(shared_.limits.timeout);
      if (step == kNeedMore) return;
      if (step == kHead) OnHead();
      if (step == kDone) Dispatch();
      if (step == kMalformed)
        Refuse(reader_.fault().status, reader_.fault().message);
    }
  }

  void OnHead() {
    keep_alive_ = reader_.manner().keep_alive;
    if (const auto refusal = shared_.service.Screen(reader_.request())) {
      Refuse(*refusal);
    } else if (!welcome_ && reader_.request().method == "POST") {
      Refuse(503, "the server is shutting down");
    } else if (reader_.manner().awaits_continue) {
      Write("HTTP/1.1 100 Continue\r\n\r\n", nullptr);
    }
  }

  void Refuse(int status, std::string_view message) {
    Refuse(shared_.service.Refusal(reader_.path(), status, message));
  }

  void Refuse(const HttpResponse& response) {
    BeginExchange();
    StopListening();
    Respond(response);
  }

  void StopListening() {
    keep_alive_ = false;
    discarding_ = true;
    reader_.DiscardBuffered();
  }

  void Dispatch();

  void BeginExchange() {
    busy_ = shared_.busy.Add(std::make_unique<Token>());
    ++serial_;
    NeverClose();
  }

  void EndExchange() {
    if (on_end_) std::exchange(on_end_, nullptr)();
    busy_.reset();
  }

  void FinishResponse() {
    EndExchange();
    if (keep_alive_) {
      AwaitRequest();
      return Parse();
    }
    StopListening();
    if (!tls_) return Linger();
    tls_->End();
    Enqueue(tls_->TakeOutput(), [this] { Linger(); });
  }

  void Linger() {
    ErrorCode ignored;
    socket_.shutdown(Tcp::socket::shutdown_send, ignored);
    CloseAfter(kLinger);
  }

  std::string Head(int status, std::string_view fields) {
    keep_alive_ = keep_alive_ && shared_.keeping_alive;
    return fmt::format("HTTP/1.1 {} {}\r\n{}Connection: {}\r\n\r\n", status,
                       HttpReason(status), fields,
                       keep_alive_ ? "keep-alive" : "close");
  }

  void Write(std::string bytes, std::function<void()> then) {
    if (tls_) {
      tls_->Send(bytes);
      bytes = tls_->TakeOutput();
    }
    Enqueue(std::move(bytes), std::move(then));
  }

  // The queue holds at most a handshake, a 100 Continue and one part of a
  // response.
  void Enqueue(std::string bytes, std::function<void()> then) {
    output_.push_back({std::move(bytes), std::move(then)});
    if (output_.size() == 1) WriteFirst();
  }

  void WriteFirst() {
    CloseAfter(shared_.limits.timeout);
    asio::async_write(
        socket_, asio::buffer(output_.front().bytes),
        [self = shared_from_this()](const ErrorCode& error, size_t /*count*/) {
          if (error || !self->socket_.is_open()) return self->Close();
          self->OnWritten();
        });
  }

  void OnWritten() {
    const std::function<void()> then = std::move(output_.front().then);
    output_.pop_front();
    if (!output_.empty()) {
      WriteFirst();
    } else if (busy_) {
      NeverClose();  // It is the service's turn.
    } else {
      HurryIfIdle();
    }
    if (then) then();
  }

  // A stream moves the deadline twice for each token, so moving it later does
  // not touch the timer: that looks again when it fires.
  void CloseAfter(std::chrono::milliseconds delay) {
    deadline_ = asio::steady_timer::clock_type::now() + delay;
    if (!timer_set_ || deadline_ < timer_.expiry()) SetTimer();
  }

  void NeverClose() { deadline_ = asio::steady_timer::time_point::max(); }

  void SetTimer() {
    if (!socket_.is_open()) return;
    timer_set_ = true;
    timer_.expires_at(deadline_);
    timer_.async_wait([self = shared_from_this()](const ErrorCode& error) {
      if (error) return;
      if (asio::steady_timer::clock_type::now() >= self->deadline_) {
        return self->Close();
      }
      self->SetTimer();
    });
  }

  Shared& shared_;
  const std::shared_ptr<Token> welcome_;
  const Strand strand_;
  Tcp::socket socket_;
  asio::steady_timer timer_;
  asio::steady_timer::time_point deadline_;
  bool timer_set_ = false;
  std::optional<TlsSession> tls_;

  std::array<char, kReadBytes> block_;
  HttpReader reader_;
  bool discarding_ = false;
  std::deque<Output> output_;

  // Of the current request.
  uint64_t serial_ = 0;
  std::shared_ptr<Token> busy_;
  std::function<void()> on_end_;
  bool keep_alive_ = false;
  bool streaming_ = false;
};

class Exchange final : public HttpExchange {
 public:
  Exchange(std::weak_ptr<Connection> connection, uint64_t serial)
      : connection_(std::move(connection)), serial_(serial) {}

  void Respond(HttpResponse response) override {
    Run([response = std::move(response)](Connection& connection) {
      connection.Respond(response);
    });
  }

  void Stream(std::string events, std::function<void()> then) override {
    Run([events = std::move(events), then = std::move(then)](
            Connection& connection) { connection.Stream(events, then); });
  }

  void OnEnd(std::function<void()> callback) override {
    Run([callback](Connection& connection) { connection.SetOnEnd(callback); },
        callback);
  }

 private:
  // Runs `task` if the exchange is still going on, and `otherwise` if not.
  void Run(
      std::function<void(Connection&)> task,
      const std::function<void()>& otherwise = [] {}) {
    const std::shared_ptr<Connection> connection = connection_.lock();
    if (!connection) return otherwise();
    connection->Post(
        [serial = serial_, task = std::move(task), otherwise](Connection& on) {
          on.Answering(serial) ? task(on) : otherwise();
        });
  }

  const std::weak_ptr<Connection> connection_;
  const uint64_t serial_;
};

void Connection::Dispatch() {
  BeginExchange();
  shared_.service.Serve(std::move(reader_.request()),
                        std::make_shared<Exchange>(weak_from_this(), serial_));
}

class Server final : public HttpServer {
 public:
  Server(HttpService& service, std::unique_ptr<Listener> listener,
         const HttpLimits& limits, const TlsIdentity* tls)
      : shared_{.service = service, .limits = limits, .tls = tls},
        listener_(std::move(listener)) {
    const unsigned count =
        std::clamp(std::thread::hardware_concurrency() / 4, 1U, 8U);
    for (unsigned i = 0; i < count; ++i) {
      threads_.emplace_back([this] { context_.run(); });
    }
  }

  ~Server() override {
    shared_.busy.AwaitEmpty(kShutdownGrace);
    listener_->Stop();
    PostToAll(&Connection::Close);
    work_.reset();
    for (std::thread& thread : threads_) thread.join();
    // Another thread may have posted to a connection just as it closed.
    while (!connections_.AwaitEmpty(absl::Milliseconds(1))) {
      context_.restart();
      context_.poll();
    }
  }

  int port() const override { return listener_->port(); }

  void StartAccepting() override {
    listener_->Start([this](int /*listening*/, int fd) { Adopt(fd); });
  }
  void StopAccepting() override { listener_->Stop(); }
  void StopKeepingAlive() override { shared_.keeping_alive = false; }

  void WindDown() override {
    StopKeepingAlive();
    shared_.winding_down = true;
    PostToAll(&Connection::HurryIfIdle);
  }
  bool WoundDown() const override { return shared_.welcome.size() == 0; }

 private:
  void PostToAll(void (Connection::*task)()) {
    for (const auto& connection : connections_.Snapshot())
      connection->Post(task);
  }

  void Adopt(int fd) {
    const Strand strand = asio::make_strand(context_);
    Tcp::socket socket(strand);
    ErrorCode error;
    socket.assign(Tcp::v4(), fd, error);  // The family is never looked at.
    if (error) {
      close(fd);
      return;
    }
    const bool admitted = connections_.size() < shared_.limits.connections;
    connections_
        .Add(std::make_unique<Connection>(shared_, strand, std::move(socket)))
        ->Post([admitted](Connection& on) { on.Start(admitted); });
  }

  Shared shared_;
  LiveSet<Connection> connections_;
  asio::io_context context_;
  asio::executor_work_guard<asio::io_context::executor_type> work_{
      context_.get_executor()};
  const std::unique_ptr<Listener> listener_;
  std::vector<std::thread> threads_;
};

}  // namespace

std::unique_ptr<HttpServer> HttpServer::Create(
    HttpService& service, std::unique_ptr<Listener> listener,
    const HttpLimits& limits, const TlsIdentity* tls) {
  return std::make_unique<Server>(service, std::move(listener), limits, tls);
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    HttpService& service, const std::string& host, int port,
    const HttpLimits& limits, const TlsIdentity* tls) {
  BATON_ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener,
                         Listener::Open(host, port, Listener::AnyIpv4::kIpv4));
  auto server = Create(service, std::move(listener), limits, tls);
  server->StartAccepting();
  return server;
}

}  // namespace baton
