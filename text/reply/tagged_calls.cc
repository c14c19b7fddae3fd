// The formats in which a model writes its arguments as bare text between tags.
#include <utility>
#include <vector>

#include "text/reply/arguments.h"
#include "text/reply/call_reader.h"
#include "text/reply/markers.h"

namespace baton::text {
namespace {

using enum Progress;

constexpr std::string_view kAfterKey = "<>\"\n";

// Reads the tool's name, and leaves the rest to a subclass.
class NamedCallReader : public CallReader {
 protected:
  NamedCallReader(ToolFormat format, const Json& tools)
      : markers_(MarkersOf(format)), tools_(tools) {}

  virtual Progress StepInArguments(Scanner& in) = 0;

  const Markers markers_;
  Schema schema_;

 private:
  enum class State { kName, kNameClose, kArguments };

  Progress Step(Scanner& in) final {
    if (state_ == State::kArguments) return StepInArguments(in);
    if (state_ == State::kNameClose) {
      return Expect(in, markers_.name_close, state_, State::kArguments);
    }
    if (word_.empty()) in.TakeAnyOf(kBlanks);
    word_ += in.TakeNoneOf(kAfterName);
    if (in.rest().empty()) return kWait;
    if (word_.empty()) return kBroken;
    name_ = word_;
    arguments_ = "{";
    schema_ = Schema::OfTool(tools_, name_).value_or(Schema());
    state_ = State::kNameClose;
    return kOnward;
  }

  const Json& tools_;
  State state_ = State::kName;
  std::string word_;
};

class TagReader : public NamedCallReader {
 public:
  TagReader(ToolFormat format, const Json& tools)
      : NamedCallReader(format, tools), format_(format) {}

 private:
  enum class State { kArgument, kKey, kKeyClose, kValueOpen, kValue };

  Progress StepInArguments(Scanner& in) override {
    switch (state_) {
      case State::kArgument: {
        in.TakeAnyOf(kBlanks);
        const Match close = in.Take(markers_.call_close);
        if (close != Match::kNo) return close == Match::kYes ? kWhole : kWait;
        key_.clear();
        return Expect(in, markers_.key_open, state_, State::kKey);
      }
      case State::kKey:
        key_ += in.TakeNoneOf(kAfterKey);
        if (in.rest().empty()) return kWait;
        state_ = State::kKeyClose;
        return kOnward;
      case State::kKeyClose:
        return Expect(in, markers_.key_close, state_, State::kValueOpen);
      case State::kValueOpen:
        return OpenValue(in);
      case State::kValue:
        break;
    }
    AddToValue(in.TakeUntil(markers_.value_close));
    const Progress progress =
        Expect(in, markers_.value_close, state_, State::kArgument);
    if (progress == kOnward) value_.End(arguments_);
    return progress;
  }

  Progress OpenValue(Scanner& in) {
    Match open = Match::kYes;
    std::optional<Types> stated;
    if (format_ == ToolFormat::kDsml) {
      open = in.Take("true\">");
      stated = open == Match::kNo ? kAllTypes & ~kStringType : kStringType;
      if (open == Match::kNo) open = in.Take("false\">");
    } else if (format_ == ToolFormat::kQwenCoder) {
      if (in.Take("\n") == Match::kWait) return kWait;
    } else {
      in.TakeAnyOf(kBlanks);
      open = in.Take(markers_.value_open);
    }
    if (open != Match::kYes) return open == Match::kWait ? kWait : kBroken;
    AppendKey(key_, arguments_);
    value_ = ValueWriter(stated ? *stated : schema_.Property(key_).types());
    newline_held_ = false;
    state_ = State::kValue;
    return kOnward;
  }

  // Qwen3-Coder ends a value with a newline that is not part of it.
  void AddToValue(std::string_view text) {
    if (text.empty()) return;
    if (newline_held_) value_.Add("\n", arguments_);
    newline_held_ = format_ == ToolFormat::kQwenCoder && text.ends_with('\n');
    value_.Add(text.substr(0, text.size() - (newline_held_ ? 1 : 0)),
               arguments_);
  }

  const ToolFormat format_;
  State state_ = State::kArgument;
  std::string key_;
  ValueWriter value_;
  bool newline_held_ = false;
};

// An object's members are elements named by their keys, and an array's are
// <item> elements. Every tag follows kMiniMaxPrefix, so text needs no escapes.
class ElementReader : public NamedCallReader {
 public:
  explicit ElementReader(const Json& tools)
      : NamedCallReader(ToolFormat::kMiniMaxM3, tools) {}

 private:
  enum class State { kText, kTagOpen, kTag };
  enum class Kind { kLeaf, kArray, kObject };  // A leaf until it has a child.

  struct Element {
    std::string tag;
    Schema schema;
    Kind kind = Kind::kLeaf;
  };

  Progress StepInArguments(Scanner& in) override {
    if (open_.empty()) open_.push_back({"invoke", schema_, Kind::kObject});
    if (state_ == State::kText) {
      if (open_.back().kind == Kind::kLeaf) {
        value_.Add(in.TakeUntil(kMiniMaxPrefix), arguments_);
      } else {
        in.TakeAnyOf(kBlanks);
      }
      return Expect(in, kMiniMaxPrefix, state_, State::kTagOpen);
    }
    if (state_ == State::kTagOpen) return Expect(in, "<", state_, State::kTag);
    tag_ += in.TakeNoneOf(kAfterKey);
    const Progress progress = Expect(in, ">", state_, State::kText);
    if (progress != kOnward) return progress;
    const std::string tag = std::exchange(tag_, {});
    return tag.starts_with('/') && tag.substr(1) == open_.back().tag
               ? Close()
               : Open(tag);
  }

  Progress Open(const std::string& tag) {
    if (tag.starts_with('/') || open_.size() > kMaxJsonDepth) return kBroken;
    Element& parent = open_.back();
    if (parent.kind == Kind::kLeaf) {
      if (!value_.blank()) return kBroken;
      const Types containers =
          parent.schema.types() & (kArrayType | kObjectType);
      const bool is_array = tag == "item" && containers != kObjectType;
      parent.kind = is_array ? Kind::kArray : Kind::kObject;
      arguments_ += is_array ? '[' : '{';
    } else if (parent.kind == Kind::kArray) {
      if (tag != "item") return kBroken;
      arguments_ += ", ";
    }
    if (parent.kind == Kind::kObject) AppendKey(tag, arguments_);
    Schema schema = parent.kind == Kind::kArray ? parent.schema.Items()
                                                : parent.schema.Property(tag);
    value_ = ValueWriter(schema.types());
    open_.push_back({tag, std::move(schema)});
    return kOnward;
  }

  Progress Close() {
    if (open_.size() == 1) return kWhole;
    if (open_.back().kind == Kind::kLeaf) {
      value_.End(arguments_);
    } else {
      arguments_ += open_.back().kind == Kind::kArray ? ']' : '}';
    }
    open_.pop_back();
    return kOnward;
  }

  State state_ = State::kText;
  std::vector<Element> open_;
  std::string tag_;
  ValueWriter value_;  // Of the innermost element.
};

}  // namespace

std::unique_ptr<CallReader> MakeTagReader(ToolFormat format,
                                          const Json& tools) {
  return std::make_unique<TagReader>(format, tools);
}

std::unique_ptr<CallReader> MakeElementReader(const Json& tools) {
  return std::make_unique<ElementReader>(tools);
}

}  // namespace baton::text
