// The bodies of a run's requests.
#ifndef BATON_CLI_BENCH_REQUEST_H_
#define BATON_CLI_BENCH_REQUEST_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::bench {

// Completions with token ids, completions with text, or chat.
enum class Api { kTokens, kText, kChat };

// The id of the first model in a reply from /v1/models.
absl::StatusOr<std::string> FirstModel(std::string_view listing);

class RequestWriter {
 public:
  // `extra_body` is empty or a JSON object, whose fields replace the usual ones
  // or, if null, remove them. Fails if it would change what is measured.
  static absl::StatusOr<RequestWriter> Create(Api api, const std::string& model,
                                              std::string_view extra_body);

  // Below the API's base URL.
  const char* route() const {
    return api_ == Api::kChat ? "/chat/completions" : "/completions";
  }

  // As text, each token becomes a common word, so shared prefixes stay shared.
  std::string Body(std::span<const int32_t> prompt, int output_tokens) const;

 private:
  RequestWriter(Api api, std::string head)
      : api_(api), head_(std::move(head)) {}

  Api api_;
  std::string head_;  // The fields that never change, with no closing brace.
};

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_REQUEST_H_
