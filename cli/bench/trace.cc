#include "cli/bench/trace.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "cli/bench/random.h"
#include "common/files.h"
#include "common/json.h"
#include "common/status.h"

namespace baton::bench {
namespace {

// Leaves room for Unix time in milliseconds.
constexpr double kMaxTimestamp = 1e14;

absl::StatusOr<int> ReadLength(const Json& object, const char* name) {
  const auto field = object.find(name);
  if (field == object.end() || !field->is_number_unsigned() ||
      field->get<uint64_t>() < 1 || field->get<uint64_t>() > kMaxTraceTokens) {
    return InvalidArgument("{} must be an integer from 1 to {}", name,
                           kMaxTraceTokens);
  }
  return field->get<int>();
}

absl::Status ReadHashIds(const Json& object, int block_tokens,
                         TraceRequest& request) {
  const auto ids = object.find("hash_ids");
  if (ids == object.end() || ids->is_null()) return absl::OkStatus();
  if (!ids->is_array() ||
      !std::all_of(ids->begin(), ids->end(),
                   [](const Json& id) { return id.is_number_integer(); })) {
    return InvalidArgument("hash_ids must be a list of integers");
  }
  for (const Json& id : *ids) request.hash_ids.push_back(id.get<uint64_t>());

  // Any other count means another block size, and so the wrong reuse.
  const size_t whole = request.input_length / block_tokens;
  const size_t all = (request.input_length + block_tokens - 1) / block_tokens;
  if (ids->empty() || ids->size() == whole || ids->size() == all) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "there are {} hash_ids, but {} tokens make {} blocks of {}", ids->size(),
      request.input_length, all, block_tokens);
}

absl::StatusOr<TraceRequest> ParseLine(std::string_view line,
                                       int block_tokens) {
  BATON_ASSIGN_OR_RETURN(const Json object, ParseJson(line));
  if (!object.is_object()) return InvalidArgument("not a JSON object");
  const auto timestamp = object.find("timestamp");
  if (timestamp == object.end() || !timestamp->is_number() ||
      timestamp->get<double>() < 0 ||
      timestamp->get<double>() > kMaxTimestamp) {
    return InvalidArgument("timestamp must be milliseconds, from 0 to {}",
                           kMaxTimestamp);
  }
  TraceRequest request{.timestamp_ms = timestamp->get<double>()};
  BATON_ASSIGN_OR_RETURN(request.input_length,
                         ReadLength(object, "input_length"));
  BATON_ASSIGN_OR_RETURN(request.output_length,
                         ReadLength(object, "output_length"));
  BATON_RETURN_IF_ERROR(ReadHashIds(object, block_tokens, request));
  return request;
}

}  // namespace

absl::StatusOr<std::vector<TraceRequest>> ParseTrace(
    std::string_view text, const TraceOptions& options) {
  if (text.starts_with("\xFD\x37zXZ") || text.starts_with("\x1F\x8B")) {
    return InvalidArgument(
        "it is compressed: unpack it, or pass <(xzcat FILE) or <(zcat FILE)");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::vector<TraceRequest> requests;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    absl::StatusOr<TraceRequest> request =
        ParseLine(line, options.block_tokens);
    BATON_RETURN_IF_ERROR(
        Annotate(request.status(), fmt::format("line {}", number)));
    request->line = number;
    requests.push_back(*std::move(request));
    if (std::ssize(requests) == options.limit) break;
  }
  if (requests.empty()) return InvalidArgument("there are no requests in it");
  std::ranges::sort(requests, {}, [](const TraceRequest& request) {
    return std::pair(request.timestamp_ms, request.line);
  });
  return requests;
}

absl::StatusOr<std::vector<TraceRequest>> ReadTrace(
    const std::string& path, const TraceOptions& options) {
  BATON_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  absl::StatusOr<std::vector<TraceRequest>> requests =
      ParseTrace(text, options);
  BATON_RETURN_IF_ERROR(Annotate(requests.status(), path));
  return requests;
}

std::vector<int32_t> PromptTokens(const TraceRequest& request,
                                  const PromptOptions& options) {
  std::vector<int32_t> tokens(request.input_length);
  size_t done = 0;
  const auto fill = [&](Random random, size_t count) {
    for (const size_t end = std::min(tokens.size(), done + count); done < end;
         ++done) {
      tokens[done] = random.Below(options.vocab_size);
    }
  };
  for (const uint64_t id : request.hash_ids) {
    fill(Random(options.seed, id), options.block_tokens);
  }
  fill(Random(~options.seed, request.line), tokens.size());
  return tokens;
}

}  // namespace baton::bench
