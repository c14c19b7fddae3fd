#ifndef BATON_COMMON_LOG_SCOPE_H_
#define BATON_COMMON_LOG_SCOPE_H_

#include <string_view>

namespace baton {

// While it exists, the lines that this thread logs are about one request. The
// texts must outlive it.
class LogScope {
 public:
  LogScope(std::string_view request_id, std::string_view traceparent)
      : request_id_(request_id), traceparent_(traceparent), outer_(current_) {
    current_ = this;
  }
  LogScope(const LogScope&) = delete;
  LogScope& operator=(const LogScope&) = delete;
  ~LogScope() { current_ = outer_; }

  static const LogScope* current() { return current_; }  // May be null.

  std::string_view request_id() const { return request_id_; }
  std::string_view traceparent() const { return traceparent_; }  // Or empty.

 private:
  static inline thread_local const LogScope* current_ = nullptr;

  const std::string_view request_id_;
  const std::string_view traceparent_;
  const LogScope* const outer_;
};

}  // namespace baton

#endif  // BATON_COMMON_LOG_SCOPE_H_
