#include "cli/bench/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <string_view>

#include "cli/terminal.h"

namespace baton::bench {
namespace {

constexpr int kColumns = 3;
constexpr int kCellWidth = 400;
constexpr int kCellHeight = 300;
// The plotting area within a cell.
constexpr int kLeft = 62;
constexpr int kRight = 380;
constexpr int kTop = 52;
constexpr int kBottom = 248;

// Readers with any kind of colour vision can tell these apart.
constexpr const char* kColours[] = {"#0072b2", "#e69f00", "#009e73"};
constexpr const char* kLimitColour = "#b22222";
constexpr const char* kInk = "#222";
constexpr const char* kGrey = "#666";

std::string Escape(std::string_view text) {
  std::string result;
  for (const char c : cli::OneLine(text)) {
    if (c == '<' || c == '>' || c == '&') {
      result += fmt::format("&#{};", static_cast<int>(c));
    } else {
      result += c;
    }
  }
  return result;
}

std::string Text(double x, double y, std::string_view text,
                 const char* colour = kGrey, std::string_view attributes = "") {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' fill='{}' {}>{}</text>\n", x,
                     y, colour, attributes, Escape(text));
}

std::string Line(Point from, Point to, const char* colour,
                 std::string_view attributes = "") {
  return fmt::format(
      "<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}' stroke='{}' {}/>\n", from.x,
      from.y, to.x, to.y, colour, attributes);
}

// From 0 to a round number, in at most five round steps.
struct Axis {
  explicit Axis(double largest) {
    if (largest <= 0) largest = 1;
    const double power = std::pow(10, std::floor(std::log10(largest / 5)));
    for (const double factor : {1, 2, 5, 10}) {
      step = factor * power;
      if (5 * step >= largest) break;
    }
    steps = static_cast<int>(std::ceil(largest / step));
  }

  double Share(double value) const { return value / (step * steps); }

  double step = 1;
  int steps = 1;
};

std::string Tick(double value) {
  return value >= 1e6   ? fmt::format("{:g}M", value / 1e6)
         : value >= 1e4 ? fmt::format("{:g}k", value / 1e3)
                        : fmt::format("{:g}", value);
}

struct Frame {
  Point Place(Point point) const {
    return {kLeft + x.Share(point.x) * (kRight - kLeft),
            kBottom - y.Share(point.y) * (kBottom - kTop)};
  }

  Axis x;
  Axis y;
};

std::string DrawGrid(const Frame& frame) {
  std::string svg;
  for (int i = 0; i <= frame.y.steps; ++i) {
    const double y = frame.Place({0, i * frame.y.step}).y;
    svg += Line({kLeft, y}, {kRight, y}, i == 0 ? kGrey : "#e4e4e4");
    svg += Text(kLeft - 7, y + 4, Tick(i * frame.y.step), kGrey,
                "text-anchor='end'");
  }
  for (int i = 0; i <= frame.x.steps; ++i) {
    const double x = frame.Place({i * frame.x.step, 0}).x;
    svg += Line({x, kBottom}, {x, kBottom + 4}, kGrey);
    svg += Text(x, kBottom + 17, Tick(i * frame.x.step), kGrey,
                "text-anchor='middle'");
  }
  return svg;
}

std::string DrawSeries(const Frame& frame, const Series& series,
                       const char* colour) {
  std::string svg;
  std::string path;
  for (const Point& point : series.points) {
    const auto [x, y] = frame.Place(point);
    path += fmt::format("{:.1f},{:.1f} ", x, y);
    if (!series.dots) continue;
    svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='{}' fill='{}'/>\n",
                       x, y, series.line ? 3 : 2, colour);
  }
  if (!series.line) return svg;
  return svg + fmt::format(
                   "<polyline points='{}' fill='none' stroke='{}' "
                   "stroke-width='2' stroke-linejoin='round'/>\n",
                   path, colour);
}

std::string DrawChart(const Chart& chart) {
  std::string svg =
      Text(kLeft, 20, chart.title, kInk, "font-size='14' font-weight='bold'");
  Point largest;
  bool any = false;
  for (const Series& series : chart.series) {
    for (const Point& point : series.points) {
      largest = {std::max(largest.x, point.x), std::max(largest.y, point.y)};
      any = true;
    }
  }
  if (!any) return svg + Text(kLeft, kTop, "No samples");

  // A distant limit would flatten the curves.
  const bool mark_limit = chart.limit > 0 && chart.limit <= 3 * largest.y;
  if (mark_limit) largest.y = std::max(largest.y, chart.limit);
  const Frame frame{Axis(largest.x), Axis(largest.y)};
  svg += DrawGrid(frame);
  svg += Text((kLeft + kRight) / 2.0, kBottom + 35, chart.x_label, kGrey,
              "text-anchor='middle'");

  double legend_x = kLeft;
  const auto add_legend = [&](const std::string& name, const char* colour,
                              const char* style) {
    svg += Line({legend_x, 35}, {legend_x + 14, 35}, colour, style);
    svg += Text(legend_x + 18, 39, name);
    legend_x += 30 + 6.6 * name.size();
  };
  for (size_t i = 0; i < chart.series.size(); ++i) {
    const Series& series = chart.series[i];
    const char* colour = kColours[i % std::size(kColours)];
    svg += DrawSeries(frame, series, colour);
    if (!series.name.empty())
      add_legend(series.name, colour, "stroke-width='3'");
  }
  if (mark_limit) {
    constexpr const char* kDashed = "stroke-dasharray='5 4'";
    const double y = frame.Place({0, chart.limit}).y;
    svg += Line({kLeft, y}, {kRight, y}, kLimitColour, kDashed);
    add_legend("limit", kLimitColour, kDashed);
  }
  return svg;
}

}  // namespace

std::string DrawCharts(const std::string& title,
                       const std::vector<std::string>& notes,
                       const std::vector<Chart>& charts) {
  std::string body =
      Text(kLeft, 32, title, kInk, "font-size='18' font-weight='bold'");
  size_t top = 52;
  for (const std::string& note : notes) {
    body += Text(kLeft, top, note);
    top += 17;
  }
  for (size_t i = 0; i < charts.size(); ++i) {
    body += fmt::format("<g transform='translate({} {})'>\n{}</g>\n",
                        i % kColumns * kCellWidth,
                        top + i / kColumns * kCellHeight, DrawChart(charts[i]));
  }
  const size_t rows = (charts.size() + kColumns - 1) / kColumns;
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' "
      "viewBox='0 0 {0} {1}' font-family='sans-serif' font-size='12'>\n"
      "<rect width='{0}' height='{1}' fill='#fff'/>\n{2}</svg>\n",
      kColumns * kCellWidth + 10, top + rows * kCellHeight, body);
}

}  // namespace baton::bench
