#include "router/http/errors.h"

#include <utility>

#include "router/field_error.h"
#include "router/http/json_writer.h"

namespace baton::router {
namespace {

int HttpStatus(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kResourceExhausted:
      return 429;
    case absl::StatusCode::kCancelled:  // Clients would retry a 500.
      return 499;
    case absl::StatusCode::kUnavailable:
      return 503;
    case absl::StatusCode::kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

std::string_view OpenAiType(int http_status) {
  switch (http_status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 429:
      return "rate_limit_error";
    default:
      return http_status >= 500 ? "server_error" : "invalid_request_error";
  }
}

std::string_view AnthropicType(int http_status) {
  switch (http_status) {
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 503:
      return "overloaded_error";
    case 504:
      return "timeout_error";
    default:
      return http_status >= 500 ? "api_error" : OpenAiType(http_status);
  }
}

std::string Payload(const absl::Status& error, const char* key) {
  const auto value = error.GetPayload(key);
  return value ? std::string(*value) : "";
}

// The router blames fields by their names in GenerateRequest.
std::string HttpName(Api api, const std::string& field) {
  if (field == "template_kwargs_json") return "chat_template_kwargs";
  if (api == Api::kAnthropic && field == "stop") return "stop_sequences";
  if (field == "call_required" || field == "required_tool")
    return "tool_choice";
  if (field == "json_schema")
    return api == Api::kAnthropic ? "output_config.format" : "response_format";
  return field;
}

std::string ErrorBody(Api api, const absl::Status& error, int http_status) {
  const std::string blamed = Payload(error, kFieldPayload);
  const std::string field = HttpName(api, blamed);
  std::string message(MessageOf(error));
  if (message.starts_with(blamed)) message.replace(0, blamed.size(), field);

  std::string body;
  JsonWriter json(body);
  json.BeginObject();
  if (api == Api::kAnthropic) json.Key("type").String("error");
  json.Key("error").BeginObject().Key("message").String(message);
  if (api == Api::kAnthropic) {
    json.Key("type").String(AnthropicType(http_status));
  } else {
    json.Key("type").String(OpenAiType(http_status));
    json.Key("param").StringOrNull(field);
    json.Key("code").StringOrNull(Payload(error, kReasonPayload));
  }
  json.EndObject().EndObject();
  return body;
}

}  // namespace

Api ApiOf(std::string_view path) {
  return path == "/v1/messages" || path.starts_with("/v1/messages/")
             ? Api::kAnthropic
             : Api::kOpenAi;
}

HttpResponse ErrorResponse(Api api, const absl::Status& error,
                           int http_status) {
  if (http_status == 0) http_status = HttpStatus(error.code());
  HttpResponse response{.status = http_status,
                        .body = ErrorBody(api, error, http_status)};
  if (std::string wait = Payload(error, kRetryAfterPayload); !wait.empty()) {
    response.headers.emplace_back("Retry-After", std::move(wait));
  }
  return response;
}

std::string ErrorEvent(Api api, const absl::Status& error) {
  return fmt::format("{}data: {}\n\n",
                     api == Api::kAnthropic ? "event: error\n" : "",
                     ErrorBody(api, error, HttpStatus(error.code())));
}

}  // namespace baton::router
