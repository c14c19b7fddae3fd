#include "cli/devices.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <string_view>
#include <tuple>

#include "absl/strings/numbers.h"
#include "common/status.h"

namespace baton::cli {
namespace {

using Gpus = std::vector<int>;

absl::StatusOr<Gpus> ParseList(const Machine& machine, std::string_view flag,
                               const std::vector<std::string>& entries) {
  if (!entries.empty() && machine.gpus == 0) {
    return InvalidArgument("{} was given, but the workers run on the CPU",
                           flag);
  }
  Gpus gpus;
  for (const std::string& entry : entries) {
    int gpu = 0;
    if (!absl::SimpleAtoi(entry, &gpu) || gpu < 0 || gpu >= machine.gpus) {
      return InvalidArgument(
          "{}: '{}' is not a GPU; they are numbered 0 to {}{}", flag, entry,
          machine.gpus - 1,
          machine.visible_devices.empty()
              ? ""
              : " within CUDA_VISIBLE_DEVICES=" + machine.visible_devices);
    }
    gpus.push_back(gpu);
  }
  return gpus;
}

Gpus FirstGpus(int count) {
  Gpus gpus(count);
  std::iota(gpus.begin(), gpus.end(), 0);
  return gpus;
}

// The GPUs that are not `taken`, or all if that leaves none.
Gpus Remaining(int count, const Gpus& taken) {
  Gpus gpus = FirstGpus(count);
  for (const int gpu : taken) std::erase(gpus, gpu);
  return gpus.empty() ? FirstGpus(count) : gpus;
}

// How many GPUs go to prefill when neither role has a list.
int PrefillShare(int gpus, int prefill, int decode) {
  if (prefill == 0 || prefill + decode <= gpus) return prefill;
  const int fair =
      static_cast<int>(std::lround(1.0 * gpus * prefill / (prefill + decode)));
  return std::max(1, std::min(fair, gpus - 1));
}

// Whether the device can hold one more worker with that seat's share.
bool HasRoom(const Seating& taken, const Seat& seat, const Growth& growth) {
  double parts = 1.0 / seat.sharers;
  for (const std::vector<Seat>* role : {&taken.prefill, &taken.decode}) {
    for (const Seat& other : *role) {
      if (other.gpu == seat.gpu) parts += 1.0 / other.sharers;
    }
  }
  constexpr double kRounding = 1e-9;
  return growth.pools_are_fixed ||
         parts * growth.memory_fraction <=
             std::max(growth.memory_fraction, kSafeMemoryFraction) + kRounding;
}

// An empty GPU if there is one, and otherwise one without the other role.
std::optional<Seat> BestGpu(const Gpus& allowed, const Seating& taken,
                            const Growth& growth) {
  const auto& own = growth.prefill ? taken.prefill : taken.decode;
  const auto& peers = growth.prefill ? taken.decode : taken.prefill;
  std::optional<Seat> best;
  std::tuple<bool, int64_t> best_rank;
  for (const int gpu : allowed) {
    const int64_t beside = std::ranges::count(peers, gpu, &Seat::gpu);
    const int64_t load = beside + std::ranges::count(own, gpu, &Seat::gpu);
    const Seat seat{gpu, load == 0 ? 1 : growth.sharers};
    const std::tuple rank(beside > 0, load);
    if (!HasRoom(taken, seat, growth) || (best && rank >= best_rank)) continue;
    best = seat;
    best_rank = rank;
  }
  return best;
}

}  // namespace

absl::StatusOr<Seating> AssignDevices(const Machine& machine,
                                      const RoleRequest& prefill,
                                      const RoleRequest& decode) {
  BATON_ASSIGN_OR_RETURN(Gpus prefill_gpus,
                         ParseList(machine, "--prefill-gpus", prefill.gpus));
  BATON_ASSIGN_OR_RETURN(Gpus decode_gpus,
                         ParseList(machine, "--decode-gpus", decode.gpus));
  // The CPU counts as one device that everybody shares.
  const int devices = std::max(machine.gpus, 1);
  if (prefill_gpus.empty()) {
    prefill_gpus =
        decode_gpus.empty()
            ? FirstGpus(PrefillShare(devices, prefill.workers, decode.workers))
            : Remaining(devices, decode_gpus);
  }
  if (decode_gpus.empty()) decode_gpus = Remaining(devices, prefill_gpus);

  std::vector<int> load(devices);
  const auto seat = [&load](int workers, const Gpus& gpus) {
    std::vector<Seat> seats;
    for (int i = 0; i < workers; ++i) {
      seats.push_back({.gpu = gpus[i % gpus.size()]});
      ++load[seats.back().gpu];
    }
    return seats;
  };
  Seating seating{.prefill = seat(prefill.workers, prefill_gpus),
                  .decode = seat(decode.workers, decode_gpus)};
  for (Seat& s : seating.prefill) s.sharers = load[s.gpu];
  for (Seat& s : seating.decode) s.sharers = load[s.gpu];
  return seating;
}

absl::StatusOr<std::vector<Seat>> AddSeats(const Machine& machine,
                                           const RoleRequest& prefill,
                                           const RoleRequest& decode,
                                           Seating taken,
                                           const Growth& growth) {
  BATON_ASSIGN_OR_RETURN(const Gpus prefill_gpus,
                         ParseList(machine, "--prefill-gpus", prefill.gpus));
  BATON_ASSIGN_OR_RETURN(const Gpus decode_gpus,
                         ParseList(machine, "--decode-gpus", decode.gpus));
  Gpus allowed = growth.prefill ? prefill_gpus : decode_gpus;
  const bool listed = !allowed.empty();
  if (!listed) {
    allowed =
        Remaining(machine.gpus, growth.prefill ? decode_gpus : prefill_gpus);
  }
  const std::string_view role = growth.prefill ? "prefill" : "decode";
  std::vector<Seat> added;
  while (std::ssize(added) < growth.count) {
    std::optional<Seat> seat = BestGpu(allowed, taken, growth);
    if (const Seat on_cpu{.sharers = growth.workers_after};
        machine.gpus == 0 && HasRoom(taken, on_cpu, growth)) {
      seat = on_cpu;
    }
    if (!seat) {
      return FailedPrecondition(
          "there is room for {} more {} workers, not {}: running ones have "
          "claimed the memory of {}. Remove one first, or start `baton up` "
          "with "
          "--kv-pages or a lower --memory-fraction",
          added.size(), role, growth.count,
          machine.gpus == 0 ? "this machine"
          : listed          ? fmt::format("every GPU of --{}-gpus", role)
                            : "every GPU that they may use");
    }
    (growth.prefill ? taken.prefill : taken.decode).push_back(*seat);
    added.push_back(*seat);
  }
  return added;
}

}  // namespace baton::cli
