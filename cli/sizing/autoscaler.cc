#include "cli/sizing/autoscaler.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

namespace baton::sizing {
namespace {

// A worker goes only if the rest could take so many times the load.
constexpr double kMarginToShrink = 1.05;
// Of the start-up time, how long the first measurement takes.
constexpr double kWarmUp = 0.25;
// Where a target is out of reach, or nearly, more workers buy ever less. They
// are then sized to add this share to what a request takes alone.
constexpr double kLeastSlack = 0.25;
// Real requests differ in length, so decode's work comes in bursts. It keeps so
// many times the root of that work spare, which tells on a small fleet.
constexpr double kSpareForBursts = 0.5;
// One decision may double a role, or add this many if that is more.
constexpr int kLeastStep = 4;
// A count that proved too few is tried again after so many seconds, or at this
// share of the arrivals.
constexpr double kRetryAfter = 3600;
constexpr double kRetryBelow = 0.9;

int CountOf(std::span<const Sample> workers, Role role, Sample::State state) {
  return static_cast<int>(std::ranges::count_if(workers, [&](const Sample& w) {
    return w.role == role && w.state == state;
  }));
}

Role OtherThan(Role role) { return role == kPrefill ? kDecode : kPrefill; }

}  // namespace

Autoscaler::Autoscaler(const Policy& policy)
    : policy_(policy),
      meter_(policy.startup_seconds, policy.targets.first_token) {}

Autoscaler::Need Autoscaler::PrefillNeed(const Load& load, double margin,
                                         int ready) const {
  const Load::Prefill& prefill = load.prefill;
  const double target = policy_.targets.first_token;
  const double overdue =
      std::max(0.0, prefill.backlog_seconds - ready * target);
  const PromptLoad prompts{
      .work = margin * load.requests_ahead * prefill.seconds_per_request +
              overdue / (2 * policy_.startup_seconds),
      .lumpiness = prefill.lumpiness};
  const double patience = std::max(target - prefill.seconds_per_prompt,
                                   kLeastSlack * prefill.seconds_per_prompt);
  const int workers = FewestWorkers([&](int count) {
                        return PromptsKeepUp(prompts, count, patience);
                      }).value_or(kMostWorkers);
  return {workers,
          fmt::format("a first token within {:g} s needs {}: {:.1f} requests a "
                      "second, heading for {:.1f}, at {:.3g} s each, and "
                      "{:.1f} s of prompts queued",
                      target, workers, load.requests, load.requests_ahead,
                      prefill.seconds_per_request, prefill.backlog_seconds),
          prefill.seconds_per_prompt > target};
}

Autoscaler::Need Autoscaler::DecodeNeed(const Load& load, double margin) const {
  const Load::Decode& decode = load.decode;
  const Targets& targets = policy_.targets;
  const TokenLoad tokens{
      .tokens_per_second =
          margin * std::max(decode.tokens,
                            load.requests_ahead * decode.tokens_per_request),
      .importing = decode.importing,
      .step_seconds = [&](double batch) {
        return decode.base_seconds + decode.seconds_per_request * batch;
      }};
  const double alone = tokens.step_seconds(1);
  const double step_limit =
      std::max(targets.between_tokens, (1 + kLeastSlack) * alone);
  const auto fewest = [&](const auto& enough) {
    return FewestWorkers([&](int count) {
             const std::optional<DecodeState> state =
                 BusyDecodeState(tokens, count);
             return state && enough(*state, count);
           })
        .value_or(kMostWorkers);
  };
  const double work = tokens.tokens_per_second * decode.seconds_per_request;
  const int for_speed = fewest([&](const DecodeState& state, int count) {
    return state.step_seconds <= step_limit &&
           count >= work + kSpareForBursts * std::sqrt(work);
  });
  // Any pool holds one request, however large. Two is where more workers help.
  const int for_cache = fewest([&](const DecodeState& state, int count) {
    return margin * decode.pools_wanted <= count * targets.cache_limit &&
           (state.requests < 2 ||
            state.requests * decode.pools_per_request <= targets.cache_limit);
  });
  const int seats = std::max(1, decode.max_running);
  const int for_seats = fewest([&](const DecodeState& state, int count) {
    return margin * decode.seats_wanted <= static_cast<double>(count) * seats &&
           state.requests <= std::max(2, seats);
  });

  const int workers = std::max({for_speed, for_cache, for_seats});
  const std::string cause =
      workers == for_speed
          ? fmt::format("{:g} ms between tokens", 1000 * targets.between_tokens)
      : workers == for_cache
          ? fmt::format("a cache under {:g}% full", 100 * targets.cache_limit)
          : "a seat for every request";
  return {workers,
          fmt::format("{} needs {}: heading for {:.0f} tokens a second, lately "
                      "{:.1f} ms apart, with {:.1f} requests that fill {:.2f} "
                      "pools",
                      cause, workers, tokens.tokens_per_second,
                      1000 * decode.between_tokens, decode.seats_wanted,
                      decode.pools_wanted),
          alone > targets.between_tokens};
}

Counts Autoscaler::WorthKeeping(double now, const Load& load,
                                int ready_prefill) const {
  Counts counts = {PrefillNeed(load, kMarginToShrink, ready_prefill).workers,
                   DecodeNeed(load, kMarginToShrink).workers};
  for (const Role role : kRoles) {
    const TooFew& too_few = history_[role].too_few;
    if (now < too_few.at + kRetryAfter &&
        load.requests > kRetryBelow * too_few.requests) {
      counts[role] = std::max(counts[role], too_few.workers + 1);
    }
  }
  return counts;
}

void Autoscaler::Remember(double now, const Load& load,
                          const Decision& decision) {
  History& history = history_[decision.role];
  const double until = now + policy_.startup_seconds + policy_.scale_down_delay;
  if (decision.to < decision.from) {
    history.on_trial_until = until;
  } else if (decision.to > decision.from) {
    if (now < std::exchange(history.on_trial_until, 0))
      history.too_few = {now, decision.from, load.requests};
    // A worker cannot be seen to be spare before it serves.
    history.held_until = until;
  }
}

int Autoscaler::GpusOf(const Counts& counts) const {
  return counts.prefill * gpus_each_.prefill +
         counts.decode * gpus_each_.decode;
}

// A role keeps its last size while it has no worker.
void Autoscaler::NoteSizes(std::span<const Sample> workers) {
  Counts largest;
  for (const Sample& worker : workers) {
    largest[worker.role] = std::max(largest[worker.role], worker.gpus);
  }
  for (const Role role : kRoles) {
    if (largest[role] > 0) gpus_each_[role] = largest[role];
  }
}

Counts Autoscaler::Clamped(Counts counts) const {
  for (const Role role : kRoles) {
    counts[role] =
        std::clamp(counts[role], policy_.least[role], policy_.most[role]);
  }
  return counts;
}

Counts Autoscaler::WithoutExcess(Counts counts, const Counts& needed) const {
  while (GpusOf(counts) > policy_.gpus) {
    const Role role =
        counts.prefill - needed.prefill >= counts.decode - needed.decode
            ? kPrefill
            : kDecode;
    if (counts[role] <= needed[role]) break;
    --counts[role];
  }
  return counts;
}

// Where the budget is short, both roles are left about equally short.
Counts Autoscaler::WithinLimits(Counts counts) const {
  counts = Clamped(counts);
  Counts given = policy_.least;
  for (;;) {
    const auto can_grow = [&](Role role) {
      return given[role] < counts[role] &&
             GpusOf(given) + gpus_each_[role] <= policy_.gpus;
    };
    const bool prefill_is_shorter = int64_t{given.prefill} * counts.decode <
                                    int64_t{given.decode} * counts.prefill;
    const Role shorter = prefill_is_shorter ? kPrefill : kDecode;
    const Role role = can_grow(shorter) ? shorter : OtherThan(shorter);
    if (!can_grow(role)) break;
    ++given[role];
  }
  return given;
}

int Autoscaler::RecentFloor(Role role, double now, int workers) {
  std::deque<Floor>& floors = floors_[role];
  while (!floors.empty() && floors.back().workers <= workers) floors.pop_back();
  floors.push_back({now, workers});
  while (floors.front().at < now - policy_.scale_down_delay) floors.pop_front();
  return floors.front().workers;
}

void Autoscaler::LoseSight() {
  floors_ = {};
  watched_since_.reset();
}

ByRole<Decision> Autoscaler::Decide(double now, std::span<const Sample> workers,
                                    const Counts& asked) {
  using enum Sample::State;
  meter_.Observe(now, workers);
  NoteSizes(workers);
  const Load load = meter_.load();
  const double warm_up = kWarmUp * policy_.startup_seconds;
  const bool measured = meter_.seconds_observed() >= warm_up;
  const Counts ready = {CountOf(workers, kPrefill, kReady),
                        CountOf(workers, kDecode, kReady)};
  // A role's load is not what it seems while the other has no worker.
  const bool serving = ready.prefill > 0 && ready.decode > 0;
  if (!serving || !watched_since_) watched_since_ = now;
  const ByRole<Need> needs = {PrefillNeed(load, 1, ready.prefill),
                              DecodeNeed(load, 1)};
  const Counts needed = Clamped({needs.prefill.workers, needs.decode.workers});
  const Counts allowed = Clamped(asked);
  const Counts affordable = measured && now - *watched_since_ >= warm_up
                                ? WithoutExcess(allowed, needed)
                                : allowed;
  const Counts grow_to = WithinLimits(needed);
  // A fleet that is over its budget has no room for a margin.
  const Counts shrink_to =
      GpusOf(allowed) > policy_.gpus
          ? grow_to
          : WithinLimits(WorthKeeping(now, load, ready.prefill));

  ByRole<Decision> decisions;
  Counts occupied;
  for (const Role role : kRoles) {
    occupied[role] =
        std::max(asked[role], ready[role] + CountOf(workers, role, kStarting)) +
        CountOf(workers, role, kDraining);
  }
  for (const Role role : kRoles) {
    const Need& need = needs[role];
    Decision& decision = decisions[role];
    decision = {role, asked[role], asked[role], "", need.reason};
    const bool doubtful = !measured || !serving || floors_[role].empty();
    const int floor = RecentFloor(
        role, now,
        std::max({grow_to[role], shrink_to[role], doubtful ? asked[role] : 0}));

    if (allowed[role] != asked[role]) {
      decision.to = allowed[role];
      decision.reason = fmt::format(
          "that count is outside --min-{0} and --max-{0}", NameOf(role));
    } else if (!serving) {
      decision.limit = "waiting for a ready worker of each role";
    } else if (!measured) {
      decision.limit = "measuring the load";
    } else if (affordable[role] < asked[role]) {
      decision.to = affordable[role];
      decision.reason += fmt::format("; {} GPUs are more than --gpus {}",
                                     GpusOf(asked), policy_.gpus);
    } else if (grow_to[role] > asked[role]) {
      const int room = (policy_.gpus - GpusOf(occupied)) / gpus_each_[role];
      decision.to += std::clamp(std::min(grow_to[role] - asked[role], room), 0,
                                std::max(asked[role], kLeastStep));
      if (decision.to == asked[role]) {
        decision.limit =
            fmt::format("waiting for a GPU that {} or a draining worker has",
                        NameOf(OtherThan(role)));
      }
    } else if (floor < asked[role] && now >= history_[role].held_until) {
      decision.to = floor;
      decision.reason += fmt::format("; {} would have done for the last {:g} s",
                                     floor, policy_.scale_down_delay);
    }
    if (decision.to > asked[role]) {
      occupied[role] += decision.to - asked[role];
      RecentFloor(role, now, decision.to);
    }
    Remember(now, load, decision);

    if (!decision.limit.empty()) continue;
    if (need.workers > grow_to[role] && decision.to < need.workers) {
      decision.limit = grow_to[role] == policy_.most[role]
                           ? fmt::format("limited by --max-{}", NameOf(role))
                           : "limited by --gpus";
    } else if (need.out_of_reach) {
      decision.limit = "the target is less than one request takes alone";
    }
  }
  return decisions;
}

}  // namespace baton::sizing
