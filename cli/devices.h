// Which device each worker of `baton up` runs on.
#ifndef BATON_CLI_DEVICES_H_
#define BATON_CLI_DEVICES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::cli {

// Of a device's memory, what its workers may have without being told so.
inline constexpr double kSafeMemoryFraction = 0.9;

struct RoleRequest {
  int workers = 1;
  // The entries of --prefill-gpus or --decode-gpus, as typed.
  std::vector<std::string> gpus;
  int ranks = 1;  // Of each worker.
};

// The GPUs to use. With none, the workers run on the CPU.
struct Machine {
  int gpus = 0;
  // CUDA_VISIBLE_DEVICES, for messages: `gpus` already reflects it.
  std::string visible_devices;
};

// Where one worker runs.
struct Seat {
  // For each rank, an ordinal among the visible GPUs; 0 on the CPU.
  std::vector<int> gpus;
  // Each rank has one in so many parts of --memory-fraction. All have pools of
  // one size, so the most crowded of their GPUs decides.
  int sharers = 1;

  bool Overlaps(const Seat& other) const;
};

struct Seating {
  std::vector<Seat> prefill;
  std::vector<Seat> decode;
};

// A role's workers take its GPUs in turn. A role without a list gets the GPUs
// that the other does not have, so that the roles share a GPU only when they
// must: a prompt on a decode worker's GPU would stall its streams. The ranks of
// one worker share a GPU only if a list names it more than once.
absl::StatusOr<Seating> AssignDevices(const Machine& machine,
                                      const RoleRequest& prefill,
                                      const RoleRequest& decode);

// More workers of one role, for a server that is running.
struct Growth {
  bool prefill = false;
  int count = 0;
  int ranks_after = 0;  // Of both roles, once those that drain have gone.
  double memory_fraction = kSafeMemoryFraction;
  int sharers = 1;               // The most that a device had at first.
  bool pools_are_fixed = false;  // By --kv-pages, so that shares mean nothing.
};

// Running workers cannot give memory back. So on GPUs a new one takes one of
// its role's that is free, or else a share that is still unclaimed; and on the
// CPU it takes the share that it would have had from the start. Fails, saying
// what to do, if there is no such room. `taken` includes workers that drain.
absl::StatusOr<std::vector<Seat>> AddSeats(const Machine& machine,
                                           const RoleRequest& prefill,
                                           const RoleRequest& decode,
                                           Seating taken, const Growth& growth);

}  // namespace baton::cli

#endif  // BATON_CLI_DEVICES_H_
