#include "text/jinja/interpreter.h"

#include <algorithm>
#include <memory>
#include <ranges>

#include "absl/cleanup/cleanup.h"
#include "text/error.h"
#include "text/jinja/access.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/objects.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace baton::text::jinja {
namespace {

// Counts blocks and expressions in progress, across macro calls.
constexpr int kMaxRecursion = 1024;

// The name under which a block's text waits for its filters.
constexpr std::string_view kCapturedName = "";

struct Scope;
using ScopePtr = std::shared_ptr<Scope>;

// The template, each turn of a loop and each call of a macro has one.
struct Scope {
  ScopePtr parent;
  Variables variables;

  Value* Find(std::string_view name) {
    Spend(variables.size() / 32);
    for (auto& [key, value] : std::views::reverse(variables)) {
      if (key == name) return &value;
    }
    return nullptr;
  }

  void Set(std::string_view name, Value value) {
    if (Value* slot = Find(name)) {
      *slot = std::move(value);
    } else {
      variables.emplace_back(name, std::move(value));
    }
  }
};

ScopePtr Within(ScopePtr parent) {
  return std::make_shared<Scope>(Scope{std::move(parent)});
}

class Interpreter {
 public:
  ~Interpreter() {
    for (const auto& space : namespaces_) space->entries.clear();
  }

  std::string Run(const Block& program, Variables variables) {
    const Budget budget;
    const ScopePtr scope = Within(nullptr);
    scope->variables = std::move(variables);
    std::string output;
    try {
      Execute(program, scope, output);
    } catch (const Error& error) {
      throw Error{Annotate(error.status, fmt::format("line {}", line_))};
    }
    return output;
  }

 private:
  enum class Flow { kOnward, kBreak, kContinue };

  // A throw ends the rendering, so it need not be undone.
  void Enter() {
    Spend(1);
    if (++recursion_ > kMaxRecursion) Fail("recursion is too deep");
  }

  Flow Execute(const Block& block, const ScopePtr& scope, std::string& output) {
    Enter();
    Flow flow = Flow::kOnward;
    for (const Statement& statement : block) {
      line_ = statement.line;
      flow = Execute(statement, scope, output);
      if (flow != Flow::kOnward) break;
    }
    --recursion_;
    return flow;
  }

  Flow Execute(const Statement& statement, const ScopePtr& scope,
               std::string& output) {
    using enum Statement::Kind;
    const auto& expressions = statement.expressions;
    switch (statement.kind) {
      case kPrint:
        Append(ToString(Evaluate(expressions[0], scope)), output);
        break;
      case kIf:
        for (size_t i = 0; i < statement.blocks.size(); ++i) {
          if (i == expressions.size() ||
              Evaluate(expressions[i], scope).IsTrue()) {
            return Execute(statement.blocks[i], scope, output);
          }
        }
        break;
      case kFor:
        return ExecuteFor(statement, scope, output);
      case kSet:
      case kFilter:
        return ExecuteSetOrFilter(statement, scope, output);
      case kWith: {
        const ScopePtr inner = Within(scope);
        for (size_t i = 0; i < expressions.size(); i += 2) {
          Assign(expressions[i], Evaluate(expressions[i + 1], scope), inner);
        }
        return Execute(statement.blocks[0], inner, output);
      }
      case kMacro:
        scope->Set(statement.name, MakeMacro(statement, scope));
        break;
      case kCall:
        Append(ToString(Invoke(expressions[0], scope,
                               MakeMacro(statement.blocks[0][0], scope))),
               output);
        break;
      case kBreak:
        return Flow::kBreak;
      case kContinue:
        return Flow::kContinue;
    }
    return Flow::kOnward;
  }

  Flow ExecuteFor(const Statement& statement, const ScopePtr& scope,
                  std::string& output) {
    const auto scope_of = [&](const Value& item) {
      ScopePtr inner = Within(scope);
      Assign(statement.expressions[0], item, inner);
      return inner;
    };
    Loop::Condition condition;
    if (statement.expressions.size() > 2) {
      condition = [&](const Value& item) {
        return Evaluate(statement.expressions[2], scope_of(item)).IsTrue();
      };
    }
    const auto loop = std::make_shared<Loop>(
        Evaluate(statement.expressions[1], scope), std::move(condition));
    const absl::Cleanup close = [&] { loop->Close(); };
    const Value loop_variable = Value::Of(loop);
    // In Jinja, `else` runs unless some turn reaches the end of the body.
    bool completed_a_turn = false;
    while (const std::optional<Value> item = loop->Advance()) {
      const ScopePtr inner = scope_of(*item);
      inner->Set("loop", loop_variable);
      const Flow flow = Execute(statement.blocks[0], inner, output);
      if (flow == Flow::kBreak) break;
      completed_a_turn |= flow == Flow::kOnward;
    }
    if (completed_a_turn || statement.blocks.size() == 1) return Flow::kOnward;
    return Execute(statement.blocks[1], Within(scope), output);
  }

  Flow ExecuteSetOrFilter(const Statement& statement, const ScopePtr& scope,
                          std::string& output) {
    ScopePtr inner = scope;
    if (!statement.blocks.empty()) {
      inner = Within(scope);
      std::string text;
      const Flow flow = Execute(statement.blocks[0], inner, text);
      if (flow != Flow::kOnward) return flow;
      inner->Set(kCapturedName, Value::String(text));
    }
    const Value value = Evaluate(statement.expressions.back(), inner);
    if (statement.kind == Statement::Kind::kSet) {
      Assign(statement.expressions[0], value, scope);
    } else {
      Append(ToString(value), output);
    }
    return Flow::kOnward;
  }

  void Assign(const Expression& target, const Value& value,
              const ScopePtr& scope) {
    if (target.kind == Expression::Kind::kVariable) {
      scope->Set(target.name, value);
    } else if (target.kind == Expression::Kind::kAttribute) {
      const Value owner = Evaluate(target.operands[0], scope);
      auto* space = owner.is(Value::Type::kObject)
                        ? dynamic_cast<Namespace*>(&owner.object())
                        : nullptr;
      if (space == nullptr) owner.Mismatch("a namespace");
      SetEntry(space->entries, target.value, value);
    } else {
      const List items = Iterate(value);
      if (items.size() != target.operands.size()) {
        Fail("cannot unpack {} values into {}", items.size(),
             target.operands.size());
      }
      for (size_t i = 0; i < items.size(); ++i) {
        Assign(target.operands[i], items[i], scope);
      }
    }
  }

  Value MakeMacro(const Statement& macro, const ScopePtr& scope) {
    // The scope holds the macro, so the macro must not hold the scope.
    return MakeFunction([this, &macro, home = std::weak_ptr(scope)](
                            const Arguments& arguments) {
      if (home.expired()) Unsupported("calling a macro outside its block");
      const int line = line_;
      const ScopePtr inner = Within(home.lock());
      BindParameters(macro, arguments, inner);
      std::string text;
      Execute(macro.blocks[0], inner, text);
      line_ = line;
      return Value::String(text);
    });
  }

  void BindParameters(const Statement& macro, const Arguments& arguments,
                      const ScopePtr& scope) {
    const auto& parameters = macro.expressions;
    List varargs;
    for (size_t i = 0; i < arguments.positional.size(); ++i) {
      if (i < parameters.size()) {
        scope->Set(parameters[i].name, arguments.positional[i]);
      } else if (macro.uses_varargs) {
        varargs.push_back(arguments.positional[i]);
      } else {
        Fail("too many arguments for the macro '{}'", macro.name);
      }
    }
    Dict kwargs;
    for (const auto& [name, value] : arguments.named) {
      const auto parameter =
          std::ranges::find(parameters, name, &Expression::name);
      if (parameter != parameters.end() && scope->Find(name) == nullptr) {
        scope->Set(parameter->name, value);
      } else if (name == "caller") {
        scope->Set("caller", value);
      } else if (macro.uses_kwargs) {
        SetEntry(kwargs, Value::String(name), value);
      } else {
        Fail("the macro '{}' takes no argument '{}'", macro.name, name);
      }
    }
    for (const Expression& parameter : parameters) {
      if (scope->Find(parameter.name) != nullptr) continue;
      scope->Set(parameter.name,
                 parameter.operands.empty()
                     ? Value::Undefined(parameter.name + " was not passed")
                     : Evaluate(parameter.operands[0], scope));
    }
    if (macro.uses_varargs && scope->Find("varargs") == nullptr) {
      scope->Set("varargs",
                 Value::Sequence(std::move(varargs), Value::Type::kTuple));
    }
    if (macro.uses_kwargs && scope->Find("kwargs") == nullptr) {
      scope->Set("kwargs", Value::Mapping(std::move(kwargs)));
    }
  }

  Value LookUp(std::string_view name, const ScopePtr& innermost) {
    for (Scope* scope = innermost.get(); scope; scope = scope->parent.get()) {
      if (const Value* value = scope->Find(name)) return *value;
    }
    if (name != "namespace") return FindGlobal(name);
    return MakeFunction([this](const Arguments& arguments) {
      Spend(16);  // It lives to the end.
      const auto space = std::make_shared<Namespace>();
      namespaces_.push_back(space);
      space->entries = MakeDict(arguments);
      return Value::Of(space);
    });
  }

  Value Evaluate(const Expression& node, const ScopePtr& scope) {
    Enter();
    Value value = Compute(node, scope);
    --recursion_;
    return value;
  }

  Value Compute(const Expression& node, const ScopePtr& scope) {
    using enum Expression::Kind;
    const auto operand = [&](size_t i) {
      return Evaluate(node.operands[i], scope);
    };
    switch (node.kind) {
      case kLiteral:
        return node.value;
      case kVariable:
        return LookUp(node.name, scope);
      case kCaptured:
        return LookUp(kCapturedName, scope);
      case kCall:
      case kFilter:
      case kTest:
        return Invoke(node, scope, {});
      case kAnd:
      case kOr: {
        const Value left = operand(0);
        return left.IsTrue() == (node.kind == kOr) ? left : operand(1);
      }
      case kConditional:
        return operand(operand(0).IsTrue() ? 1 : 2);
      case kComparison:
        return Compare(node, scope);
      default: {
        List values;
        values.reserve(node.operands.size());
        for (size_t i = 0; i < node.operands.size(); ++i) {
          values.push_back(operand(i));
        }
        line_ = node.line;
        return Combine(node, std::move(values));
      }
    }
  }

  // The expressions that need all of their operands.
  static Value Combine(const Expression& node, List values) {
    using enum Expression::Kind;
    switch (node.kind) {
      case kList:
        return Value::Sequence(std::move(values));
      case kTuple:
        return Value::Sequence(std::move(values), Value::Type::kTuple);
      case kDict: {
        Dict entries;
        for (size_t i = 0; i < values.size(); i += 2) {
          SetEntry(entries, values[i], values[i + 1]);
        }
        return Value::Mapping(std::move(entries));
      }
      case kAttribute:
        return GetAttribute(values[0], node.value);
      case kItem:
        return GetItem(values[0], values[1]);
      case kSlice:
        return Slice(values[0], values[1], values[2], values[3]);
      case kNot:
        return Value::Bool(!values[0].IsTrue());
      case kSign:
        if (!values[0].is_number()) values[0].Mismatch("a number");
        return Apply(Operator::kMultiply, values[0],
                     Value::Integer(node.op == Operator::kAdd ? 1 : -1));
      default:
        BATON_CHECK(node.kind == kBinary);
        return Apply(node.op, values[0], values[1]);
    }
  }

  Value Compare(const Expression& node, const ScopePtr& scope) {
    Value left = Evaluate(node.operands[0], scope);
    for (const Expression& term : node.operands | std::views::drop(1)) {
      Value right = Evaluate(term.operands[0], scope);
      line_ = term.line;
      if (!Apply(term.op, left, right).IsTrue()) return Value::Bool(false);
      left = std::move(right);
    }
    return Value::Bool(true);
  }

  void AddArgument(const Expression& node, const ScopePtr& scope,
                   Arguments& arguments) {
    using enum Expression::Kind;
    if (node.kind != kNamed && node.kind != kStar) {
      return arguments.positional.push_back(Evaluate(node, scope));
    }
    const Value value = Evaluate(node.operands[0], scope);
    if (node.name == "*") {
      for (Value& item : Iterate(value)) {
        arguments.positional.push_back(std::move(item));
      }
    } else if (node.name == "**") {
      Spend(value.entries().size());
      for (const auto& [key, member] : value.entries()) {
        arguments.named.emplace_back(key.text(), member);
      }
    } else {
      arguments.named.emplace_back(node.name, value);
    }
  }

  // A call, a filter or a test. `caller` is given by a call block.
  Value Invoke(const Expression& node, const ScopePtr& scope,
               const Value& caller) {
    const Value first = Evaluate(node.operands[0], scope);
    Arguments arguments;
    for (const Expression& argument : node.operands | std::views::drop(1)) {
      AddArgument(argument, scope, arguments);
    }
    if (caller.is_given()) arguments.named.emplace_back("caller", caller);
    line_ = node.line;
    if (node.kind == Expression::Kind::kFilter) {
      return CallFilter(node.name, first, arguments);
    }
    if (node.kind == Expression::Kind::kTest) {
      return Value::Bool(CallTest(node.name, first, arguments));
    }
    return first.object().Call(arguments);
  }

  int line_ = 1;
  int recursion_ = 0;
  std::vector<std::shared_ptr<Namespace>> namespaces_;
};

}  // namespace

std::string Render(const Block& program, Variables variables) {
  return Interpreter().Run(program, std::move(variables));
}

}  // namespace baton::text::jinja
