#include "cli/bench/sse.h"

#include <algorithm>
#include <utility>

#include "common/status.h"

namespace baton::bench {

absl::StatusOr<std::vector<std::string>> SseParser::Feed(
    std::string_view bytes) {
  std::vector<std::string> events;
  while (!bytes.empty()) {
    if (std::exchange(after_return_, false) && bytes.front() == '\n') {
      bytes.remove_prefix(1);
      continue;
    }
    const size_t size =
        std::ranges::find_if(bytes,
                             [](char c) { return c == '\n' || c == '\r'; }) -
        bytes.begin();
    if (data_.size() + line_.size() + size > kMaxEventBytes) {
      return ResourceExhausted("an event is over {} bytes", kMaxEventBytes);
    }
    line_ += bytes.substr(0, size);
    if (size == bytes.size()) break;
    after_return_ = bytes[size] == '\r';
    bytes.remove_prefix(size + 1);
    EndLine(events);
  }
  return events;
}

void SseParser::EndLine(std::vector<std::string>& events) {
  std::string_view line = line_;
  if (std::exchange(first_line_, false) && line.starts_with("\xEF\xBB\xBF")) {
    line.remove_prefix(3);
  }
  if (line.empty()) {
    if (data_.size() > 1) events.emplace_back(data_, 0, data_.size() - 1);
    data_.clear();
  } else if (line.starts_with("data:")) {
    line.remove_prefix(line.starts_with("data: ") ? 6 : 5);
    data_.append(line) += '\n';
  }
  line_.clear();
}

}  // namespace baton::bench
