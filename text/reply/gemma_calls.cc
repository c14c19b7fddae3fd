// Gemma-4 writes NAME{key:value,...}: like JSON, but with bare keys, and with
// strings unescaped between two <|"|>. JSON's own spellings are read too, since
// the grammar falls back on them.
#include <string>
#include <utility>

#include "text/reply/arguments.h"
#include "text/reply/call_reader.h"
#include "text/reply/json_copier.h"
#include "text/reply/markers.h"

namespace baton::text {
namespace {

using enum Progress;

class GemmaReader : public CallReader {
 private:
  enum class State {
    kName,
    kItem,  // Before a member, an element or the bracket that ends them.
    kKey,
    kColon,
    kValue,
    kText,
    kJsonString,
    kWord
  };

  Progress Step(Scanner& in) override {
    switch (state_) {
      case State::kName:
        word_ += in.TakeNoneOf(kAfterName);
        if (in.rest().empty()) return kWait;
        if (in.rest()[0] != '{') return kBroken;
        name_ = std::exchange(word_, {});
        return Open(in);
      case State::kItem:
        return BeginItem(in);
      case State::kKey:
        word_ += in.TakeNoneOf(kGemmaAfterKey);
        if (in.rest().empty()) return kWait;
        arguments_ += '"';
        AppendEscaped(WithoutTrailingBlanks(std::exchange(word_, {})),
                      arguments_);
        arguments_ += '"';
        return EndScalar();
      case State::kColon: {
        in.TakeAnyOf(kBlanks);
        const Progress progress = Expect(in, ":", state_, State::kValue);
        if (progress == kOnward) arguments_ += ": ";
        return progress;
      }
      case State::kValue:
        return BeginValue(in);
      case State::kText:
        AppendEscaped(in.TakeUntil(kGemmaQuote), arguments_);
        if (in.Take(kGemmaQuote) != Match::kYes) return kWait;
        arguments_ += '"';
        return EndScalar();
      case State::kJsonString: {
        const Progress progress = copier_.Copy(in, arguments_);
        return progress == kWhole ? EndScalar() : progress;
      }
      case State::kWord:
        break;
    }
    word_ += in.TakeNoneOf(",]}<");
    if (in.rest().empty()) return kWait;
    if (word_.empty()) return kBroken;
    ValueWriter writer(kNumberType | kBooleanType | kNullType);
    writer.Add(WithoutTrailingBlanks(std::exchange(word_, {})), arguments_);
    writer.End(arguments_);
    return EndScalar();
  }

  Progress Open(Scanner& in) {
    arguments_ += in.TakeBytes(1);
    closers_ += arguments_.back() == '{' ? '}' : ']';
    state_ = State::kItem;
    return kOnward;
  }

  Progress BeginItem(Scanner& in) {
    in.TakeAnyOf(", \t\r\n");
    if (in.rest().empty()) return kWait;
    if (in.rest()[0] == closers_.back()) {
      const std::string_view closer = in.TakeBytes(1);
      closers_.pop_back();
      if (closers_.empty()) return kWhole;
      arguments_ += closer;
      return kOnward;
    }
    if (arguments_.back() != '{' && arguments_.back() != '[') {
      arguments_ += ", ";
    }
    in_key_ = closers_.back() == '}';
    state_ = State::kValue;
    return kOnward;
  }

  Progress BeginValue(Scanner& in) {
    in.TakeAnyOf(kBlanks);
    const Match quote = in.Take(kGemmaQuote);
    if (quote == Match::kWait) return kWait;
    if (quote == Match::kYes) {
      arguments_ += '"';
      state_ = State::kText;
    } else if (in.rest()[0] == '"') {
      state_ = State::kJsonString;
    } else if (in_key_) {
      state_ = State::kKey;
    } else if (in.rest()[0] == '{' || in.rest()[0] == '[') {
      return Open(in);
    } else {
      state_ = State::kWord;
    }
    return kOnward;
  }

  Progress EndScalar() {
    state_ = std::exchange(in_key_, false) ? State::kColon : State::kItem;
    return kOnward;
  }

  State state_ = State::kName;
  std::string closers_;  // Of the open objects and arrays.
  std::string word_;
  bool in_key_ = false;
  JsonCopier copier_;
};

}  // namespace

std::unique_ptr<CallReader> MakeGemmaReader() {
  return std::make_unique<GemmaReader>();
}

}  // namespace baton::text
