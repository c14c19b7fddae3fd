// Line and scatter charts as SVG.
#ifndef BATON_CLI_BENCH_CHART_H_
#define BATON_CLI_BENCH_CHART_H_

#include <string>
#include <vector>

namespace baton::bench {

// Finite, and not negative: both axes start at 0.
struct Point {
  double x = 0;
  double y = 0;
};

struct Series {
  std::string name;  // Empty leaves it out of the legend.
  std::vector<Point> points;
  bool line = true;
  bool dots = false;
};

struct Chart {
  std::string title;
  std::string x_label;
  std::vector<Series> series;
  double limit = 0;  // If positive, a level to mark.
};

// The charts, three to a row, under a title and some lines of notes.
std::string DrawCharts(const std::string& title,
                       const std::vector<std::string>& notes,
                       const std::vector<Chart>& charts);

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_CHART_H_
