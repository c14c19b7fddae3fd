// A parsed template.
#ifndef BATON_TEXT_JINJA_SYNTAX_H_
#define BATON_TEXT_JINJA_SYNTAX_H_

#include <string>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace baton::text::jinja {

struct Expression {
  // Beside each kind, what its operands are.
  enum class Kind {
    kLiteral,      // None; it has `value`.
    kVariable,     // None; it has `name`.
    kList,         // The items.
    kTuple,        // The items.
    kDict,         // Keys and values in turn.
    kAttribute,    // The owner; `value` is the attribute's name.
    kItem,         // The owner and the key.
    kSlice,        // The owner, start, stop and step.
    kCall,         // The callee, then the arguments.
    kFilter,       // The subject, then the arguments; it has `name`.
    kTest,         // Likewise.
    kNamed,        // An argument called `name`.
    kStar,         // An argument to spread, `name` being "*" or "**".
    kCaptured,     // None: the text of a block, as the subject of its filters.
    kNot,          // One.
    kSign,         // One; `op` is kAdd or kSubtract.
    kAnd,          // Two.
    kOr,           // Two.
    kBinary,       // Two; it has `op`.
    kComparison,   // The first, then a kBinary with one for each further term.
    kConditional,  // The condition, then the result if true and if false.
  };

  Kind kind = Kind::kLiteral;
  Operator op = Operator::kAdd;
  int line = 0;
  int height = 1;
  std::string name;
  Value value;
  std::vector<Expression> operands;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  // Beside each kind, what its expressions and its blocks are. A target is a
  // variable, a tuple of targets, or a namespace's attribute.
  enum class Kind {
    kPrint,   // The value.
    kIf,      // The conditions. A block for each, then perhaps `else`.
    kFor,     // Target, items, perhaps a condition. The body, perhaps `else`.
    kSet,     // Target and value. A block if the value filters its text.
    kFilter,  // The filters. The block.
    kWith,    // Targets and values in turn. The block.
    kMacro,   // The parameters: kVariable, or kNamed with a default. The body.
    kCall,    // The call. A block with one kMacro, the caller.
    kBreak,   // None.
    kContinue,  // None.
  };

  Kind kind = Kind::kPrint;
  int line = 0;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  // Of a macro. It takes extra arguments only if its body mentions them.
  std::string name;
  bool uses_varargs = false;
  bool uses_kwargs = false;
};

}  // namespace baton::text::jinja

#endif  // BATON_TEXT_JINJA_SYNTAX_H_
