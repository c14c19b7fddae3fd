#include "tests/simulation/network.h"

#include <array>
#include <deque>

#include "common/status.h"

namespace baton::simulation {
namespace {

constexpr int kClient = 0;
constexpr int kServer = 1;

// Also how soon traffic resumes after a partition.
constexpr Duration kPingInterval = 250ms;
// Each side's keep-alive interval and timeout in common/grpc.cc, together.
constexpr std::array<Duration, 2> kPatience = {10s, 26s};
constexpr Duration kSlowDelay = 300ms;

}  // namespace

struct Pipe {
  struct Packet {
    Time due;
    std::variant<Message, absl::Status> content;
  };
  struct Side {
    std::deque<Packet> under_way;  // From this side.
    std::deque<Message> unread;
    std::optional<absl::Status> end;
    bool finished = false;
    Time heard_at{};
    Action wake;
  };

  int node(int side) const {
    return side == kClient ? ends.client : ends.server;
  }
  bool open() const { return !sides[kClient].end && !sides[kServer].end; }

  Network::Ends ends;
  std::array<Side, 2> sides;
  bool accepted = false;
  bool silent = false;
};

Stream::~Stream() {
  if (!pipe_) return;
  pipe_->sides[side_].wake = nullptr;
  Finish(Unavailable("the connection was reset"));
}

void Stream::OnNews(Action wake) { pipe_->sides[side_].wake = std::move(wake); }

void Stream::Write(Message message) {
  if (pipe_->sides[side_].finished || cancelled()) return;
  network_.Send(pipe_, side_, std::move(message));
}

void Stream::Finish(const absl::Status& status) {
  if (std::exchange(pipe_->sides[side_].finished, true)) return;
  network_.Send(pipe_, side_, status);
}

void Stream::Cancel() {
  const absl::Status status = Cancelled("the call was cancelled");
  pipe_->sides[side_].unread.clear();
  Finish(status);
  network_.End(*pipe_, side_, status);
}

std::optional<Message> Stream::Next() {
  std::deque<Message>& unread = pipe_->sides[side_].unread;
  if (unread.empty()) return std::nullopt;
  Message message = std::move(unread.front());
  unread.pop_front();
  return message;
}

const std::optional<absl::Status>& Stream::end() const {
  return pipe_->sides[side_].end;
}

Network::Network(Context& context)
    : context_(context), servers_(context.deployment.router() + 1) {
  Ping();
}

Stream Network::Call(const Ends& ends) {
  const auto pipe = std::make_shared<Pipe>();
  pipe->ends = ends;
  for (Pipe::Side& side : pipe->sides) side.heard_at = context_.clock.now();
  pipes_.push_back(pipe);
  return {*this, pipe, kClient};
}

Duration Network::Delay(int a, int b, Duration usual) {
  const bool slow = context_.clock.now() < Between(a, b).slow_until;
  return context_.random.Between(usual / 8, slow ? usual + kSlowDelay : usual);
}

void Network::Send(const std::shared_ptr<Pipe>& pipe, int from,
                   std::variant<Message, absl::Status> content) {
  if (pipe->silent) return;
  const Duration delay =
      Delay(pipe->ends.client, pipe->ends.server, context_.deployment.latency);
  pipe->sides[from].under_way.push_back(
      {context_.clock.now() + delay, std::move(content)});
  context_.clock.After(delay, [this, pipe, from] { Deliver(pipe, from); });
}

void Network::Deliver(const std::shared_ptr<Pipe>& pipe, int from) {
  std::deque<Pipe::Packet>& packets = pipe->sides[from].under_way;
  const auto is_due = [&] {
    return !packets.empty() && packets.front().due <= context_.clock.now();
  };
  if (!is_due() || pipe->silent ||
      IsCut(pipe->ends.client, pipe->ends.server)) {
    return;
  }
  if (!std::exchange(pipe->accepted, true)) {
    Stream stream(*this, pipe, kServer);  // Refused, if nobody takes it.
    if (Server* server = servers_[pipe->ends.server]) {
      server->Accept(pipe->ends.method, std::move(stream));
    }
  }
  Pipe::Side& to = pipe->sides[1 - from];
  for (; is_due(); packets.pop_front()) {
    auto& content = packets.front().content;
    if (to.end) continue;
    if (Message* message = std::get_if<Message>(&content)) {
      to.unread.push_back(std::move(*message));
    } else {
      to.end = std::get<absl::Status>(content);
    }
  }
  if (to.wake) context_.clock.After(context_.Jitter(), to.wake);
}

void Network::End(Pipe& pipe, int side, const absl::Status& status) {
  Pipe::Side& ended = pipe.sides[side];
  if (ended.end) return;
  ended.end = status;
  if (ended.wake) context_.clock.After(context_.Jitter(), ended.wake);
}

void Network::Ping() {
  const Time now = context_.clock.now();
  std::erase_if(pipes_, [](const auto& pipe) { return pipe.expired(); });
  for (const std::weak_ptr<Pipe>& weak : pipes_) {
    const std::shared_ptr<Pipe> pipe = weak.lock();
    const bool cut = IsCut(pipe->ends.client, pipe->ends.server);
    for (const int side : {kClient, kServer}) {
      Deliver(pipe, side);
      const Server* peer = servers_[pipe->node(1 - side)];
      Pipe::Side& own = pipe->sides[side];
      if (!cut && (peer == nullptr || !peer->frozen())) {
        own.heard_at = now;
      } else if (!own.end && now - own.heard_at > kPatience[side]) {
        context_.Note(pipe->node(side), "pings went unanswered");
        const absl::Status status = Unavailable("pings went unanswered");
        End(*pipe, side, status);
        Send(pipe, side, status);
      }
    }
  }
  context_.clock.After(kPingInterval, [this] { Ping(); });
}

std::shared_ptr<Pipe> Network::Pick(Method method) {
  std::shared_ptr<Pipe> picked;
  int32_t seen = 0;
  for (const std::weak_ptr<Pipe>& weak : pipes_) {
    const std::shared_ptr<Pipe> pipe = weak.lock();
    if (pipe && pipe->ends.method == method && pipe->open() &&
        context_.random.OneIn(++seen)) {
      picked = pipe;
    }
  }
  return picked;
}

std::optional<Network::Ends> Network::Break(Method method) {
  const std::shared_ptr<Pipe> pipe = Pick(method);
  if (!pipe) return std::nullopt;
  pipe->silent = true;
  for (const int side : {kClient, kServer}) {
    const Duration delay = context_.random.Between(0us, kSlowDelay);
    context_.clock.After(delay, [this, pipe, side] {
      End(*pipe, side, Unavailable("the stream broke"));
    });
  }
  return pipe->ends;
}

std::optional<Network::Ends> Network::Silence(Method method) {
  const std::shared_ptr<Pipe> pipe = Pick(method);
  if (!pipe) return std::nullopt;
  pipe->silent = true;
  return pipe->ends;
}

}  // namespace baton::simulation
