#include "router/trace_history.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"

namespace baton::router {

void TraceHistory::Add(const std::string& id,
                       std::shared_ptr<const Timeline> timeline,
                       bool troubled) {
  Entry entry{id, std::move(timeline)};  // The oldest is freed after the lock.
  const absl::MutexLock lock(&mutex_);
  std::deque<Entry>& entries = troubled ? troubled_ : ordinary_;
  std::swap(entries.emplace_back(), entry);
  if (entries.size() <= kKept) return;
  std::swap(entries.front(), entry);
  entries.pop_front();
}

std::shared_ptr<const Timeline> TraceHistory::Find(std::string_view id) const {
  const absl::MutexLock lock(&mutex_);
  for (const std::deque<Entry>* entries : {&troubled_, &ordinary_}) {
    const auto found = std::ranges::find(*entries, id, &Entry::id);
    if (found != entries->end()) return found->timeline;
  }
  return nullptr;
}

std::string BareRequestId(std::string_view text) {
  std::string id(text);
  absl::StripAsciiWhitespace(&id);
  absl::AsciiStrToLower(&id);
  for (const std::string_view prefix : {"chatcmpl-", "cmpl-", "msg_"}) {
    if (id.starts_with(prefix)) id.erase(0, prefix.size());
  }
  const size_t last = id.find_last_not_of("0123456789");
  if (last != std::string::npos && id[last] == '-') id.resize(last);
  return id;
}

}  // namespace baton::router
