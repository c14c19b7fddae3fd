// Reading the replies of an OpenAI-compatible server.
#ifndef BATON_CLI_BENCH_REPLY_H_
#define BATON_CLI_BENCH_REPLY_H_

#include <string>
#include <string_view>

#include "cli/bench/record.h"
#include "cli/bench/sse.h"
#include "common/json.h"

namespace baton::bench {

// The message in an error's body, or else the start of the body.
std::string ErrorMessage(std::string_view body);

// Times one streamed completion or chat reply into `record`, which must
// outlive it.
class StreamReader {
 public:
  explicit StreamReader(Record& record) : record_(record) {}

  // False once the reply has failed: reading on would be of no use.
  bool Feed(std::string_view bytes, double now);

  // The body has ended. `kind` and `cause` are empty if it did so in good
  // order.
  void Finish(double now, std::string_view kind = {},
              std::string_view cause = {});

  // So far. A chunk counts as one unless it lists its token ids.
  int tokens() const { return tokens_; }

 private:
  void ReadEvent(std::string_view data, double now);
  void ReadChoice(const Json& choice, double now);
  void ReadUsage(const Json& usage);
  void Fail(std::string_view kind, std::string_view message, double now);

  Record& record_;
  SseParser parser_;
  std::string head_;  // The body's start, until an event has come.
  int tokens_ = 0;
  double last_token_ = 0;
  bool any_event_ = false;
  bool finished_ = false;  // There was a finish reason.
  bool done_ = false;      // There was a [DONE].
  bool failed_ = false;
};

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_REPLY_H_
