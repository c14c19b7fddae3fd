// The text side of the model that a router serves.
#ifndef BATON_ROUTER_SERVED_MODEL_H_
#define BATON_ROUTER_SERVED_MODEL_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/v1/inference.pb.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace baton::router {

// Immutable once loaded; any thread may use it.
struct ServedModel {
  // A missing tokenizer or chat template is a warning; a broken one an error.
  static absl::StatusOr<ServedModel> Load(const std::string& model_dir,
                                          const std::string& template_file);

  // The prompt's token ids, never none. It may take long. A failure is
  // InvalidArgument.
  absl::StatusOr<std::vector<int32_t>> EncodePrompt(
      const v1::GenerateRequest& request) const;
  // The same without regard to generating, so there may be none.
  absl::StatusOr<std::vector<int32_t>> Tokenize(
      const v1::GenerateRequest& request) const;

  std::unique_ptr<text::Tokenizer> tokenizer;         // May be null.
  std::unique_ptr<text::ChatTemplate> chat_template;  // May be null.
  std::string tokenizer_fingerprint;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_SERVED_MODEL_H_
