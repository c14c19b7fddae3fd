#include "cli/bench/reply.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>

#include "common/status.h"

namespace baton::bench {
namespace {

constexpr size_t kMessageBytes = 300;

// Null if `object` is no object or lacks the field.
const Json& Field(const Json& object, const char* name) {
  static const Json kNull;
  const auto field = object.find(name);
  return field == object.end() ? kNull : *field;
}

std::string_view TextOf(const Json& value) {
  if (!value.is_string()) return {};
  return value.get_ref<const std::string&>();
}

std::optional<int> CountOf(const Json& value) {
  if (!value.is_number_unsigned() ||
      value.get<uint64_t>() > std::numeric_limits<int>::max()) {
    return std::nullopt;
  }
  return value.get<int>();
}

int TokensIn(const Json& choice, bool last) {
  if (const Json& ids = Field(choice, "token_ids");
      ids.is_array() && !ids.empty()) {
    return static_cast<int>(ids.size());
  }
  const Json& delta = Field(choice, "delta");
  const Json& text =
      delta.is_null() ? Field(choice, "text") : Field(delta, "content");
  if (!TextOf(text).empty() || !TextOf(Field(delta, "reasoning")).empty() ||
      !TextOf(Field(delta, "reasoning_content")).empty() ||
      !Field(delta, "tool_calls").empty()) {
    return 1;
  }
  // A token may have no text, but neither have the chunks that only open and
  // close a reply.
  return text.is_string() && !last && Field(delta, "role").is_null() ? 1 : 0;
}

}  // namespace

std::string ErrorMessage(std::string_view body) {
  const absl::StatusOr<Json> json = ParseJson(body);
  if (json.ok()) {
    const Json& error = Field(*json, "error");
    for (const Json* text :
         {&Field(error, "message"), &error, &Field(*json, "message"),
          &Field(*json, "detail")}) {
      if (text->is_string()) {
        return std::string(TextOf(*text).substr(0, kMessageBytes));
      }
    }
  }
  return std::string(body.substr(0, kMessageBytes));
}

bool StreamReader::Feed(std::string_view bytes, double now) {
  if (failed_) return false;
  const auto events = parser_.Feed(bytes);
  if (!events.ok()) {
    Fail("malformed", MessageOf(events.status()), now);
    return false;
  }
  for (const std::string& data : *events) {
    if (!failed_ && !done_) ReadEvent(data, now);
  }
  if (!any_event_) head_ += bytes.substr(0, kMessageBytes - head_.size());
  return !failed_;
}

void StreamReader::ReadEvent(std::string_view data, double now) {
  any_event_ = true;
  if (data == "[DONE]") {
    done_ = true;
    return;
  }
  const absl::StatusOr<Json> event = ParseJson(data);
  if (!event.ok()) return Fail("malformed", MessageOf(event.status()), now);
  if (!Field(*event, "error").is_null() ||
      TextOf(Field(*event, "object")) == "error") {
    return Fail("stream_error", ErrorMessage(data), now);
  }
  ReadUsage(Field(*event, "usage"));
  if (const Json& choices = Field(*event, "choices");
      choices.is_array() && !choices.empty()) {
    ReadChoice(choices.front(), now);
  }
}

void StreamReader::ReadChoice(const Json& choice, double now) {
  if (finished_) return;  // Some servers repeat a choice beside the usage.
  const std::string_view reason = TextOf(Field(choice, "finish_reason"));
  if (reason == "abort" || reason == "error") {
    return Fail("stream_error", fmt::format("finish_reason is {}", reason),
                now);
  }
  finished_ = !reason.empty();
  if (finished_) record_.end = now;

  const int tokens = TokensIn(choice, finished_);
  if (tokens == 0) return;
  tokens_ += tokens;
  if (record_.first_token) {
    record_.gaps.push_back(static_cast<float>(now - last_token_));
  } else {
    record_.first_token = now;
  }
  last_token_ = now;
}

void StreamReader::ReadUsage(const Json& usage) {
  const std::optional<int> output = CountOf(Field(usage, "completion_tokens"));
  if (!output) return;
  record_.has_usage = true;
  record_.output_tokens = *output;
  record_.prompt_tokens =
      CountOf(Field(usage, "prompt_tokens")).value_or(record_.prompt_tokens);
  record_.cached_tokens =
      CountOf(Field(Field(usage, "prompt_tokens_details"), "cached_tokens"));
}

void StreamReader::Finish(double now, std::string_view kind,
                          std::string_view cause) {
  if (!record_.has_usage) record_.output_tokens = tokens_;
  if (failed_) return;
  if (finished_ && (done_ || kind.empty())) {
    record_.outcome = kCompleted;
  } else if (!kind.empty()) {
    Fail(kind, cause, now);
  } else if (!any_event_ && !head_.empty()) {
    Fail("malformed", "no events, but: " + head_, now);
  } else {
    Fail("incomplete", "the stream ended without a finish reason", now);
  }
}

void StreamReader::Fail(std::string_view kind, std::string_view message,
                        double now) {
  failed_ = true;
  record_.outcome = kind;
  record_.message = message;
  record_.end = now;
}

}  // namespace baton::bench
