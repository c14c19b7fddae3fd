#ifndef BATON_CLI_HUB_PROGRESS_H_
#define BATON_CLI_HUB_PROGRESS_H_

#include <chrono>
#include <cstdint>
#include <string>

namespace baton::cli {

// Shows one transfer on standard error: as a bar on a terminal, and otherwise
// as a log line now and then. Log nothing else while it lives.
class Progress {
 public:
  Progress(std::string name, int64_t done, int64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void Update(int64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  void Show();

  const std::string name_;
  const int64_t initial_;
  const int64_t total_;
  const bool terminal_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point shown_;
  int64_t done_;
};

}  // namespace baton::cli

#endif  // BATON_CLI_HUB_PROGRESS_H_
