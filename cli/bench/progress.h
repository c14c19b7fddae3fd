#ifndef BATON_CLI_BENCH_PROGRESS_H_
#define BATON_CLI_BENCH_PROGRESS_H_

#include <string>

#include "cli/bench/replay.h"

namespace baton::bench {

// Shows a run on standard error: a live line on a terminal, and otherwise a
// line at the start, every ten seconds and at the end.
class Progress {
 public:
  explicit Progress(std::string name);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void Update(const Tally& tally);

 private:
  void Show() const;

  const std::string name_;
  const bool terminal_;
  Tally tally_;
  double due_ = 0;
};

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_PROGRESS_H_
