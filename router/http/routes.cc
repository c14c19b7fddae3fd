#include "router/http/routes.h"

#include <ctime>
#include <string>
#include <utility>

#include "router/field_error.h"
#include "router/http/openai_request.h"
#include "router/http/openai_response.h"
#include "router/metrics.h"
#include "router/router.h"

namespace baton::router {
namespace {

// Carries one generation's output to its client. Whichever callback is
// outstanding owns it.
class Reply : public std::enable_shared_from_this<Reply> {
 public:
  Reply(Router& router, std::shared_ptr<Generation> generation,
        std::shared_ptr<HttpExchange> exchange, const ReplyOptions& options)
      : router_(router),
        generation_(std::move(generation)),
        exchange_(std::move(exchange)),
        stream_(options.stream),
        writer_(options, router.model_name(), std::time(nullptr)) {}

  void Pull() {
    generation_->Next(
        [self = shared_from_this()](absl::StatusOr<v1::GenerateResponse> next) {
          if (!next.ok()) return self->Fail(next.status());
          self->stream_ ? self->Send(*next) : self->Collect(*next);
        });
  }

 private:
  void Fail(const absl::Status& error) {
    if (!writer_.started()) return exchange_->Respond(ErrorResponse(error));
    exchange_->Stream(ErrorEvents(error), nullptr);
  }

  // Pulling only after each write is what bounds a slow reader's buffer.
  void Send(const v1::GenerateResponse& response) {
    std::function<void()> then;
    if (!IsLast(response)) then = [self = shared_from_this()] { self->Pull(); };
    exchange_->Stream(writer_.Events(response), std::move(then));
  }

  void Collect(const v1::GenerateResponse& response) {
    text_ += response.text();
    whole_.MergeFrom(response);  // Appends lists, but replaces the text.
    if (!IsLast(response)) return Pull();
    whole_.set_text(std::move(text_));
    const auto respond = [self = shared_from_this()] {
      self->exchange_->Respond({.body = self->writer_.Body(self->whole_)});
    };
    // Logprobs can run to megabytes. If the pool is full, a finished answer is
    // still worth the delay.
    if (whole_.logprobs().empty() || !router_.pool().Post(respond).ok()) {
      respond();
    }
  }

  Router& router_;
  const std::shared_ptr<Generation> generation_;
  const std::shared_ptr<HttpExchange> exchange_;
  const bool stream_;
  OpenAiWriter writer_;
  v1::GenerateResponse whole_;
  std::string text_;
};

void Complete(Router& router, OpenAiRoute route, std::string_view body,
              const std::shared_ptr<HttpExchange>& exchange) {
  absl::StatusOr<OpenAiRequest> request = ParseOpenAiRequest(route, body);
  if (!request.ok()) return exchange->Respond(ErrorResponse(request.status()));
  const auto generation = router.Generate(std::move(request->generate));
  exchange->OnEnd(
      [generation] { generation->Cancel(Cancelled("the client has gone")); });
  if (!router.has_tokenizer()) request->reply.token_ids = true;
  std::make_shared<Reply>(router, generation, exchange, request->reply)->Pull();
}

void ServeMetrics(Router& router,
                  const std::shared_ptr<HttpExchange>& exchange) {
  const auto respond = [&router, exchange] {
    exchange->Respond({.body = FormatMetrics(router.LastStatus()),
                       .content_type = kMetricsContentType});
  };
  // A large fleet's page takes a while. If the pool is full, it is all the more
  // wanted.
  if (!router.pool().Post(respond).ok()) respond();
}

}  // namespace

HttpResponse ErrorResponseFor(std::string_view /*path*/,
                              const absl::Status& error) {
  return ErrorResponse(error);
}

HttpRoutes::HttpRoutes(Router& router)
    : router_(router), started_at_(std::time(nullptr)) {}

void HttpRoutes::Handle(HttpRequest request,
                        std::shared_ptr<HttpExchange> exchange) {
  const std::string& path = request.path;
  const bool chat = path == "/v1/chat/completions";
  const bool generates = chat || path == "/v1/completions";
  if (!generates && path != "/health" && path != "/metrics" &&
      path != "/v1/models") {
    return exchange->Respond(
        Refusal(404, fmt::format("there is no route {}", Excerpt(path))));
  }
  if (generates ? request.method != "POST"
                : request.method != "GET" && request.method != "HEAD") {
    const char* allowed = generates ? "POST" : "GET, HEAD";
    HttpResponse response =
        Refusal(405, fmt::format("{} takes {}, not {}", path, allowed,
                                 Excerpt(request.method)));
    response.headers.emplace_back("Allow", allowed);
    return exchange->Respond(std::move(response));
  }
  if (path == "/health") return exchange->Respond(Health());
  if (path == "/metrics") return ServeMetrics(router_, exchange);
  if (path == "/v1/models") {
    return exchange->Respond(
        {.body = ModelListBody(router_.ListModels(), started_at_)});
  }
  const absl::Status queued = router_.pool().Post(
      [&router = router_, chat, body = std::move(request.body), exchange] {
        Complete(router, chat ? OpenAiRoute::kChat : OpenAiRoute::kCompletions,
                 body, exchange);
      });
  if (!queued.ok()) exchange->Respond(ErrorResponse(queued));
}

HttpResponse HttpRoutes::Refusal(int status, std::string_view message) const {
  return ErrorResponse(InvalidArgument("{}", message), status);
}

HttpResponse HttpRoutes::Health() const {
  if (router_.healthy()) return {.body = R"({"status":"ok"})"};
  return Refusal(503, "not ready to serve; `baton status` says why");
}

}  // namespace baton::router
