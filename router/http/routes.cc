#include "router/http/routes.h"

#include <algorithm>
#include <ctime>
#include <string>
#include <utility>

#include "router/field_error.h"
#include "router/http/anthropic_response.h"
#include "router/http/errors.h"
#include "router/http/openai_response.h"
#include "router/http/token_routes.h"
#include "router/metrics.h"
#include "router/router.h"
#include "router/tokenize.h"
#include "text/uri.h"

namespace baton::router {
namespace {

using Exchange = std::shared_ptr<HttpExchange>;

constexpr std::string_view kModelPrefix = "/v1/models/";

// A router that is not serving refuses the request later, in Generate.
bool TakesEffort(const Router& router) {
  const absl::StatusOr<const ServedModel*> model = router.model();
  return !model.ok() || (*model)->takes_effort;
}

absl::StatusOr<std::string> PromptText(const Router& router,
                                       const v1::GenerateRequest& request) {
  if (request.has_text()) return request.text();
  v1::DetokenizeRequest ids;
  *ids.mutable_token_ids() = request.token_ids().ids();
  absl::StatusOr<v1::DetokenizeResponse> decoded = Detokenize(router, ids);
  if (decoded.ok()) return std::move(*decoded->mutable_text());
  if (!absl::IsInvalidArgument(decoded.status())) return decoded.status();
  return BadField("echo", "cannot be used: {}", MessageOf(decoded.status()));
}

template <OpenAiRoute kRoute>
absl::Status Complete(Router& router, const HttpRequest& http,
                      const Exchange& exchange) {
  BATON_ASSIGN_OR_RETURN(
      OpenAiRequest request,
      ParseOpenAiRequest(kRoute, http.body, TakesEffort(router)));
  std::string echo;
  if (request.reply.echo) {
    BATON_ASSIGN_OR_RETURN(echo, PromptText(router, request.generate));
  }
  if (!router.has_tokenizer()) request.reply.token_ids = true;
  GenerateReply(
      router, std::move(request.generate), http.caller,
      std::make_unique<OpenAiWriter>(request.reply, router.model_name(),
                                     std::time(nullptr), std::move(echo)),
      exchange);
  return absl::OkStatus();
}

absl::Status CreateMessage(Router& router, const HttpRequest& http,
                           const Exchange& exchange) {
  BATON_ASSIGN_OR_RETURN(AnthropicRequest request,
                         ParseAnthropicRequest(http.body, TakesEffort(router)));
  if (!request.generate.has_max_tokens()) {
    return BadField("max_tokens", "is required");
  }
  GenerateReply(
      router, std::move(request.generate), http.caller,
      std::make_unique<AnthropicWriter>(request.reply, router.model_name()),
      exchange);
  return absl::OkStatus();
}

template <auto kParse, auto kMakeBody>
absl::Status CountPrompt(Router& router, const HttpRequest& http,
                         const Exchange& exchange) {
  BATON_ASSIGN_OR_RETURN(v1::TokenizeRequest request,
                         kParse(router, http.body));
  TaskPool& pool = router.PoolFor(request.request());
  auto answer = [&router, request = std::move(request), path = http.path,
                 caller = http.caller, exchange] {
    const auto response = Tokenize(router, request);
    exchange->Respond(response.ok()
                          ? HttpResponse{.body = kMakeBody(*response)}
                          : ErrorResponseFor(path, response.status()));
  };
  if (&pool != &router.pool()) return pool.Post(std::move(answer));
  answer();
  return absl::OkStatus();
}

absl::Status SpellTokens(Router& router, const HttpRequest& http,
                         const Exchange& exchange) {
  BATON_ASSIGN_OR_RETURN(std::string body, DetokenizeBody(router, http.body));
  exchange->Respond({.body = std::move(body)});
  return absl::OkStatus();
}

// `serve` runs on the router's pool. If it fails, it has sent nothing.
struct PostRoute {
  std::string_view path;
  absl::Status (*serve)(Router&, const HttpRequest&, const Exchange&);
};

constexpr PostRoute kPostRoutes[] = {
    {"/v1/chat/completions", Complete<OpenAiRoute::kChat>},
    {"/v1/completions", Complete<OpenAiRoute::kCompletions>},
    {"/v1/messages", CreateMessage},
    {"/v1/messages/count_tokens",
     CountPrompt<ParseCountTokens, CountTokensBody>},
    {"/tokenize", CountPrompt<ParseTokenize, TokenizeBody>},
    {"/detokenize", SpellTokens}};

void ServePost(Router& router, const PostRoute& route, HttpRequest request,
               const Exchange& exchange) {
  const auto report = [&route, exchange](const absl::Status& status) {
    if (!status.ok()) exchange->Respond(ErrorResponseFor(route.path, status));
  };
  report(router.pool().Post(
      [&router, &route, request = std::move(request), exchange, report] {
        report(route.serve(router, request, exchange));
      }));
}

void ServeMetrics(Router& router, const Exchange& exchange) {
  const auto respond = [&router, exchange] {
    exchange->Respond({.body = FormatMetrics(router.LastStatus()) +
                               router.FormatRequestMetrics(),
                       .content_type = kMetricsContentType});
  };
  // A large fleet's page takes a while. If the pool is full, it is all the more
  // wanted.
  if (!router.pool().Post(respond).ok()) respond();
}

HttpResponse RefusalAt(std::string_view path, int status,
                       std::string_view message) {
  return ErrorResponse(ApiOf(path), InvalidArgument("{}", message), status);
}

}  // namespace

HttpResponse ErrorResponseFor(std::string_view path,
                              const absl::Status& error) {
  return ErrorResponse(ApiOf(path), error);
}

HttpRoutes::HttpRoutes(Router& router)
    : router_(router), started_at_(std::time(nullptr)) {}

void HttpRoutes::Handle(HttpRequest request,
                        std::shared_ptr<HttpExchange> exchange) {
  const std::string_view path = request.path;
  const PostRoute* post =
      std::ranges::find(kPostRoutes, path, &PostRoute::path);
  const bool posts = post != std::end(kPostRoutes);
  if (!posts && path != "/health" && path != "/metrics" &&
      path != "/v1/models" && !path.starts_with(kModelPrefix)) {
    return exchange->Respond(RefusalAt(
        path, 404, fmt::format("there is no route {}", Excerpt(path))));
  }
  if (posts ? request.method != "POST"
            : request.method != "GET" && request.method != "HEAD") {
    const char* allowed = posts ? "POST" : "GET, HEAD";
    HttpResponse response =
        RefusalAt(path, 405,
                  fmt::format("{} takes {}, not {}", Excerpt(path), allowed,
                              Excerpt(request.method)));
    response.headers.emplace_back("Allow", allowed);
    return exchange->Respond(std::move(response));
  }
  if (posts) return ServePost(router_, *post, std::move(request), exchange);
  if (path == "/metrics") return ServeMetrics(router_, exchange);
  exchange->Respond(path == "/health" ? Health() : Models(path));
}

HttpResponse HttpRoutes::Health() const {
  if (router_.healthy()) return {.body = R"({"status":"ok"})"};
  return RefusalAt("/health", 503,
                   "not ready to serve; `baton status` says why");
}

HttpResponse HttpRoutes::Models(std::string_view path) const {
  const v1::ListModelsResponse models = router_.ListModels();
  if (path.size() <= kModelPrefix.size()) {
    return {.body = ModelListBody(models, started_at_)};
  }
  // Some clients escape the slash in a model's name, and some do not.
  const absl::Status found =
      CheckModelName(text::PercentDecoded(path.substr(kModelPrefix.size())),
                     router_.model_name());
  if (!found.ok()) return ErrorResponseFor(path, found);
  return {.body = ModelBody(models.models(0), started_at_)};
}

}  // namespace baton::router
