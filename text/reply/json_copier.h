#ifndef BATON_TEXT_REPLY_JSON_COPIER_H_
#define BATON_TEXT_REPLY_JSON_COPIER_H_

#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "text/reply/arguments.h"
#include "text/reply/call_reader.h"

namespace baton::text {

// Copies a string or an object. It only finds the end, giving up at a byte that
// JSON cannot hold, and leaves out an object's last brace.
class JsonCopier {
 public:
  Progress Copy(Scanner& in, std::string& json) {
    while (!in.rest().empty()) {
      const char c = in.rest()[0];
      if (!in_string_ && !IsStructural(c)) return Progress::kBroken;
      const std::string_view byte = in.TakeBytes(1);
      if (!in_string_) {
        in_string_ = c == '"';
        if (c == '{' || c == '[') ++depth_;
        if ((c == '}' || c == ']') && --depth_ == 0) {
          return c == '}' ? Progress::kWhole : Progress::kBroken;
        }
        json += c;
      } else if (std::exchange(escaped_, false)) {
        json += c;
      } else if (static_cast<uint8_t>(c) < 0x20) {
        AppendEscaped(byte, json);  // Models often leave newlines bare.
      } else {
        json += c;
        escaped_ = c == '\\';
        in_string_ = c != '"';
        if (!in_string_ && depth_ == 0) return Progress::kWhole;
      }
    }
    return Progress::kWait;
  }

 private:
  static bool IsStructural(char c) {
    return absl::ascii_isalnum(c) ||
           std::string_view("{}[]\":,+-. \t\r\n").find(c) != std::string::npos;
  }

  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace baton::text

#endif  // BATON_TEXT_REPLY_JSON_COPIER_H_
