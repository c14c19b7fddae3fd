// The grammar of tool calls in each model's own format. ReplyParser reads
// whatever fits it as whole calls, whose arguments fit their schemas.
#ifndef BATON_TEXT_GRAMMAR_CALLS_H_
#define BATON_TEXT_GRAMMAR_CALLS_H_

#include <string_view>
#include <vector>

#include "common/json.h"
#include "text/grammar/parts.h"
#include "text/reply_format.h"

namespace baton::text {

// One call. `schema` comes from ReduceSchema, and allows only objects. Throws
// an Error that begins with `field` for a name that the format cannot hold.
parts::Part CallOf(ToolFormat format, std::string_view name,
                   const OrderedJson& schema, std::string_view field);

// One of `calls`, or if `several` then one or more, with all that surrounds
// them.
parts::Part CallsOf(ToolFormat format, const std::vector<parts::Part>& calls,
                    bool several);

// Text in which ReplyParser finds no call.
parts::Part TextWithoutCalls(ToolFormat format);

}  // namespace baton::text

#endif  // BATON_TEXT_GRAMMAR_CALLS_H_
