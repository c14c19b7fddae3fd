#include "cli/devices.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string_view>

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

}  // namespace baton::cli
