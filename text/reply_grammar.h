// Turns what a client demands of a reply into a grammar for the whole output:
// its reasoning, its calls and its text.
#ifndef BATON_TEXT_REPLY_GRAMMAR_H_
#define BATON_TEXT_REPLY_GRAMMAR_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "text/reply_parser.h"

namespace baton::text {

inline constexpr size_t kMaxSchemaBytes = 128 << 10;

// As in Conversation, the caller bounds the number of keys in an object.
struct ReplyDemands {
  std::string json_schema;  // That the text must fit; empty if it is free.
  // Those that ChatEncoder accepted. A function may have "strict": true.
  std::vector<std::string> tools_json;
  bool call_required = false;
  std::string required_tool;  // Empty means any.
};

// For GrammarCompiler; empty if nothing is demanded. `reply` belongs to the
// prompt. Every failure is InvalidArgument, and its message begins with the
// field at fault: `json_schema`, `required_tool`, `tools[2]` and the like.
absl::StatusOr<std::string> ReplyGrammar(const ReplyDemands& demands,
                                         const ReplyOptions& reply);

}  // namespace baton::text

#endif  // BATON_TEXT_REPLY_GRAMMAR_H_
