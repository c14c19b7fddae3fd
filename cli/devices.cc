#include "cli/devices.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using Gpus = std::vector<int>;

std::string Within(const Machine& machine) {
  if (machine.visible_devices.empty()) return "";
  return " within CUDA_VISIBLE_DEVICES=" + machine.visible_devices;
}

// The role's list, which is empty if it has none.
absl::StatusOr<Gpus> ParseList(const Machine& machine, std::string_view role,
                               const RoleRequest& request) {
  if (!request.gpus.empty() && machine.gpus == 0) {
    return InvalidArgument(
        "--{}-gpus was given, but the workers run on the CPU", role);
  }
  Gpus gpus;
  for (const std::string& entry : request.gpus) {
    int gpu = 0;
    if (!absl::SimpleAtoi(entry, &gpu) || gpu < 0 || gpu >= machine.gpus) {
      return InvalidArgument(
          "--{}-gpus: '{}' is not a GPU; they are numbered 0 to {}{}", role,
          entry, machine.gpus - 1, Within(machine));
    }
    gpus.push_back(gpu);
  }
  if (std::ssize(gpus) % request.ranks != 0) {
    return InvalidArgument(
        "--{0}-tp {1} takes {1} entries of --{0}-gpus for each worker, but it "
        "has {2}; a GPU may be named more than once",
        role, request.ranks, gpus.size());
  }
  return gpus;
}

absl::Status CheckEnoughGpus(const Machine& machine, std::string_view role,
                             const RoleRequest& request) {
  if (machine.gpus == 0 || request.workers == 0 || !request.gpus.empty() ||
      request.ranks <= machine.gpus) {
    return absl::OkStatus();
  }
  return FailedPrecondition(
      "--{0}-tp {1} needs {1} GPUs for each worker, but this machine has "
      "{2}{3}. To let ranks take turns on a GPU, which is slow, name it more "
      "than once in --{0}-gpus",
      role, request.ranks, machine.gpus, Within(machine));
}

Gpus FirstGpus(int count) {
  Gpus gpus(count);
  std::iota(gpus.begin(), gpus.end(), 0);
  return gpus;
}

// The GPUs that are not `taken`, and after them the others if that leaves too
// few for one worker.
Gpus Remaining(int count, const Gpus& taken, int ranks) {
  Gpus gpus = FirstGpus(count);
  const auto used = std::ranges::stable_partition(
      gpus, [&](int gpu) { return std::ranges::count(taken, gpu) == 0; });
  if (used.begin() - gpus.begin() >= ranks)
    gpus.erase(used.begin(), used.end());
  return gpus;
}

// How many GPUs go to prefill when neither role has a list.
int PrefillShare(int gpus, const RoleRequest& prefill,
                 const RoleRequest& decode) {
  const int wanted = prefill.workers * prefill.ranks;
  const int all = wanted + decode.workers * decode.ranks;
  if (wanted == 0 || all <= gpus) return wanted;
  const int fair =
      static_cast<int>(std::lround(1.0 * gpus * wanted / all / prefill.ranks));
  const int apart = (gpus - decode.ranks) / prefill.ranks;
  // Roles that must overlap anyway may as well spread out.
  const int workers = apart > 0
                          ? std::clamp(fair, 1, apart)
                          : std::min(prefill.workers, gpus / prefill.ranks);
  return workers * prefill.ranks;
}

// Cuts `gpus` into workers' shares. What is left over stays unused.
std::vector<Gpus> Cut(const Gpus& gpus, int ranks) {
  std::vector<Gpus> shares;
  for (auto at = gpus.begin(); gpus.end() - at >= ranks; at += ranks)
    shares.emplace_back(at, at + ranks);
  return shares;
}

// The ranks that `seats` have on one GPU.
int RanksOn(int gpu, const std::vector<Seat>& seats) {
  int64_t ranks = 0;
  for (const Seat& seat : seats) ranks += std::ranges::count(seat.gpus, gpu);
  return static_cast<int>(ranks);
}

// Whether its devices can hold one more worker with that seat's share.
bool HasRoom(const Seating& taken, const Seat& seat, const Growth& growth) {
  const auto fits = [&](int gpu) {
    const auto part = [gpu](const Seat& of) {
      return static_cast<double>(std::ranges::count(of.gpus, gpu)) / of.sharers;
    };
    double parts = part(seat);
    for (const Seat& other : taken.prefill) parts += part(other);
    for (const Seat& other : taken.decode) parts += part(other);
    constexpr double kRounding = 1e-9;
    return parts * growth.memory_fraction <=
           std::max(growth.memory_fraction, kSafeMemoryFraction) + kRounding;
  };
  return growth.pools_are_fixed || std::ranges::all_of(seat.gpus, fits);
}

// The seats on `choices` that have room, best first: on empty GPUs, and then
// without the other role.
std::vector<Seat> RankSeats(const std::vector<Gpus>& choices,
                            const Seating& taken, const Growth& growth) {
  const auto& own = growth.prefill ? taken.prefill : taken.decode;
  const auto& peers = growth.prefill ? taken.decode : taken.prefill;
  std::multimap<std::pair<bool, int>, Seat> ranked;
  for (const Gpus& gpus : choices) {
    Seat seat{gpus};
    int beside = 0;
    int load = 0;
    for (const int gpu : gpus) {
      beside += RanksOn(gpu, peers);
      load += RanksOn(gpu, peers) + RanksOn(gpu, own);
      seat.sharers = std::max(seat.sharers, RanksOn(gpu, {seat}));
    }
    if (load > 0) seat.sharers = std::max(seat.sharers, growth.sharers);
    if (HasRoom(taken, seat, growth))
      ranked.emplace(std::pair(beside > 0, load), seat);
  }
  std::vector<Seat> seats;
  for (const auto& [rank, seat] : ranked) seats.push_back(seat);
  return seats;
}

// For a role without a list: the best `ranks` of the GPUs that it may use.
std::vector<Gpus> BestGpus(const Gpus& allowed, int ranks, const Seating& taken,
                           const Growth& growth) {
  Gpus gpus;
  for (const Seat& seat : RankSeats(Cut(allowed, 1), taken, growth)) {
    if (std::ssize(gpus) < ranks) gpus.push_back(seat.gpus.front());
  }
  return Cut(gpus, ranks);
}

}  // namespace

bool Seat::Overlaps(const Seat& other) const {
  return std::ranges::find_first_of(gpus, other.gpus) != gpus.end();
}

absl::StatusOr<Seating> AssignDevices(const Machine& machine,
                                      const RoleRequest& prefill,
                                      const RoleRequest& decode) {
  BATON_ASSIGN_OR_RETURN(Gpus prefill_gpus,
                         ParseList(machine, "prefill", prefill));
  BATON_ASSIGN_OR_RETURN(Gpus decode_gpus,
                         ParseList(machine, "decode", decode));
  BATON_RETURN_IF_ERROR(CheckEnoughGpus(machine, "prefill", prefill));
  BATON_RETURN_IF_ERROR(CheckEnoughGpus(machine, "decode", decode));
  if (machine.gpus == 0) {
    // The CPU counts as one device that everybody shares.
    prefill_gpus.resize(prefill.ranks);
    decode_gpus.resize(decode.ranks);
  }
  if (prefill_gpus.empty()) {
    prefill_gpus = decode_gpus.empty()
                       ? FirstGpus(PrefillShare(machine.gpus, prefill, decode))
                       : Remaining(machine.gpus, decode_gpus, prefill.ranks);
  }
  if (decode_gpus.empty())
    decode_gpus = Remaining(machine.gpus, prefill_gpus, decode.ranks);

  const auto seat = [](const RoleRequest& role, const Gpus& gpus) {
    const std::vector<Gpus> shares = Cut(gpus, role.ranks);
    std::vector<Seat> seats(role.workers);
    for (size_t i = 0; i < seats.size(); ++i)
      seats[i].gpus = shares[i % shares.size()];
    return seats;
  };
  Seating seating{.prefill = seat(prefill, prefill_gpus),
                  .decode = seat(decode, decode_gpus)};
  for (std::vector<Seat>* role : {&seating.prefill, &seating.decode}) {
    for (Seat& one : *role) {
      for (const int gpu : one.gpus) {
        one.sharers = std::max(one.sharers, RanksOn(gpu, seating.prefill) +
                                                RanksOn(gpu, seating.decode));
      }
    }
  }
  return seating;
}

absl::StatusOr<std::vector<Seat>> AddSeats(const Machine& machine,
                                           const RoleRequest& prefill,
                                           const RoleRequest& decode,
                                           Seating taken,
                                           const Growth& growth) {
  BATON_ASSIGN_OR_RETURN(const Gpus prefill_gpus,
                         ParseList(machine, "prefill", prefill));
  BATON_ASSIGN_OR_RETURN(const Gpus decode_gpus,
                         ParseList(machine, "decode", decode));
  const std::string_view role = growth.prefill ? "prefill" : "decode";
  RoleRequest request = growth.prefill ? prefill : decode;
  request.workers = growth.count;
  BATON_RETURN_IF_ERROR(CheckEnoughGpus(machine, role, request));
  const Gpus& listed = growth.prefill ? prefill_gpus : decode_gpus;
  const Gpus unlisted = Remaining(
      machine.gpus, growth.prefill ? decode_gpus : prefill_gpus, request.ranks);

  const auto next_seat = [&]() -> std::optional<Seat> {
    if (machine.gpus == 0) {
      const Seat seat{Gpus(request.ranks), growth.ranks_after};
      return HasRoom(taken, seat, growth) ? std::optional(seat) : std::nullopt;
    }
    const std::vector<Seat> seats = RankSeats(
        listed.empty() ? BestGpus(unlisted, request.ranks, taken, growth)
                       : Cut(listed, request.ranks),
        taken, growth);
    return seats.empty() ? std::nullopt : std::optional(seats.front());
  };
  std::vector<Seat> added;
  while (std::ssize(added) < growth.count) {
    const std::optional<Seat> seat = next_seat();
    if (!seat) {
      return FailedPrecondition(
          "there is room for {} more {} workers{}, not {}: running ones have "
          "claimed the memory of {}. Remove one first, or start `baton up` "
          "with --kv-pages or a lower --memory-fraction",
          added.size(), role,
          request.ranks > 1 ? fmt::format(" of {} ranks", request.ranks) : "",
          growth.count,
          machine.gpus == 0 ? "this machine"
          : listed.empty()  ? "the GPUs that they may use"
                            : fmt::format("the GPUs of --{}-gpus", role));
    }
    (growth.prefill ? taken.prefill : taken.decode).push_back(*seat);
    added.push_back(*seat);
  }
  return added;
}

}  // namespace baton::cli
