#include "text/reply_parser.h"

#include <utility>

#include "text/reply/arguments.h"
#include "text/reply/call_reader.h"
#include "text/reply/markers.h"
#include "text/reply/scanner.h"

namespace baton::text {
namespace {

std::unique_ptr<CallReader> MakeReader(ToolFormat format, const Json& tools) {
  switch (format) {
    case ToolFormat::kLlama3:
    case ToolFormat::kHermes:
      return MakeEnvelopeReader(format, tools);
    case ToolFormat::kDeepSeekV3:
    case ToolFormat::kDeepSeekV31:
      return MakeDeepSeekReader();
    case ToolFormat::kMiniMaxM3:
      return MakeElementReader(tools);
    case ToolFormat::kKimi:
      return MakeKimiReader();
    case ToolFormat::kGemma4:
      return MakeGemmaReader();
    default:
      return MakeTagReader(format, tools);
  }
}

}  // namespace

class ReplyParser::Machine {
 public:
  explicit Machine(ReplyOptions options)
      : options_(std::move(options)),
        format_(options_.tools ? options_.format.tools : ToolFormat::kNone),
        markers_(MarkersOf(format_)) {
    const bool watches_reasoning =
        !options_.format.think_close.empty() &&
        (options_.separate_reasoning || SeeksCalls());
    if (watches_reasoning && options_.in_reasoning) {
      state_ = State::kReasoning;
      trim_ = options_.separate_reasoning && !options_.continues;
    } else if (!options_.continues) {
      state_ = watches_reasoning ? State::kStart : AnswerStart();
    }
  }

  ReplyDelta Run(std::string_view piece, bool at_end) {
    pending_ += piece;
    Scanner in(pending_, at_end);
    while (Step(in)) {
    }
    pending_.erase(0, pending_.size() - in.rest().size());
    if (at_end && state_ == State::kContent && !trim_) {
      delta_.content += std::exchange(blanks_, {});
    }
    return std::exchange(delta_, {});
  }

  int whole_calls() const { return whole_calls_; }
  bool done() const { return state_ == State::kDone; }

 private:
  enum class State { kStart, kReasoning, kContent, kSection, kCall, kDone };

  bool SeeksCalls() const { return format_ != ToolFormat::kNone; }

  // Llama may begin a call with no marker, but only as its whole answer.
  State AnswerStart() const {
    return format_ == ToolFormat::kLlama3 ? State::kSection : State::kContent;
  }

  // Each of these returns false when it needs more text.
  bool Step(Scanner& in) {
    switch (state_) {
      case State::kStart:
        return ReadStart(in);
      case State::kReasoning:
        return ReadReasoning(in);
      case State::kContent:
        return ReadContent(in);
      case State::kSection:
        return ReadSection(in);
      case State::kCall:
        return ReadCall(in);
      case State::kDone:
        break;
    }
    in.TakeBytes(in.rest().size());
    return false;
  }

  // A reply that skips its reasoning may begin with the closing marker.
  bool ReadStart(Scanner& in) {
    raw_ += in.TakeAnyOf(kBlanks);
    const Match open = in.Peek(options_.format.think_open);
    const Match close = in.Peek(options_.format.think_close);
    if (open == Match::kWait || close == Match::kWait) return false;
    if (open == Match::kNo && close == Match::kNo) {
      Release();
      state_ = AnswerStart();
      return true;
    }
    if (open == Match::kYes) {
      raw_ += in.TakeBytes(options_.format.think_open.size());
    }
    if (options_.separate_reasoning) raw_.clear();
    Release();
    trim_ = options_.separate_reasoning;
    state_ = State::kReasoning;
    return true;
  }

  bool ReadReasoning(Scanner& in) {
    const std::string_view close = options_.format.think_close;
    const bool apart = options_.separate_reasoning;
    Write(in.TakeUntil(close), apart ? delta_.reasoning : delta_.content,
          /*hold_blanks=*/apart);
    if (in.Take(close) != Match::kYes) return false;
    if (apart) {
      blanks_.clear();
      trim_ = true;
    } else {
      WriteContent(close);
    }
    state_ = AnswerStart();
    return true;
  }

  bool ReadContent(Scanner& in) {
    if (options_.calls_or_text && SeeksCalls() && calls_begun_ == 0) {
      WriteContent(in.TakeAnyOf(kBlanks));
      const Match open = in.Peek(markers_.section_open);
      if (open == Match::kWait) return false;
      if (open == Match::kNo) format_ = ToolFormat::kNone;
    }
    if (!SeeksCalls()) {
      WriteContent(in.TakeBytes(in.rest().size()));
      return false;
    }
    WriteContent(in.TakeUntil(markers_.section_open));
    if (in.Take(markers_.section_open) != Match::kYes) return false;
    // Llama's tag also comes before code, and is no part of the text.
    if (format_ != ToolFormat::kLlama3) raw_ = markers_.section_open;
    section_has_call_ = false;
    state_ = State::kSection;
    return true;
  }

  bool ReadSection(Scanner& in) {
    raw_ += in.TakeAnyOf(kBlanks);
    if (section_has_call_) {
      in.TakeAnyOf(",; \t\r\n");
      const std::string_view close = markers_.section_close;
      const Match match = close.empty() ? Match::kNo : in.Take(close);
      if (match == Match::kWait) return false;
      if (match == Match::kYes) return LeaveSection();
      if (in.at_end() && close.starts_with(in.rest())) {
        in.TakeBytes(close.size());
        return LeaveSection();
      }
    }
    const Match open = in.Take(markers_.call_open);
    if (open == Match::kWait) return false;
    if (open == Match::kNo) return LeaveSection();
    raw_ += markers_.call_open;
    reader_ = MakeReader(format_, *options_.tools);
    sent_ = 0;
    state_ = State::kCall;
    return true;
  }

  bool ReadCall(Scanner& in) {
    // Readers see no end: a call that still waits for text then is broken.
    Scanner call(in.rest(), /*at_end=*/false);
    const Progress progress = reader_->Read(call);
    raw_ += in.TakeBytes(in.rest().size() - call.rest().size());
    const std::string& arguments = reader_->arguments();
    const bool named = !reader_->name().empty();
    const bool whole =
        progress == Progress::kWhole && named && IsJsonObject(arguments + '}');
    if (whole || (named && arguments.size() >= kHeldArgumentBytes)) {
      SendArguments(whole);
      raw_.clear();
    }
    if (progress == Progress::kWait && !in.at_end()) return false;
    if (!whole) {
      // All that can be left of a streamed call is the start of a marker.
      if (progress == Progress::kWait && sent_ > 0) {
        in.TakeBytes(in.rest().size());
      }
      return LeaveSection();
    }
    ++whole_calls_;
    section_has_call_ = true;
    if (options_.at_most_one_call) {
      state_ = State::kDone;
    } else {
      state_ = markers_.call_open.empty() ? State::kContent : State::kSection;
    }
    return true;
  }

  void SendArguments(bool whole) {
    const std::string& arguments = reader_->arguments();
    if (arguments.size() == sent_ && !whole) return;
    ToolCallDelta& part = delta_.calls.emplace_back();
    if (sent_ == 0) {
      ++calls_begun_;
      part.name = reader_->name();
    }
    part.index = calls_begun_ - 1;
    part.arguments = arguments.substr(sent_) + (whole ? "}" : "");
    sent_ = arguments.size();
    trim_ = true;
  }

  bool LeaveSection() {
    Release();
    const bool may_call = !options_.at_most_one_call || calls_begun_ == 0;
    state_ = may_call ? State::kContent : State::kDone;
    return true;
  }

  void Release() { WriteContent(std::exchange(raw_, {})); }

  void WriteContent(std::string_view text) {
    Write(text, delta_.content, /*hold_blanks=*/SeeksCalls());
  }

  void Write(std::string_view text, std::string& out, bool hold_blanks) {
    if (trim_) text = WithoutLeadingBlanks(text);
    const std::string_view body =
        hold_blanks ? WithoutTrailingBlanks(text) : text;
    if (!body.empty()) {
      out += std::exchange(blanks_, {});
      out += body;
      trim_ = false;
    }
    blanks_ += text.substr(body.size());
  }

  const ReplyOptions options_;
  ToolFormat format_;
  const Markers markers_;
  State state_ = State::kContent;
  ReplyDelta delta_;

  std::string pending_;  // Not yet read: the start of a marker.
  std::string raw_;      // Read, and content unless it proves to be a call.
  std::string blanks_;   // Dropped if a marker is the last thing to follow.
  bool trim_ = false;    // Nothing but white space has followed a marker.

  std::unique_ptr<CallReader> reader_;
  size_t sent_ = 0;  // Bytes of the reader's arguments.
  bool section_has_call_ = false;
  int calls_begun_ = 0;
  int whole_calls_ = 0;
};

ReplyParser::ReplyParser(ReplyOptions options)
    : machine_(std::make_unique<Machine>(std::move(options))) {}
ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

ReplyDelta ReplyParser::Push(std::string_view piece) {
  return machine_->Run(piece, /*at_end=*/false);
}

ReplyDelta ReplyParser::Finish() { return machine_->Run({}, /*at_end=*/true); }

int ReplyParser::whole_calls() const { return machine_->whole_calls(); }

bool ReplyParser::done() const { return machine_->done(); }

}  // namespace baton::text
