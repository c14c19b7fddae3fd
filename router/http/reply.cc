#include "router/http/reply.h"

#include <utility>
#include <vector>

#include "common/status.h"
#include "router/router.h"

namespace baton::router {
namespace {

// Whichever callback is outstanding owns it.
class Reply : public std::enable_shared_from_this<Reply> {
 public:
  Reply(Router& router, std::shared_ptr<Generation> generation,
        std::unique_ptr<ReplyWriter> writer,
        std::shared_ptr<HttpExchange> exchange)
      : router_(router),
        generation_(std::move(generation)),
        writer_(std::move(writer)),
        exchange_(std::move(exchange)) {}

  void Pull() {
    generation_->Next(
        [self = shared_from_this()](absl::StatusOr<v1::GenerateResponse> next) {
          if (!next.ok()) return self->Fail(next.status());
          if (self->writer_->streams()) return self->Send(*next);
          self->Collect(*std::move(next));
        });
  }

 private:
  void Respond(HttpResponse response) const {
    response.headers.emplace_back(
        writer_->api() == Api::kAnthropic ? "request-id" : "x-request-id",
        generation_->id());
    exchange_->Respond(std::move(response));
  }

  void Fail(const absl::Status& error) {
    const Api api = writer_->api();
    if (!started_) return Respond(ErrorResponse(api, error));
    exchange_->Stream(ErrorEvent(api, error), nullptr);
  }

  // Pulling only after each write is what bounds a slow reader's buffer.
  void Send(const v1::GenerateResponse& response) {
    std::string events = writer_->Events(response);
    if (events.empty()) return Pull();
    started_ = true;
    std::function<void()> then;
    if (!IsLast(response)) then = [self = shared_from_this()] { self->Pull(); };
    exchange_->Stream(std::move(events), std::move(then));
  }

  void Collect(v1::GenerateResponse response) {
    const bool last = IsLast(response);
    const size_t index = response.choice();
    if (index >= choices_.size()) choices_.resize(index + 1);
    JoinResponse(std::move(response), choices_[index]);
    if (!last) return Pull();
    const auto respond = [self = shared_from_this(), index] {
      const v1::Usage& usage = self->choices_[index].usage();
      self->Respond({.body = self->writer_->Body(self->choices_, usage)});
    };
    // Logprobs can run to megabytes. If the pool is full, a finished answer is
    // still worth the delay.
    if (choices_[index].logprobs().empty() ||
        !router_.pool().Post(respond).ok()) {
      respond();
    }
  }

  Router& router_;
  const std::shared_ptr<Generation> generation_;
  const std::unique_ptr<ReplyWriter> writer_;
  const std::shared_ptr<HttpExchange> exchange_;
  bool started_ = false;
  std::vector<v1::GenerateResponse> choices_;
};

}  // namespace

void JoinResponse(v1::GenerateResponse part, v1::GenerateResponse& whole) {
  whole.mutable_text()->append(part.text());
  whole.mutable_reasoning()->append(part.reasoning());
  for (v1::ToolCallPart& call : *part.mutable_tool_calls()) {
    if (call.index() < whole.tool_calls_size()) {
      whole.mutable_tool_calls(call.index())
          ->mutable_arguments_json()
          ->append(call.arguments_json());
    } else {
      *whole.add_tool_calls() = std::move(call);
    }
  }
  part.clear_text();
  part.clear_reasoning();
  part.clear_tool_calls();
  whole.MergeFrom(part);  // Appends lists, and replaces the rest.
}

void GenerateReply(Router& router, v1::GenerateRequest request, Caller caller,
                   std::unique_ptr<ReplyWriter> writer,
                   std::shared_ptr<HttpExchange> exchange) {
  auto generation = router.Generate(std::move(request), std::move(caller));
  exchange->OnEnd(
      [generation] { generation->Cancel(Cancelled("the client has gone")); });
  std::make_shared<Reply>(router, std::move(generation), std::move(writer),
                          std::move(exchange))
      ->Pull();
}

}  // namespace baton::router
