#include "common/http_server.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <string>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "common/status.h"

namespace baton {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

constexpr absl::Duration kPatience = absl::Seconds(20);

class Client {
 public:
  explicit Client(int port) : fd_(socket(AF_INET, SOCK_STREAM, 0)) {
    const timeval timeout = absl::ToTimeval(kPatience);
    setsockopt(fd_, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
    const sockaddr_in address{.sin_family = AF_INET,
                              .sin_port = htons(port),
                              .sin_addr = {htonl(INADDR_LOOPBACK)}};
    BATON_CHECK(connect(fd_, reinterpret_cast<const sockaddr*>(&address),
                        sizeof(address)) == 0);
  }
  Client(const Client&) = delete;
  ~Client() { close(fd_); }

  Client& Send(const std::string& bytes) {
    EXPECT_EQ(send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL),
              std::ssize(bytes));
    return *this;
  }

  // Reads up to `end`, or without one until the server closes.
  std::string Read(const std::string& end = "") const {
    std::string bytes;
    while (end.empty() || !bytes.ends_with(end)) {
      char byte = 0;
      const ssize_t count = recv(fd_, &byte, 1, 0);
      EXPECT_GE(count, 0) << bytes;
      if (count <= 0) break;
      bytes += byte;
    }
    return bytes;
  }

 private:
  const int fd_;
};

class HttpServerTest : public testing::Test, public HttpService {
 protected:
  std::optional<HttpResponse> Screen(const HttpMessage& head) const override {
    if (head.path != "/private") return std::nullopt;
    return Refusal(head.path, 401, head.headers.at(0).first);
  }

  void Serve(HttpMessage request,
             std::shared_ptr<HttpExchange> exchange) override {
    if (request.path == "/stream") {
      exchange->Stream("one", [exchange] { exchange->Stream("two", nullptr); });
    } else if (request.path == "/wait" || request.path == "/flood") {
      exchange->OnEnd([this] { ended_.Notify(); });
      if (request.path == "/flood") Flood(exchange);
      began_.Notify();
    } else {
      exchange->Respond({.body = "<" + request.path + request.body + ">"});
    }
  }

  HttpResponse Refusal(std::string_view /*path*/, int status,
                       std::string_view message) const override {
    return {.status = status, .body = std::string(message)};
  }

  void Flood(const std::shared_ptr<HttpExchange>& exchange) {
    ++megabytes_;
    exchange->Stream(std::string(1 << 20, 'x'),
                     [this, exchange] { Flood(exchange); });
  }

  int Start(const HttpLimits& limits = {}) {
    server_ = HttpServer::Start(*this, "127.0.0.1", 0, limits).value();
    return server_->port();
  }

  absl::Notification began_;
  absl::Notification ended_;
  std::atomic<int> megabytes_ = 0;
  std::unique_ptr<HttpServer> server_;
};

TEST_F(HttpServerTest, AnswersPipelinedRequestsInOrder) {
  Client client(Start());
  client.Send(
      "POST /a?q HTTP/1.1\r\nContent-Length: 2\r\n\r\n12\r\n"
      "GET /stream HTTP/1.1\r\n\r\n"
      "HEAD /head HTTP/1.1\r\n\r\n"
      "POST /b HTTP/1.1\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n"
      "\r\n1\r\n3\r\n1\r\n4\r\n0\r\n\r\n");
  EXPECT_THAT(client.Read(">"), EndsWith("keep-alive\r\n\r\n</a12>"));
  EXPECT_THAT(client.Read("0\r\n\r\n"),
              EndsWith("\r\n\r\n3\r\none\r\n3\r\ntwo\r\n0\r\n\r\n"));
  EXPECT_THAT(client.Read("\r\n\r\n"), HasSubstr("Content-Length: 7"));
  const std::string last = client.Read();
  EXPECT_THAT(last, StartsWith("HTTP/1.1 200 OK"));
  EXPECT_THAT(last, EndsWith("close\r\n\r\n</b34>"));
}

TEST_F(HttpServerTest, StreamsToHttp10WithoutChunks) {
  EXPECT_THAT(Client(Start()).Send("GET /stream HTTP/1.0\r\n\r\n").Read(),
              EndsWith("close\r\n\r\nonetwo"));
}

TEST_F(HttpServerTest, InvitesTheBodyOnlyIfItFits) {
  const int port = Start({.body_bytes = 4});
  const std::string head =
      "POST /a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: ";
  Client client(port);
  EXPECT_EQ(client.Send(head + "4\r\n\r\n").Read("\r\n\r\n"),
            "HTTP/1.1 100 Continue\r\n\r\n");
  EXPECT_THAT(client.Send("1234").Read(">"), EndsWith("</a1234>"));
  EXPECT_THAT(client.Send(head + "5\r\n\r\n").Read(),
              StartsWith("HTTP/1.1 413"));
}

TEST_F(HttpServerTest, RefusesWhatIsTooLargeOrMalformed) {
  const int port = Start({.body_bytes = 4, .header_bytes = 100});
  const auto status = [port](const std::string& request) {
    return Client(port).Send(request).Read().substr(9, 3);
  };
  const std::string chunked =
      "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  const std::string filler(1 << 20, 'x');
  EXPECT_EQ(status("GET / HTTP/1.1\r\nA: " + filler), "431");
  EXPECT_EQ(status("PUT / HTTP/1.1\r\nContent-Length: 9\r\n\r\n" + filler),
            "413");
  EXPECT_EQ(status(chunked + "3\r\nabc\r\n3\r\nabc\r\n"), "413");
  EXPECT_EQ(status(chunked + "1;" + filler), "400");
  EXPECT_EQ(status("not HTTP at all\r\n\r\n"), "400");
}

TEST_F(HttpServerTest, AScreenedRequestIsRefusedWithoutItsBody) {
  const std::string reply =
      Client(Start())
          .Send(
              "POST /private HTTP/1.1\r\nExpect: 100-continue\r\n"
              "Content-Length: 9\r\n\r\n")
          .Read();
  EXPECT_THAT(reply, StartsWith("HTTP/1.1 401"));
  EXPECT_THAT(reply, EndsWith("close\r\n\r\nexpect"));
}

TEST_F(HttpServerTest, AnOpenConnectionGetsOneMoreAnswerAndNoticeOfItsEnd) {
  const int port = Start();
  const std::string post = "POST /a HTTP/1.1\r\nContent-Length: 1\r\n";
  {
    Client idle(port);
    Client busy(port);
    idle.Send(post + "\r\n1").Read(">");
    busy.Send(post + "Expect: 100-continue\r\n\r\n").Read("\r\n\r\n");
    server_->WindDown();
    EXPECT_THAT(Client(port).Send(post + "\r\n2").Read(),
                StartsWith("HTTP/1.1 503"));
    EXPECT_THAT(Client(port).Send("GET /b HTTP/1.1\r\n\r\n").Read(),
                EndsWith("close\r\n\r\n</b>"));
    EXPECT_EQ(idle.Read(), "");
    EXPECT_FALSE(server_->WoundDown());
    EXPECT_THAT(busy.Send("3").Read(), EndsWith("close\r\n\r\n</a3>"));
  }
  const absl::Time deadline = absl::Now() + kPatience;
  while (!server_->WoundDown()) {
    ASSERT_LT(absl::Now(), deadline);
    absl::SleepFor(absl::Milliseconds(1));
  }
}

TEST_F(HttpServerTest, BoundsConnections) {
  const int port = Start({.connections = 1});
  Client first(port);
  EXPECT_THAT(Client(port).Read(), HasSubstr("too many connections"));
  EXPECT_THAT(first.Send("GET /a HTTP/1.1\r\n\r\n").Read(">"),
              EndsWith("</a>"));
}

TEST_F(HttpServerTest, TimesOutAnIdleClientButNotAWaitingOne) {
  const int port = Start({.timeout = std::chrono::milliseconds(300)});
  {
    Client waiting(port);
    waiting.Send("GET /wait HTTP/1.1\r\n\r\n");
    ASSERT_TRUE(began_.WaitForNotificationWithTimeout(kPatience));
    EXPECT_EQ(Client(port).Send("GET /a HT").Read(), "");
    EXPECT_FALSE(ended_.HasBeenNotified());
  }
  EXPECT_TRUE(ended_.WaitForNotificationWithTimeout(kPatience));
}

TEST_F(HttpServerTest, AClientThatDoesNotReadIsBoundedAndThenDropped) {
  const int port = Start({.timeout = std::chrono::milliseconds(500)});
  Client stalled(port);
  stalled.Send("GET /flood HTTP/1.1\r\n\r\n");
  EXPECT_THAT(Client(port).Send("GET /a HTTP/1.1\r\n\r\n").Read(">"),
              EndsWith("</a>"));
  EXPECT_TRUE(ended_.WaitForNotificationWithTimeout(kPatience));
  EXPECT_LT(megabytes_, 64);  // What the kernel's buffers can take.
}

}  // namespace
}  // namespace baton
