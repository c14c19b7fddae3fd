#include "common/metrics.h"

#include <prometheus/text_serializer.h>

#include <utility>

#include "common/utf8.h"

namespace baton {

void MetricsPage::Add(const std::string& name, const char* help, double value,
                      MetricLabels labels) {
  const bool counter = name.ends_with("_total");
  prometheus::MetricFamily& family = families_[name];
  if (family.name.empty()) {
    family = {name, help,
              counter ? prometheus::MetricType::Counter
                      : prometheus::MetricType::Gauge};
  }
  // The library escapes a value, but one stray byte would fail the scrape.
  for (auto& label : labels) label.value = WithValidUtf8(label.value);
  prometheus::ClientMetric& sample = family.metric.emplace_back();
  sample.label = std::move(labels);
  (counter ? sample.counter.value : sample.gauge.value) = value;
}

std::string MetricsPage::Format() && {
  std::vector<prometheus::MetricFamily> families;
  for (auto& [name, family] : families_) families.push_back(std::move(family));
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace baton
