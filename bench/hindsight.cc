#include "bench/hindsight.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "cli/bench/random.h"
#include "cli/sizing/costs.h"

namespace baton::bench {
namespace {

using sizing::ByRole;
using sizing::kDecode;
using sizing::kPrefill;
using sizing::kRoles;
using sizing::Role;

constexpr int kMostOfARole = 32;
// One run tries a change in each zone. A change lies in the zone's first slots,
// so that the queue which it causes shows in the rest.
constexpr int kZoneSlots = 10;
constexpr int kChangeSlots = 6;
constexpr int kTrialsInARound = 3;

struct Judged {
  Schedule schedule;
  std::vector<double> late;  // Requests, by slot of arrival.

  double LateBetween(int first, int end) const {
    return std::accumulate(late.begin() + first, late.begin() + end, 0.0);
  }
};

// A local search for the least GPU time plus a price for each late request. The
// price moves until as many are late as may be.
class Search {
 public:
  explicit Search(const Scenario& scenario)
      : scenario_(scenario),
        slots_(SlotOf((scenario.trace.back().timestamp_ms -
                       scenario.trace.front().timestamp_ms) /
                      1000) +
               1),
        lead_(static_cast<int>(scenario.startup_seconds / kSlotSeconds)),
        allowed_((1 - kWantedShare) *
                 static_cast<double>(scenario.trace.size())) {}

  std::optional<Hindsight> Run(int runs) {
    Judged current = FirstGuess();
    while (runs_ < runs * 5 / 6) {
      for (int i = 0; i < kTrialsInARound; ++i) Improve(current);
      current = Judge(current.schedule);
      price_ *= current.LateBetween(0, slots_) > allowed_ ? 1.3 : 0.8;
    }
    // Then only cuts, each of which is kept if the whole is still on time.
    for (int i = 0; best_ && runs_ < runs && i < 100 * runs; ++i) {
      const Schedule cut =
          Changed(best_->schedule, random_.Below(slots_), /*cut=*/true);
      if (Cost(cut) < Cost(best_->schedule)) Judge(cut);
    }
    return best_;
  }

 private:
  static int SlotOf(double seconds) {
    return static_cast<int>(seconds / kSlotSeconds);
  }

  int MostBetween(const std::vector<int>& counts, int first, int last) const {
    return *std::max_element(counts.begin() + std::min(first, slots_ - 1),
                             counts.begin() + std::min(last + 1, slots_));
  }

  // A worker that is needed again within a start-up costs no more if it stays,
  // nor one that is needed so soon if it is there from the start.
  Schedule WithoutDips(Schedule schedule) const {
    for (const Role role : kRoles) {
      int before = kMostOfARole;
      for (int slot = 0; slot < slots_; ++slot) {
        int& count = schedule[role][slot];
        before = count = std::max(
            count,
            std::min(before, MostBetween(schedule[role], slot, slot + lead_)));
      }
    }
    return schedule;
  }

  // GPU-seconds, without drains.
  double Cost(const Schedule& schedule) const {
    double seconds = 0;
    for (const Role role : kRoles) {
      int before = kMostOfARole;
      for (const int count : schedule[role]) {
        seconds += count * kSlotSeconds +
                   std::max(0, count - before) * scenario_.startup_seconds;
        before = count;
      }
    }
    return seconds;
  }

  Judged Judge(const Schedule& schedule) {
    ++runs_;
    Replayed outcome = scenario_.Run(
        {schedule.prefill[0], schedule.decode[0]},
        [&](double now, std::span<const sizing::Sample>, sizing::Counts) {
          const int first = SlotOf(now);
          const int last = SlotOf(now + scenario_.startup_seconds);
          return sizing::Counts{MostBetween(schedule.prefill, first, last),
                                MostBetween(schedule.decode, first, last)};
        });
    Judged judged{schedule, std::vector<double>(slots_)};
    for (const Latency& latency : outcome.latencies) {
      if (!scenario_.IsOnTime(latency))
        ++judged.late[SlotOf(latency.arrived_at)];
    }
    if (judged.LateBetween(0, slots_) <= allowed_ &&
        (!best_ || GpuHours(outcome) < GpuHours(best_->outcome))) {
      best_ = {schedule, std::move(outcome)};
    }
    return judged;
  }

  // That of the two minutes around each slot, if nothing were cached.
  Schedule InProportionToWork(double headroom) const {
    const sizing::Costs costs = sizing::ReferenceCosts();
    ByRole<std::vector<double>> work = {std::vector<double>(slots_),
                                        std::vector<double>(slots_)};
    const double start = scenario_.trace.front().timestamp_ms;
    for (const TraceRequest& request : scenario_.trace) {
      const int slot = SlotOf((request.timestamp_ms - start) / 1000);
      work.prefill[slot] += costs.Prompt(request.input_length, kChunkTokens);
      work.decode[slot] +=
          request.output_length * (costs.Attention(1, request.input_length) +
                                   costs.Rows(kMaxRunning) / kMaxRunning);
    }
    Schedule schedule;
    for (const Role role : kRoles) {
      for (int slot = 0; slot < slots_; ++slot) {
        const int first = std::max(0, slot - 4);
        const int end = std::min(slots_, slot + 5);
        const double seconds = std::accumulate(work[role].begin() + first,
                                               work[role].begin() + end, 0.0);
        const double workers =
            std::ceil(headroom * seconds / (end - first) / kSlotSeconds);
        schedule[role].push_back(
            std::clamp(static_cast<int>(workers), 1, kMostOfARole));
      }
    }
    return WithoutDips(schedule);
  }

  // The least headroom that is enough.
  Judged FirstGuess() {
    Judged judged;
    for (double headroom = 1.1; !best_ && headroom < 4; headroom *= 1.08)
      judged = Judge(InProportionToWork(headroom));
    return judged;
  }

  // For one role and a few slots from `start` on, it lowers the highest count
  // by one, or raises the lowest.
  Schedule Changed(Schedule schedule, int start, bool cut) {
    std::vector<int>& counts =
        schedule[random_.Below(3) == 0 ? kDecode : kPrefill];
    const int skipped = random_.Below(kChangeSlots / 2);
    const int length = 1 + random_.Below(kChangeSlots - skipped);
    const auto first = counts.begin() + std::clamp(start + skipped, 0, slots_);
    const auto end =
        counts.begin() + std::clamp(start + skipped + length, 0, slots_);
    if (first == end) return schedule;
    const int from =
        cut ? *std::max_element(first, end) : *std::min_element(first, end);
    std::replace(first, end, from,
                 std::clamp(from + (cut ? -1 : 1), 1, kMostOfARole));
    return WithoutDips(schedule);
  }

  // Tries a change in every zone at once, and keeps those that paid.
  void Improve(Judged& current) {
    struct Zone {
      int first;
      int end;
      double extra_seconds;
    };
    std::vector<Zone> zones;
    Schedule trial = current.schedule;
    for (int start = -random_.Below(kZoneSlots); start < slots_;
         start += kZoneSlots) {
      Zone zone{std::max(0, start), std::min(slots_, start + kZoneSlots), 0};
      // Another worker pays only where enough requests are late.
      const double at_stake =
          price_ * current.LateBetween(zone.first, zone.end);
      for (int i = 0; i < 30; ++i) {
        Schedule changed = Changed(trial, start, random_.Below(4) > 0);
        zone.extra_seconds = Cost(changed) - Cost(trial);
        if (changed == trial || zone.extra_seconds > at_stake / 3) continue;
        trial = std::move(changed);
        zones.push_back(zone);
        break;
      }
    }

    const Judged judged = Judge(trial);
    for (const auto& [first, end, extra_seconds] : zones) {
      const double extra_late =
          judged.LateBetween(first, end) - current.LateBetween(first, end);
      if (extra_seconds + price_ * extra_late >= 0) continue;
      for (int slot = first; slot < end; ++slot) {
        current.late[slot] = judged.late[slot];
        for (const Role role : kRoles)
          current.schedule[role][slot] = trial[role][slot];
      }
    }
    current.schedule = WithoutDips(current.schedule);
  }

  const Scenario& scenario_;
  const int slots_;
  const int lead_;  // Slots that a start-up takes.
  const double allowed_;
  double price_ = 3;  // Of a late request, in GPU-seconds.
  Random random_{1, 0};
  std::optional<Hindsight> best_;
  int runs_ = 0;
};

}  // namespace

std::optional<Hindsight> SearchHindsight(const Scenario& scenario, int runs) {
  return Search(scenario).Run(runs);
}

}  // namespace baton::bench
