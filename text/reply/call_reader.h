// Reads one tool call, from just after the marker that opens it.
#ifndef BATON_TEXT_REPLY_CALL_READER_H_
#define BATON_TEXT_REPLY_CALL_READER_H_

#include <memory>
#include <string>
#include <string_view>

#include "common/json.h"
#include "text/reply/scanner.h"
#include "text/reply_format.h"

namespace baton::text {

enum class Progress { kOnward, kWait, kWhole, kBroken };

// What it takes and makes of a text is the same however the text is cut.
class CallReader {
 public:
  virtual ~CallReader() = default;

  // Takes what it can of `in`. Never returns kOnward.
  Progress Read(Scanner& in) {
    Progress progress = Progress::kOnward;
    while (progress == Progress::kOnward) progress = Step(in);
    return progress;
  }

  // Empty until it is known.
  const std::string& name() const { return name_; }
  // A JSON object that only grows, and always lacks its last brace.
  const std::string& arguments() const { return arguments_; }

 protected:
  virtual Progress Step(Scanner& in) = 0;

  // Takes a marker that has to come next, and then moves to the `next` state.
  template <typename State>
  static Progress Expect(Scanner& in, std::string_view marker, State& state,
                         State next) {
    const Match match = in.Take(marker);
    if (match == Match::kWait) return Progress::kWait;
    if (match == Match::kNo) return Progress::kBroken;
    state = next;
    return Progress::kOnward;
  }

  std::string name_;
  std::string arguments_;
};

// `tools` is as in ReplyOptions, and must outlive the reader.
// For Llama 3 and Hermes: {"name": ..., "arguments": {...}}.
std::unique_ptr<CallReader> MakeEnvelopeReader(ToolFormat format,
                                               const Json& tools);
// For DeepSeek V3 and V3.1: a name, and then a JSON object.
std::unique_ptr<CallReader> MakeDeepSeekReader();
// For Kimi: functions.NAME:NUMBER, and then a JSON object.
std::unique_ptr<CallReader> MakeKimiReader();
// For Gemma-4: a name, and then an object in a notation of its own.
std::unique_ptr<CallReader> MakeGemmaReader();
// For Qwen3-Coder, DSML and GLM: a name, and then tagged keys and values.
std::unique_ptr<CallReader> MakeTagReader(ToolFormat format, const Json& tools);
// For MiniMax-M3: a name, and then nested elements.
std::unique_ptr<CallReader> MakeElementReader(const Json& tools);

}  // namespace baton::text

#endif  // BATON_TEXT_REPLY_CALL_READER_H_
