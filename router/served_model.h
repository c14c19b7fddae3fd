// The side of the served model that faces clients: its text and its images.
#ifndef BATON_ROUTER_SERVED_MODEL_H_
#define BATON_ROUTER_SERVED_MODEL_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/v1/inference.pb.h"
#include "router/images/loader.h"
#include "text/chat_prompt.h"
#include "text/tokenizer.h"

namespace baton::router {

// Immutable once loaded; any thread may use it.
struct ServedModel {
  // A missing tokenizer or chat template is a warning; a broken one an error.
  static absl::StatusOr<ServedModel> Load(const std::string& model_dir,
                                          const std::string& template_file,
                                          const ImageLimits& image_limits);

  // The prompt's token ids, never none, and how to read the reply to them. It
  // may take long. A failure is InvalidArgument.
  absl::StatusOr<text::ChatPrompt> EncodePrompt(
      const v1::GenerateRequest& request) const;
  // The same without regard to generating, so there may be no ids.
  // `add_special_tokens` applies to a prompt of plain text.
  absl::StatusOr<text::ChatPrompt> Tokenize(const v1::GenerateRequest& request,
                                            bool add_special_tokens) const;
  // The step after either: makes room in `ids` for the request's images, and
  // returns them. It blocks while it fetches.
  absl::StatusOr<std::vector<ImageFile>> OpenImages(
      const v1::GenerateRequest& request, std::vector<int32_t>& ids,
      const ImageLoader::Abandoned& abandoned) const;

  std::unique_ptr<ImageLoader> images;              // Null if it takes none.
  std::unique_ptr<text::Tokenizer> tokenizer;       // May be null.
  std::unique_ptr<text::ChatEncoder> chat_encoder;  // May be null.
  std::string tokenizer_fingerprint;
  // Whether the template variable reasoning_effort changes the prompt.
  bool takes_effort = false;
};

}  // namespace baton::router

#endif  // BATON_ROUTER_SERVED_MODEL_H_
