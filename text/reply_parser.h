// Splits a model's output into reasoning, content and tool calls as it arrives.
#ifndef BATON_TEXT_REPLY_PARSER_H_
#define BATON_TEXT_REPLY_PARSER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"
#include "text/reply_format.h"

namespace baton::text {

// ChatEncoder::Encode makes this. Cheap to copy. With the defaults, all of the
// output is content, unchanged and never held back.
struct ReplyOptions {
  ReplyFormat format;
  // An object: each tool's JSON schema, by name. If null, no calls are sought.
  std::shared_ptr<const Json> tools;
  // Otherwise reasoning stays in the content, with its markers.
  bool separate_reasoning = false;
  // The output ends with its first call: see ReplyParser::done().
  bool at_most_one_call = false;
  // Once its text has begun, nothing in it is a call.
  bool calls_or_text = false;
  bool in_reasoning = false;  // The prompt ends inside a think block.
  bool may_reason = false;    // The reply may begin with one.
  bool continues = false;     // The prompt ends inside the reply's text.
  // The special tokens that the parser must see. Give them to the Detokenizer.
  std::vector<int32_t> marker_tokens;
  // That the output is held to, from ReplyGrammar; null if it is free.
  std::shared_ptr<const std::string> grammar;
};

// More of call number `index`. Only a call's first part has its name.
struct ToolCallDelta {
  int index = 0;
  std::string name;
  std::string arguments;  // JSON text, to be appended.
};

struct ReplyDelta {
  std::string reasoning;
  std::string content;
  std::vector<ToolCallDelta> calls;  // By rising index.
};

// A call is held back until it ends or its arguments are this long.
inline constexpr size_t kHeldArgumentBytes = 256;

// One per generated sequence, used by one thread at a time. Joined, what it
// returns does not depend on how the text was cut into pieces, and the work is
// linear in the text. White space next to a marker is dropped.
//
// A whole call's arguments are a valid JSON object. A call that is malformed or
// cut short while held back comes out as content. One that has begun to stream
// just stops, and its arguments are then not valid JSON: closing them would
// have the client run half a command.
class ReplyParser {
 public:
  explicit ReplyParser(ReplyOptions options);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  // `piece` is whole UTF-8 characters, as is everything returned.
  ReplyDelta Push(std::string_view piece);

  // Ends the sequence, returning what was held back.
  ReplyDelta Finish();

  // How many calls have come out whole.
  int whole_calls() const;

  // With at_most_one_call: that call has ended, and further text is ignored.
  bool done() const;

 private:
  class Machine;

  std::unique_ptr<Machine> machine_;
};

}  // namespace baton::text

#endif  // BATON_TEXT_REPLY_PARSER_H_
