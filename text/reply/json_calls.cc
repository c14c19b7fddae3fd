// The formats in which a model writes its arguments as JSON.
#include <utility>

#include "text/reply/arguments.h"
#include "text/reply/call_reader.h"
#include "text/reply/json_copier.h"
#include "text/reply/markers.h"

namespace baton::text {
namespace {

using enum Progress;

class EnvelopeReader : public CallReader {
 public:
  EnvelopeReader(ToolFormat format, const Json& tools)
      : bare_(format == ToolFormat::kLlama3), tools_(tools) {}

 private:
  enum class State { kMember, kKey, kColon, kValue, kString, kObject };

  Progress Step(Scanner& in) override {
    switch (state_) {
      case State::kMember:
        return BeginMember(in);
      case State::kColon:
        in.TakeAnyOf(kBlanks);
        return Expect(in, ":", state_, State::kValue);
      case State::kValue:
        in.TakeAnyOf(kBlanks);
        if (in.rest().empty()) return kWait;
        state_ = in.rest()[0] == '"' ? State::kString : State::kObject;
        return state_ == State::kString ||
                       (in.rest()[0] == '{' && AtArguments())
                   ? kOnward
                   : kBroken;
      case State::kObject: {
        const Progress progress = copier_.Copy(in, arguments_);
        if (progress != kWhole) return progress;
        state_ = State::kMember;
        return kOnward;
      }
      default:
        return ReadString(in);
    }
  }

  Progress BeginMember(Scanner& in) {
    in.TakeAnyOf(", \t\r\n");
    if (in.rest().empty()) return kWait;
    if (in.rest()[0] == '"') {
      state_ = State::kKey;
      return kOnward;
    }
    if (in.Take("}") == Match::kYes) {
      if (arguments_.empty()) arguments_ = "{";
      return kWhole;
    }
    // Only the envelope's own brace may be missing.
    const Match close = in.Peek(MarkersOf(ToolFormat::kHermes).section_close);
    if (bare_ || arguments_.empty() || close == Match::kNo) return kBroken;
    return close == Match::kYes ? kWhole : kWait;
  }

  Progress ReadString(Scanner& in) {
    const Progress progress = copier_.Copy(in, string_);
    if (progress != kWhole) return progress;
    const auto text = ParseJsonString(std::exchange(string_, {}));
    if (!text) return kBroken;
    if (state_ == State::kKey) {
      key_ = *text;
      state_ = State::kColon;
      // Giving up at once lets an answer that is plain JSON stream.
      return AtName() || AtArguments() || key_ == "type" || key_ == "id"
                 ? kOnward
                 : kBroken;
    }
    state_ = State::kMember;
    if (AtName()) {
      // With no marker to go by, only a tool's name tells a call from an
      // answer.
      if (bare_ && !Schema::OfTool(tools_, *text)) return kBroken;
      name_ = *text;
    } else if (AtArguments()) {
      if (!IsJsonObject(*text)) return kBroken;
      arguments_ = text->substr(0, text->rfind('}'));
    }
    return kOnward;
  }

  bool AtName() const {
    return name_.empty() && (key_ == "name" || key_ == "function");
  }
  bool AtArguments() const {
    return arguments_.empty() && (key_ == "arguments" || key_ == "parameters");
  }

  const bool bare_;
  const Json& tools_;
  State state_ = State::kMember;
  JsonCopier copier_;
  std::string key_;
  std::string string_;
};

// V3.1 writes NAME<sep>{...}, and V3 function<sep>NAME ```json {...} ```.
class DeepSeekReader : public CallReader {
 private:
  enum class State { kHead, kSeparator, kName, kFence, kObject, kClose };

  Progress Step(Scanner& in) override {
    switch (state_) {
      case State::kHead:
      case State::kName: {
        const bool is_head = state_ == State::kHead;
        (is_head ? head_ : tail_) += in.TakeNoneOf(kAfterName);
        if (in.rest().empty()) return kWait;
        state_ = is_head ? State::kSeparator : State::kFence;
        return kOnward;
      }
      case State::kSeparator:
        return Expect(in, kDeepSeekSeparator, state_, State::kName);
      case State::kFence: {
        in.TakeAnyOf(kBlanks);
        if (const Match fence = in.Take("```json"); fence != Match::kNo) {
          return fence == Match::kYes ? kOnward : kWait;
        }
        if (in.rest()[0] != '{') return kBroken;
        if (!tail_.empty() && head_ != "function") return kBroken;
        name_ = tail_.empty() ? head_ : tail_;
        state_ = State::kObject;
        return kOnward;
      }
      case State::kObject: {
        const Progress progress = copier_.Copy(in, arguments_);
        if (progress != kWhole) return progress;
        state_ = State::kClose;
        return kOnward;
      }
      case State::kClose:
        break;
    }
    in.TakeAnyOf("` \t\r\n");
    const Match close = in.Take(MarkersOf(ToolFormat::kDeepSeekV3).call_close);
    if (close == Match::kWait) return kWait;
    return close == Match::kYes ? kWhole : kBroken;
  }

  State state_ = State::kHead;
  std::string head_;
  std::string tail_;
  JsonCopier copier_;
};

class KimiReader : public CallReader {
 private:
  enum class State { kId, kSeparator, kBrace, kObject, kClose, kEnd };

  Progress Step(Scanner& in) override {
    const Markers markers = MarkersOf(ToolFormat::kKimi);
    switch (state_) {
      case State::kId:
        if (id_.empty()) in.TakeAnyOf(kBlanks);
        id_ += in.TakeNoneOf(kAfterName);
        if (in.rest().empty()) return kWait;
        name_ = id_.substr(0, id_.rfind(':'));
        if (name_.starts_with(kKimiNamespace)) {
          name_.erase(0, kKimiNamespace.size());
        }
        state_ = State::kSeparator;
        return kOnward;
      case State::kSeparator:
        in.TakeAnyOf(kBlanks);
        return Expect(in, markers.name_close, state_, State::kBrace);
      case State::kBrace:
        in.TakeAnyOf(kBlanks);
        if (in.rest().empty()) return kWait;
        state_ = State::kObject;
        return in.rest()[0] == '{' ? kOnward : kBroken;
      case State::kObject: {
        const Progress progress = copier_.Copy(in, arguments_);
        if (progress != kWhole) return progress;
        state_ = State::kClose;
        return kOnward;
      }
      case State::kClose:
        in.TakeAnyOf(kBlanks);
        return Expect(in, markers.call_close, state_, State::kEnd);
      case State::kEnd:
        break;
    }
    return kWhole;
  }

  State state_ = State::kId;
  std::string id_;
  JsonCopier copier_;
};

}  // namespace

std::unique_ptr<CallReader> MakeKimiReader() {
  return std::make_unique<KimiReader>();
}

std::unique_ptr<CallReader> MakeEnvelopeReader(ToolFormat format,
                                               const Json& tools) {
  return std::make_unique<EnvelopeReader>(format, tools);
}

std::unique_ptr<CallReader> MakeDeepSeekReader() {
  return std::make_unique<DeepSeekReader>();
}

}  // namespace baton::text
