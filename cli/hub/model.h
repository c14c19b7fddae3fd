// Turns --model or --draft into a folder, downloading if need be.
#ifndef BATON_CLI_HUB_MODEL_H_
#define BATON_CLI_HUB_MODEL_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"

namespace baton::cli {

struct ModelRequest {
  std::string model;             // A folder or, if there is none, a model id.
  std::string revision;          // Of a model id; empty means main.
  const char* flag = "--model";  // These two name the above in errors.
  const char* revision_flag = "--revision";
  bool configs_only = false;
  bool text_files = true;  // The tokenizer and the chat template.
  bool weights = true;
  // Called with the folder once it holds the configs, so that a model that
  // cannot be served is refused before its weights are downloaded.
  std::function<absl::Status(const std::string& folder)> check_configs;
};

// A model id follows its revision when the hub answers, and otherwise comes
// from the cache. A failure keeps what has been downloaded.
absl::StatusOr<std::string> ResolveModel(const ModelRequest& request);

}  // namespace baton::cli

#endif  // BATON_CLI_HUB_MODEL_H_
