#include "cli/bench/request.h"

#include <fmt/format.h>

#include <iterator>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/json.h"
#include "common/status.h"

namespace baton::bench {
namespace {

// After a space, each is one token in the usual vocabularies.
constexpr std::string_view kWords[] = {
    "the",  "of",   "and",  "to",   "in",   "is",   "it",   "that",
    "for",  "on",   "with", "as",   "was",  "at",   "by",   "an",
    "be",   "this", "from", "or",   "have", "not",  "are",  "but",
    "we",   "they", "one",  "all",  "can",  "her",  "his",  "has",
    "more", "when", "will", "if",   "out",  "so",   "up",   "what",
    "time", "new",  "some", "two",  "may",  "then", "do",   "any",
    "now",  "like", "our",  "over", "man",  "even", "most", "made",
    "many", "must", "back", "year", "way",  "well", "down", "good"};

}  // namespace

absl::StatusOr<std::string> FirstModel(std::string_view listing) {
  BATON_ASSIGN_OR_RETURN(const Json json, ParseJson(listing));
  if (const auto data = json.find("data");
      data != json.end() && data->is_array()) {
    for (const Json& model : *data) {
      const auto id = model.find("id");
      if (id != model.end() && id->is_string()) return id->get<std::string>();
    }
  }
  return NotFound("it lists no model");
}

absl::StatusOr<RequestWriter> RequestWriter::Create(
    Api api, const std::string& model, std::string_view extra_body) {
  Json fields = ParseJson(R"({"stream": true, "ignore_eos": true,
      "temperature": 0, "stream_options": {"include_usage": true}})")
                    .value();
  fields["model"] = model;
  if (!extra_body.empty()) {
    BATON_ASSIGN_OR_RETURN(const Json extra, ParseJson(extra_body));
    if (!extra.is_object()) return InvalidArgument("not a JSON object");
    for (const char* name : {"model", "prompt", "messages", "stream", "n",
                             "max_tokens", "max_completion_tokens"}) {
      if (extra.contains(name)) {
        return InvalidArgument("{} cannot be set here", name);
      }
    }
    fields.merge_patch(extra);
  }
  std::string head =
      fields.dump(-1, ' ', false, Json::error_handler_t::replace);
  head.pop_back();
  return RequestWriter(api, std::move(head));
}

std::string RequestWriter::Body(std::span<const int32_t> prompt,
                                int output_tokens) const {
  std::string content;
  for (const int32_t token : prompt) {
    if (api_ == Api::kTokens) {
      if (!content.empty()) content += ',';
      const fmt::format_int digits(token);
      content.append(digits.data(), digits.size());
    } else {
      if (!content.empty()) content += ' ';
      content += kWords[token % std::size(kWords)];
    }
  }
  return fmt::format(
      fmt::runtime(api_ == Api::kTokens
                       ? R"({},"max_tokens":{},"prompt":[{}]}})"
                   : api_ == Api::kText
                       ? R"({},"max_tokens":{},"prompt":"{}"}})"
                       : R"({},"max_completion_tokens":{},)"
                         R"("messages":[{{"role":"user","content":"{}"}}]}})"),
      head_, output_tokens, content);
}

}  // namespace baton::bench
