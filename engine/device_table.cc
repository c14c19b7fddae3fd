#include "engine/device_table.h"

#include <algorithm>
#include <vector>

namespace baton {
namespace {

using kernels::Patch;

constexpr size_t kPatchesAtOnce = 8192;

// The lengths, floors and pages are one array, for Scatter.
kernels::SequenceTable MakeTable(const Plan& plan, DeviceArena& arena) {
  const auto seats = static_cast<size_t>(plan.max_running);
  kernels::SequenceTable table{
      .tokens_stride = plan.SlotsPerRequest(),
      .pages_stride = plan.layout.PagesFor(plan.SlotsPerRequest())};
  table.tables_stride = plan.max_running * table.pages_stride;
  table.tokens = arena.Array<int32_t>(seats * table.tokens_stride);
  table.lengths = arena.Array<int32_t>(2 * seats + plan.layout.tables() *
                                                       table.tables_stride);
  if (table.lengths == nullptr) return table;
  table.floors = table.lengths + seats;
  table.pages = table.floors + seats;
  // Entries before a window may never be written, and still name a page.
  const std::vector<int32_t> zeros(plan.layout.window > 0 ? table.tables_stride
                                                          : 0);
  for (int32_t i = 1; i < plan.layout.tables(); ++i) {
    arena.device().Upload(zeros.data(), table.pages + i * table.tables_stride,
                          sizeof(int32_t) * zeros.size());
  }
  return table;
}

}  // namespace

DeviceTable::DeviceTable(const Plan& plan, DeviceArena& arena)
    : device_(arena.device()),
      max_seqs_(plan.max_running),
      window_tables_(plan.layout.window_tables),
      table_(MakeTable(plan, arena)),
      patches_(arena.Array<Patch>(kPatchesAtOnce)) {}

void DeviceTable::Update(const Step& step) {
  std::vector<Patch> patches;
  for (const StepEntry& entry : step.entries) {
    if (!entry.tokens.empty()) {
      device_.Upload(entry.tokens.data(),
                     table_.tokens + entry.seat * table_.tokens_stride,
                     sizeof(int32_t) * entry.tokens.size());
      patches.push_back({entry.seat, entry.start});
      patches.push_back({max_seqs_ + entry.seat, entry.floor});
    }
    const auto set = [&](int32_t number, int32_t index, int32_t page) {
      patches.push_back(
          {static_cast<int32_t>(table_.pages - table_.lengths +
                                number * table_.tables_stride +
                                entry.seat * table_.pages_stride + index),
           page});
    };
    for (int32_t i = 0; i < std::ssize(entry.new_pages); ++i) {
      set(0, entry.first_new_page + i, entry.new_pages[i]);
    }
    for (int32_t i = 0; i < std::ssize(entry.new_window_pages); ++i) {
      set(1 + i % window_tables_,
          entry.first_new_window_page + i / window_tables_,
          entry.new_window_pages[i]);
    }
  }
  for (size_t at = 0; at < patches.size(); at += kPatchesAtOnce) {
    const size_t count = std::min(kPatchesAtOnce, patches.size() - at);
    device_.Upload(&patches[at], patches_, sizeof(Patch) * count);
    device_.Scatter(patches_, static_cast<int32_t>(count), table_.lengths);
  }
}

}  // namespace baton
