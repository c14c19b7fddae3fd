#include "common/http_server.h"

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <deque>
#include <optional>
#include <thread>

#include "absl/strings/ascii.h"
#include "common/grpc.h"
#include "common/live_set.h"
#include "common/log.h"
#include "common/status.h"
#include "common/tls.h"

namespace baton {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using ErrorCode = boost::system::error_code;
using Strand = asio::strand<asio::io_context::executor_type>;
using Tcp = asio::ip::tcp;

constexpr size_t kReadBytes = 16 << 10;
// Closing a socket with unread input resets it, which can destroy the response
// on its way. So the client gets this long to close first.
constexpr std::chrono::seconds kLinger(5);
constexpr std::chrono::milliseconds kAcceptRetry(100);
constexpr absl::Duration kShutdownGrace = absl::Seconds(1);

// Exists while a request awaits the end of its response.
struct Busy {};

// What connections share. It outlives them.
struct Shared {
  HttpService& service;
  const HttpLimits limits;
  const TlsIdentity* const tls;
  LiveSet<Busy> busy;
};

// One client. Everything runs on its strand. A read is always outstanding, even
// while a response is awaited: that is how a disconnect is noticed at once.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Shared& shared, Strand strand, Tcp::socket socket)
      : shared_(shared),
        strand_(std::move(strand)),
        socket_(std::move(socket)),
        timer_(strand_) {}

  // Runs `task` on the strand. Any thread may call this, and only this.
  void Post(std::function<void(Connection&)> task) {
    asio::post(strand_, [self = shared_from_this(), task = std::move(task)] {
      task(*self);
    });
  }

  void Start(bool admitted) {
    ErrorCode ignored;
    socket_.set_option(Tcp::no_delay(true), ignored);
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
    if (!head_only_) bytes += response.body;
    Write(std::move(bytes), [this] { FinishResponse(); });
  }

  void Stream(const std::string& events, std::function<void()> then) {
    std::string bytes;
    if (!std::exchange(streaming_, true)) {
      // HTTP/1.0 has no chunks: closing the connection ends the body.
      keep_alive_ = keep_alive_ && chunked_;
      bytes = Head(
          200, fmt::format("Content-Type: text/event-stream\r\n"
                           "Cache-Control: no-cache\r\n"
                           "X-Accel-Buffering: no\r\n{}",
                           chunked_ ? "Transfer-Encoding: chunked\r\n" : ""));
    }
    bytes += chunked_ && !events.empty()
                 ? fmt::format("{:x}\r\n{}\r\n", events.size(), events)
                 : events;
    if (!then) {
      if (chunked_) bytes += "0\r\n\r\n";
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
    parser_.emplace();
    parser_->header_limit(static_cast<uint32_t>(shared_.limits.header_bytes));
    parser_->body_limit(shared_.limits.body_bytes);
    request_ = {};
    head_only_ = streaming_ = false;
    CloseAfter(shared_.limits.timeout);
  }

  void Read() {
    // Not into input_ itself, which is parsed while this is outstanding.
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
    input_.commit(asio::buffer_copy(input_.prepare(bytes.size()),
                                    asio::buffer(bytes.data(), bytes.size())));
    Parse();
    if (input_.size() <= shared_.limits.header_bytes + kReadBytes) return;
    if (!busy_) return Refuse(400, "malformed HTTP: a line is too long");
    // Too much is pipelined. The client must send it again, as after any close.
    StopListening();
  }

  void Parse() {
    while (!busy_ && input_.size() > 0) {
      if (!parser_->got_some()) {
        // Some clients end a body with a line break that they do not count.
        const char first = *static_cast<const char*>(input_.data().data());
        if (first == '\r' || first == '\n') {
          input_.consume(1);
          continue;
        }
        CloseAfter(shared_.limits.timeout);  // The idle time does not count.
      }
      const bool had_header = parser_->is_header_done();
      ErrorCode error;
      input_.consume(parser_->put(input_.data(), error));
      if (error == http::error::need_more) return;
      if (error) return RefuseMalformed(error);
      if (!had_header && parser_->is_header_done() && !OnHead()) return;
      if (parser_->is_done()) return Dispatch();
    }
  }

  std::string Path() const {
    const auto target = parser_->get().target();
    return std::string(target.substr(0, target.find('?')));
  }

  // Returns whether the request goes on.
  bool OnHead() {
    const auto& head = parser_->get();
    keep_alive_ = head.keep_alive();
    chunked_ = head.version() >= 11;
    head_only_ = head.method() == http::verb::head;
    request_ = {.method = std::string(head.method_string()), .path = Path()};
    for (const auto& field : head) {
      request_.headers.emplace_back(
          absl::AsciiStrToLower(std::string(field.name_string())),
          std::string(field.value()));
    }
    if (const auto refusal = shared_.service.Screen(request_)) {
      Refuse(*refusal);
      return false;
    }
    if (!parser_->is_done() &&
        boost::beast::iequals(head[http::field::expect], "100-continue")) {
      Write("HTTP/1.1 100 Continue\r\n\r\n", nullptr);
    }
    return true;
  }

  void RefuseMalformed(const ErrorCode& error) {
    if (error == http::error::body_limit) {
      Refuse(413, fmt::format("the request body is larger than {} bytes",
                              shared_.limits.body_bytes));
    } else if (error == http::error::header_limit) {
      Refuse(431, fmt::format("the request headers are larger than {} bytes",
                              shared_.limits.header_bytes));
    } else {
      Refuse(400, "malformed HTTP: " + error.message());
    }
  }

  void Refuse(int status, std::string_view message) {
    Refuse(shared_.service.Refusal(Path(), status, message));
  }

  void Refuse(const HttpResponse& response) {
    BeginExchange();
    StopListening();
    Respond(response);
  }

  void StopListening() {
    keep_alive_ = false;
    discarding_ = true;
    input_.clear();
  }

  void Dispatch();

  void BeginExchange() {
    busy_ = shared_.busy.Add(std::make_unique<Busy>());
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

  std::string Head(int status, std::string_view fields) const {
    const auto reason = http::obsolete_reason(http::int_to_status(status));
    return fmt::format("HTTP/1.1 {} {}\r\n{}Connection: {}\r\n\r\n", status,
                       std::string_view(reason.data(), reason.size()), fields,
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
  const Strand strand_;
  Tcp::socket socket_;
  asio::steady_timer timer_;
  asio::steady_timer::time_point deadline_;
  bool timer_set_ = false;
  std::optional<TlsSession> tls_;

  std::array<char, kReadBytes> block_;
  boost::beast::flat_buffer input_;
  std::optional<http::request_parser<http::string_body>> parser_;
  bool discarding_ = false;
  std::deque<Output> output_;

  // Of the current request.
  HttpMessage request_;
  uint64_t serial_ = 0;
  std::shared_ptr<Busy> busy_;
  std::function<void()> on_end_;
  bool keep_alive_ = false;
  bool chunked_ = false;
  bool head_only_ = false;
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
  request_.body = std::move(parser_->get().body());
  BeginExchange();
  shared_.service.Serve(std::move(request_),
                        std::make_shared<Exchange>(weak_from_this(), serial_));
}

class Server final : public HttpServer {
 public:
  Server(HttpService& service, const HttpLimits& limits, const TlsIdentity* tls)
      : shared_{.service = service, .limits = limits, .tls = tls},
        acceptor_(asio::make_strand(context_)),
        retry_timer_(acceptor_.get_executor()) {}

  ~Server() override {
    if (threads_.empty()) return;
    shared_.busy.AwaitEmpty(kShutdownGrace);
    asio::post(acceptor_.get_executor(), [this] {
      ErrorCode ignored;
      acceptor_.close(ignored);
      retry_timer_.cancel();
      for (const auto& connection : connections_.Snapshot()) {
        connection->Post(&Connection::Close);
      }
    });
    for (std::thread& thread : threads_) thread.join();
    // Another thread may have posted to a connection just as it closed.
    while (!connections_.AwaitEmpty(absl::Milliseconds(1))) {
      context_.restart();
      context_.poll();
    }
  }

  ErrorCode Listen(const std::string& host, int port) {
    ErrorCode error;
    const auto found = Tcp::resolver(context_).resolve(
        host, std::to_string(port), Tcp::resolver::passive, error);
    if (error) return error;
    // For a name such as localhost, IPv4 is what more clients can reach.
    Tcp::endpoint endpoint = *found.begin();
    for (const auto& entry : found) {
      if (!endpoint.address().is_v4() && entry.endpoint().address().is_v4()) {
        endpoint = entry;
      }
    }
    acceptor_.open(endpoint.protocol(), error);
    if (!error) acceptor_.set_option(Tcp::acceptor::reuse_address(true), error);
    if (!error) acceptor_.bind(endpoint, error);
    if (!error) acceptor_.listen(Tcp::acceptor::max_listen_connections, error);
    if (!error) port_ = acceptor_.local_endpoint(error).port();
    if (error) return error;

    Accept();
    const unsigned count =
        std::clamp(std::thread::hardware_concurrency() / 4, 1U, 8U);
    for (unsigned i = 0; i < count; ++i) {
      threads_.emplace_back([this] { context_.run(); });
    }
    return error;
  }

  int port() const override { return port_; }

 private:
  void Accept() {
    const Strand strand = asio::make_strand(context_);
    acceptor_.async_accept(strand, [this, strand](const ErrorCode& error,
                                                  Tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) return AcceptLater(error);
      const bool admitted = connections_.size() < shared_.limits.connections;
      connections_
          .Add(std::make_unique<Connection>(shared_, strand, std::move(socket)))
          ->Post([admitted](Connection& on) { on.Start(admitted); });
      Accept();
    });
  }

  // Out of descriptors, most likely: trying again at once would spin.
  void AcceptLater(const ErrorCode& cause) {
    LogWarning("cannot accept an HTTP connection: {}", cause.message());
    retry_timer_.expires_after(kAcceptRetry);
    retry_timer_.async_wait([this](const ErrorCode& /*error*/) {
      if (acceptor_.is_open()) Accept();
    });
  }

  Shared shared_;
  LiveSet<Connection> connections_;
  asio::io_context context_;
  Tcp::acceptor acceptor_;
  asio::steady_timer retry_timer_;
  int port_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    HttpService& service, const std::string& host, int port,
    const HttpLimits& limits, const TlsIdentity* tls) {
  auto server = std::make_unique<Server>(service, limits, tls);
  if (const ErrorCode error = server->Listen(host, port)) {
    return Unavailable("cannot listen on {}: {}", JoinHostPort(host, port),
                       error.message());
  }
  return server;
}

}  // namespace baton
