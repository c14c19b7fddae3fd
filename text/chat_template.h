// A model's own Jinja chat template, rendered as transformers renders it.
#ifndef BATON_TEXT_CHAT_TEMPLATE_H_
#define BATON_TEXT_CHAT_TEMPLATE_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/json.h"

namespace baton::text {

// Immutable; any thread may call it.
class ChatTemplate {
 public:
  // Uses `override_file` unless that is empty, and otherwise the model's own
  // template. NotFound means only that the model has none; an unreadable file
  // or a syntax error is InvalidArgument, with the file and the line.
  static absl::StatusOr<std::unique_ptr<ChatTemplate>> Load(
      const std::string& model_dir, const std::string& override_file);
  static absl::StatusOr<std::unique_ptr<ChatTemplate>> FromSource(
      std::string source);
  ~ChatTemplate();

  // The template's text; if the model has one for tool use, that of both.
  const std::string& source() const;

  // A copy whose own strings, bos_token and the like included, have been
  // through `mark`. Its input may hold marks (marks.h), and it does not check
  // that the rest is valid UTF-8: the caller must.
  absl::StatusOr<std::unique_ptr<ChatTemplate>> WithMarks(
      absl::FunctionRef<std::string(std::string_view)> mark) const;

  // `messages` is an array. `kwargs` is null or an object of further variables
  // for the template, such as `tools` or `enable_thinking`. Every failure is
  // InvalidArgument; raise_exception(message) gives exactly that message.
  absl::StatusOr<std::string> Render(const OrderedJson& messages,
                                     bool add_generation_prompt,
                                     const OrderedJson& kwargs) const;

 private:
  struct Parts;

  explicit ChatTemplate(std::unique_ptr<const Parts> parts);

  std::unique_ptr<const Parts> parts_;
};

}  // namespace baton::text

#endif  // BATON_TEXT_CHAT_TEMPLATE_H_
