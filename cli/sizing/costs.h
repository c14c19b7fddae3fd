// How long one worker's steps take.
#ifndef BATON_CLI_SIZING_COSTS_H_
#define BATON_CLI_SIZING_COSTS_H_

#include <algorithm>
#include <iterator>
#include <map>

namespace baton::sizing {

struct Costs {
  // A step without its attention, by its rows. At least two points, and the
  // seconds never fall.
  std::map<double, double> by_rows;
  double per_key_read = 0;     // For each cached token that a sequence reads.
  double per_row_and_key = 0;  // For each pair, where rows are many.

  // On the line through the two nearest points.
  double Rows(double rows) const {
    auto high = by_rows.lower_bound(rows);
    if (high == by_rows.begin()) return high->second;
    if (high == by_rows.end()) --high;
    const auto low = std::prev(high);
    return low->second + (high->second - low->second) * (rows - low->first) /
                             (high->first - low->first);
  }

  // Of one sequence whose new `rows` bring it to `length` tokens.
  double Attention(double rows, double length) const {
    return (length - rows / 2) * std::max(per_key_read, rows * per_row_and_key);
  }

  // Of a prompt that has a worker to itself.
  double Prompt(int tokens, int chunk_tokens) const {
    double seconds = 0;
    for (int done = 0; done < tokens; done += chunk_tokens) {
      const int rows = std::min(chunk_tokens, tokens - done);
      seconds += Rows(rows) + Attention(rows, done + rows);
    }
    return seconds;
  }
};

// Qwen3-8B's shape in BF16 on an H200, from docs/performance.md and
// docs/kernels/attention.md.
inline Costs ReferenceCosts() {
  return {.by_rows = {{1, 4.21e-3},
                      {8, 4.42e-3},
                      {32, 5.13e-3},
                      {64, 5.30e-3},
                      {128, 6.14e-3},
                      {256, 9.12e-3},
                      {4096, 95e-3}},
          .per_key_read = 36 * 545e-6 / (64 * 8192),
          .per_row_and_key = 36 * 992e-6 / (4096 * 6144)};
}

}  // namespace baton::sizing

#endif  // BATON_CLI_SIZING_COSTS_H_
