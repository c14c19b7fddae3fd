#ifndef BATON_TEXT_GRAMMAR_GEMMA_ARGUMENTS_H_
#define BATON_TEXT_GRAMMAR_GEMMA_ARGUMENTS_H_

#include <string_view>

#include "common/json.h"
#include "text/grammar/parts.h"

namespace baton::text {

// A call's arguments in Gemma-4's notation, braces included. The parameters and
// the failures are those of CallOf.
parts::Part GemmaArguments(const OrderedJson& schema, std::string_view field);

}  // namespace baton::text

#endif  // BATON_TEXT_GRAMMAR_GEMMA_ARGUMENTS_H_
